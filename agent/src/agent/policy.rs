//! What pools and thresholds allow. Nothing here looks beyond its arguments.

use std::collections::BTreeMap;

use davit_api::{
    Code, Drive, Level, Limits, Name, Pool, PoolSpec, Problem, Size, Thresholds, ThresholdsSpec,
    Throughput, Volume,
};
use serde::{Deserialize, Serialize};

use super::wish::PoolWish;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    pub pools: BTreeMap<Name, PoolSpec>,
    pub thresholds: ThresholdsSpec,
}

/// The pool that a volume of `size` is to be in, if it fits there.
pub fn choose_pool(
    pools: &[Pool],
    wish: &PoolWish,
    size: u64,
    existing: Option<&Volume>,
) -> Result<Option<String>, Problem> {
    let held = existing.and_then(|volume| Some((volume.pool.as_deref()?, volume.size)));
    let name = match (wish, held) {
        (PoolWish::None, _) => return Ok(None),
        (PoolWish::Named(name), _) => name.as_str(),
        (PoolWish::Emptiest, Some((name, _))) => name,
        (PoolWish::Emptiest, None) => emptiest(pools, size)?.name.as_str(),
    };
    let counted = held.filter(|(pool, _)| *pool == name).map(|(_, size)| size);
    // What a volume has it keeps, though its pool has shrunk or was lost with the state folder.
    if counted != Some(size) {
        let pool = pools.iter().find(|pool| pool.name.as_str() == name);
        check_fit(
            pool.ok_or_else(|| no_pool(name))?,
            size,
            counted.unwrap_or(0),
        )?;
    }
    Ok(Some(name.to_owned()))
}

fn emptiest(pools: &[Pool], size: u64) -> Result<&Pool, Problem> {
    let fitting = pools.iter().filter(|pool| check_fit(pool, size, 0).is_ok());
    let best = fitting.max_by_key(|pool| pool.free.unwrap_or(u64::MAX - pool.provisioned));
    best.ok_or_else(|| {
        Code::PoolLimit.because(format!(
            "no pool has room for {}; add one or raise a limit",
            Size(size)
        ))
    })
}

fn check_fit(pool: &Pool, size: u64, counted: u64) -> Result<(), Problem> {
    let (name, largest) = (&pool.name, pool.logical_volume_max_size);
    if largest > 0 && size > largest {
        return Err(Code::PoolLimit.because(format!(
            "pool {name} takes volumes of up to {}; raise its `logicalVolumeMaxSize`",
            Size(largest)
        )));
    }
    match pool.free {
        Some(free) if size.saturating_sub(counted) > free => Err(Code::PoolLimit.because(format!(
            "pool {name} has {} left; raise its `capacityLimit` or delete a volume",
            Size(free)
        ))),
        _ => Ok(()),
    }
}

pub fn no_pool(name: &str) -> Problem {
    Code::NotFound.because(format!(
        "there is no pool {name}; `davit pool list` shows them"
    ))
}

/// The part of a pool's limits for a node with `here` of its `all` volumes.
pub fn share(limits: Limits, here: usize, all: usize) -> Limits {
    // Rounded up, since 0 would be no limit.
    let part = |rate: u64| {
        let part = (u128::from(rate) * here as u128).div_ceil(all.max(1) as u128);
        u64::try_from(part).unwrap_or(rate)
    };
    let Throughput {
        read,
        write,
        read_write,
    } = limits.throughput;
    let [read, write, read_write] = [read, write, read_write].map(|Size(rate)| Size(part(rate)));
    Limits {
        iops: part(limits.iops),
        throughput: Throughput {
            read,
            write,
            read_write,
        },
    }
}

pub fn check_thresholds(spec: ThresholdsSpec) -> Result<(), Problem> {
    let (warning, critical) = (spec.warning_threshold, spec.critical_threshold);
    let is_above = |warning: u32, critical: u32| critical > 0 && warning > critical;
    if warning.capacity.max(critical.capacity) > 100 {
        Err(Code::InvalidField.because("`capacity` is a percentage of at most 100"))
    } else if is_above(warning.capacity.into(), critical.capacity.into())
        || is_above(warning.provisioned_capacity, critical.provisioned_capacity)
    {
        Err(Code::InvalidField.because("`warningThreshold` must not be above `criticalThreshold`"))
    } else {
        Ok(())
    }
}

pub fn levels(spec: ThresholdsSpec, drives: &[Drive]) -> Thresholds {
    let ThresholdsSpec {
        warning_threshold,
        critical_threshold,
    } = spec;
    let (provisioned, capacity) = provisioning(drives);
    let percents = [warning_threshold, critical_threshold].map(|it| it.provisioned_capacity);
    Thresholds {
        warning_threshold,
        critical_threshold,
        capacity_level: drives
            .iter()
            .map(|drive| fill_level(spec, drive))
            .max()
            .unwrap_or_default(),
        provisioned_capacity_level: level(provisioned, capacity, percents),
    }
}

pub fn fill_level(spec: ThresholdsSpec, drive: &Drive) -> Level {
    let (capacity, free) = drive.capacity.zip(drive.free).unwrap_or_default();
    let percents = [spec.warning_threshold, spec.critical_threshold].map(|it| it.capacity.into());
    level(capacity.saturating_sub(free), capacity, percents)
}

pub fn check_provisioning(percent: u32, drives: &[Drive], more: u64) -> Result<(), Problem> {
    let (provisioned, capacity) = provisioning(drives);
    let after = provisioned.saturating_add(more);
    if u128::from(after) * 100 > u128::from(capacity) * u128::from(percent) {
        return Err(Code::ThresholdReached.because(format!(
            "volumes of {} on drives of {} would pass the critical {percent} %; add a drive, delete a volume or raise `provisionedCapacity`",
            Size(after),
            Size(capacity)
        )));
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

fn level(part: u64, whole: u64, [warning, critical]: [u32; 2]) -> Level {
    let reaches = |percent: u32| {
        percent > 0
            && whole > 0
            && u128::from(part) * 100 >= u128::from(whole) * u128::from(percent)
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

    #[test]
    fn version_1_is_read() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/v1/policy.json");
        let policy: Policy = crate::store::read(path.as_ref()).unwrap().unwrap();
        assert_eq!(policy.pools[&Name::literal("gold")].qos.iops, 1000);
        assert_eq!(
            policy.thresholds.critical_threshold.provisioned_capacity,
            190
        );
    }
}
