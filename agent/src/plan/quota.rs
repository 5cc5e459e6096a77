//! What pools and thresholds allow.

use davit_api::{
    Code, Drive, Level, Limits, Name, Pool, Size, Thresholds, ThresholdsSpec, Throughput, Volume,
};

use super::volume::PoolChoice;

#[derive(Debug, thiserror::Error)]
pub enum QuotaError {
    #[error("there is no pool {0}; `davit pool list` shows them")]
    NoPool(String),
    #[error("no pool has room for {0}; add one or raise a limit")]
    NoPoolFits(Size),
    #[error("pool {0} takes volumes of up to {1}; raise its `logicalVolumeMaxSize`")]
    VolumeTooLarge(Name, Size),
    #[error("pool {0} has {1} left; raise its `capacityLimit` or delete a volume")]
    PoolFull(Name, Size),
    #[error(
        "volumes of {0} on drives of {1} would pass the critical {2} %; add a drive, delete a volume or raise `provisionedCapacity`"
    )]
    Overprovisioned(Size, Size, u32),
    #[error("`capacity` is a percentage of at most 100")]
    NotAPercentage,
    #[error("`warningThreshold` must not be above `criticalThreshold`")]
    WarningAboveCritical,
}

impl QuotaError {
    pub fn code(&self) -> Code {
        use QuotaError::*;
        match self {
            NoPool(_) => Code::NotFound,
            NoPoolFits(_) | VolumeTooLarge(..) | PoolFull(..) => Code::PoolLimit,
            Overprovisioned(..) => Code::ThresholdReached,
            NotAPercentage | WarningAboveCritical => Code::InvalidField,
        }
    }
}

/// The pool that a volume of `size` goes in, if it fits there.
pub fn choose_pool(
    pools: &[Pool],
    choice: &PoolChoice,
    size: u64,
    existing: Option<&Volume>,
) -> Result<Option<String>, QuotaError> {
    let current = existing.and_then(|volume| Some((volume.pool.as_deref()?, volume.size)));
    let name = match (choice, current) {
        (PoolChoice::None, _) => return Ok(None),
        (PoolChoice::Named(name), _) => name.as_str(),
        (PoolChoice::Emptiest, Some((name, _))) => name,
        (PoolChoice::Emptiest, None) => emptiest(pools, size)?.name.as_str(),
    };
    let counted = current
        .filter(|(pool, _)| *pool == name)
        .map(|(_, size)| size);
    // What a volume has it keeps, though its pool has shrunk or was lost with the state folder.
    if counted != Some(size) {
        let pool = pools.iter().find(|pool| pool.name.as_str() == name);
        let pool = pool.ok_or_else(|| QuotaError::NoPool(name.to_owned()))?;
        check_fit(pool, size, counted.unwrap_or(0))?;
    }
    Ok(Some(name.to_owned()))
}

fn emptiest(pools: &[Pool], size: u64) -> Result<&Pool, QuotaError> {
    let fitting = pools.iter().filter(|pool| check_fit(pool, size, 0).is_ok());
    let best = fitting.max_by_key(|pool| pool.free.unwrap_or(u64::MAX - pool.provisioned));
    best.ok_or(QuotaError::NoPoolFits(Size(size)))
}

fn check_fit(pool: &Pool, size: u64, counted: u64) -> Result<(), QuotaError> {
    let (name, max) = (pool.name.clone(), pool.logical_volume_max_size);
    let more = size.saturating_sub(counted);
    match pool.free {
        _ if max > 0 && size > max => Err(QuotaError::VolumeTooLarge(name, Size(max))),
        Some(free) if more > free => Err(QuotaError::PoolFull(name, Size(free))),
        _ => Ok(()),
    }
}

/// The part of a pool's limits for a node with `here` of its `all` volumes.
pub fn share(limits: Limits, here: usize, all: usize) -> Limits {
    // Rounded up, since 0 would be no limit.
    let part = |rate: u64| {
        let part = (u128::from(rate) * here as u128).div_ceil(all.max(1) as u128);
        u64::try_from(part).unwrap_or(rate)
    };
    let (rates, part_of) = (limits.throughput, |Size(rate)| Size(part(rate)));
    Limits {
        iops: part(limits.iops),
        throughput: Throughput {
            read: part_of(rates.read),
            write: part_of(rates.write),
            read_write: part_of(rates.read_write),
        },
    }
}

pub fn check_thresholds(spec: ThresholdsSpec) -> Result<(), QuotaError> {
    let (warning, critical) = (spec.warning_threshold, spec.critical_threshold);
    let is_above = |warning: u32, critical: u32| critical > 0 && warning > critical;
    if warning.capacity.max(critical.capacity) > 100 {
        Err(QuotaError::NotAPercentage)
    } else if is_above(warning.capacity.into(), critical.capacity.into())
        || is_above(warning.provisioned_capacity, critical.provisioned_capacity)
    {
        Err(QuotaError::WarningAboveCritical)
    } else {
        Ok(())
    }
}

pub fn levels(spec: ThresholdsSpec, drives: &[Drive]) -> Thresholds {
    let (provisioned, capacity) = provisioning(drives);
    let (warning, critical) = (spec.warning_threshold, spec.critical_threshold);
    let percents = [warning, critical].map(|it| it.provisioned_capacity);
    let fill_levels = drives.iter().map(|drive| fill_level(spec, drive));
    Thresholds {
        warning_threshold: warning,
        critical_threshold: critical,
        capacity_level: fill_levels.max().unwrap_or_default(),
        provisioned_capacity_level: level(provisioned, capacity, percents),
    }
}

pub fn fill_level(spec: ThresholdsSpec, drive: &Drive) -> Level {
    let (capacity, free) = drive.capacity.zip(drive.free).unwrap_or_default();
    let percents = [spec.warning_threshold, spec.critical_threshold].map(|it| it.capacity.into());
    level(capacity.saturating_sub(free), capacity, percents)
}

pub fn check_provisioning(percent: u32, drives: &[Drive], more: u64) -> Result<(), QuotaError> {
    let (provisioned, capacity) = provisioning(drives);
    let (after, capacity) = (Size(provisioned.saturating_add(more)), Size(capacity));
    if u128::from(after.0) * 100 > u128::from(capacity.0) * u128::from(percent) {
        return Err(QuotaError::Overprovisioned(after, capacity, percent));
    }
    Ok(())
}

/// The sum of the volumes' sizes and the capacity, of the online drives.
fn provisioning(drives: &[Drive]) -> (u64, u64) {
    let online = drives
        .iter()
        .filter_map(|drive| Some((drive.provisioned, drive.capacity?)));
    online.fold((0, 0), |sum, drive| (sum.0 + drive.0, sum.1 + drive.1))
}

fn level(part: u64, total: u64, [warning, critical]: [u32; 2]) -> Level {
    let reaches = |percent: u32| {
        percent > 0
            && total > 0
            && u128::from(part) * 100 >= u128::from(total) * u128::from(percent)
    };
    match (reaches(warning), reaches(critical)) {
        (_, true) => Level::Critical,
        (true, _) => Level::Warning,
        _ => Level::Normal,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_follows_the_volumes_and_never_lifts_a_limit() {
        let iops = |iops, here, all| {
            share(
                Limits {
                    iops,
                    ..Limits::default()
                },
                here,
                all,
            )
            .iops
        };
        assert_eq!([iops(900, 2, 3), iops(1, 1, 9), iops(0, 1, 2)], [600, 1, 0]);
        assert_eq!(iops(u64::MAX, 2, 2), u64::MAX);
    }
}
