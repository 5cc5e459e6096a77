//! What may be wished of a volume. Nothing here looks beyond its arguments.

use davit_api::mirror::NewLeg;
use davit_api::{
    ALLOCATION_UNIT, AccessMode, Authentication, Code, DataKey, Dhchap, DhchapSecret, HostNqn,
    Limits, MAX_ALLOWED_HOSTS, MAX_VOLUME_SIZE, Name, Origin, Problem, Replica, Secrets, Size,
    Volume, VolumeChange, VolumeSpec, VolumeStatus, wire_name,
};
use davit_sidecar_protocol::{DesiredVolume, Services};
use uuid::Uuid;

/// Anything less was surely meant in other units.
const LEAST_THROUGHPUT: Size = Size(64 << 10);

/// A volume spec that passed every check that needs no node.
pub struct Wish {
    size: u64,
    access: AccessChange,
    limits: Limits,
    replica: Option<Replica>,
    pub encryption: Option<bool>,
    pub from: Option<Origin>,
    pub pool: PoolWish,
    pub node: Option<Name>,
    pub uuid: Option<Uuid>,
    pub leg: Option<Box<NewLeg>>,
    /// For a new encrypted volume, in place of a random one.
    pub key: Option<DataKey>,
}

/// What is `None` stays as it is, so that leaving a field out never opens a volume.
struct AccessChange {
    hosts: Option<Vec<String>>,
    mode: Option<AccessMode>,
    secrets: Option<Option<Secrets>>,
}

impl AccessChange {
    fn new(
        hosts: Option<&[HostNqn]>,
        mode: Option<AccessMode>,
        dhchap: Option<&Dhchap>,
    ) -> Result<Self, Problem> {
        let secrets = dhchap.map(|dhchap| match dhchap {
            Dhchap::Secrets(secrets) => checked_secrets(secrets).map(Some),
            Dhchap::Off(_) => Ok(None),
        });
        Ok(Self {
            hosts: hosts.map(checked_hosts).transpose()?,
            mode,
            secrets: secrets.transpose()?,
        })
    }

    fn apply(&self, wish: &mut DesiredVolume, present: Authentication) {
        if let Some(hosts) = &self.hosts {
            wish.allowed_hosts.clone_from(hosts);
        }
        let services = &mut wish.services;
        services.access_mode = self.mode.unwrap_or(services.access_mode);
        services.secrets = self.secrets.clone().flatten();
        services.keep_secrets = match &self.secrets {
            // Clearing what is not there changes nothing, and must compare as equal.
            Some(None) => present == Authentication::None && services.keep_secrets,
            given => given.is_none(),
        };
    }
}

#[derive(PartialEq, Eq)]
pub enum PoolWish {
    None,
    Named(Name),
    Emptiest,
}

impl TryFrom<VolumeSpec> for Wish {
    type Error = Problem;

    fn try_from(spec: VolumeSpec) -> Result<Self, Problem> {
        let (size, limits) = (checked_size(spec.size)?, checked_limits(spec.qos)?);
        let hosts = spec.allowed_hosts.as_deref();
        let access = AccessChange::new(hosts, spec.access_mode, spec.dhchap.as_ref())?;
        if spec.uuid.is_some_and(|uuid| uuid.is_nil()) {
            return Err(invalid("`uuid` cannot be all zeros; leave it out"));
        }
        if let Some(leg) = &spec.leg {
            leg.mirror.check()?;
            if spec.uuid.is_none() || spec.encryption != Some(leg.introduction.key.is_some()) {
                return Err(invalid(
                    "a `leg` needs the `uuid` and the `encryption` of its volume",
                ));
            }
        }
        if spec.key.is_some() && (spec.encryption != Some(true) || spec.from.is_some()) {
            return Err(invalid("a `key` needs `encryption`, and no `from`"));
        }
        let key = (spec.key).or_else(|| spec.leg.as_ref()?.introduction.key.clone());
        let pool = match (spec.pool, spec.emptiest_pool) {
            (None, false) => PoolWish::None,
            (Some(name), false) => PoolWish::Named(name),
            (None, true) => PoolWish::Emptiest,
            (Some(_), true) => return Err(invalid("give `pool` or `emptiestPool`, not both")),
        };
        Ok(Self {
            size,
            access,
            limits,
            replica: spec.replica,
            encryption: spec.encryption,
            from: spec.from,
            pool,
            node: spec.node,
            uuid: spec.uuid,
            leg: spec.leg,
            key,
        })
    }
}

impl Wish {
    pub fn size(&self) -> u64 {
        self.size
    }

    /// It lacks what only a placed volume has: its drive, pool, origin and key.
    pub fn for_new(&self, name: &Name) -> Result<DesiredVolume, Problem> {
        let is_clone = self.from.is_some();
        let mut wish = DesiredVolume {
            uuid: self.uuid.unwrap_or_else(Uuid::new_v4),
            name: name.to_string(),
            drive: Uuid::nil(),
            size: self.size,
            allowed_hosts: Vec::new(),
            services: Services {
                limits: self.limits,
                replica: self.replica.unwrap_or_default(),
                inherit_hosts: is_clone && self.access.hosts.is_none(),
                inherit_mode: is_clone && self.access.mode.is_none(),
                ..Services::default()
            },
        };
        self.access.apply(&mut wish, Authentication::None);
        if !wish.services.inherit_hosts {
            check_access(&wish)?;
        }
        Ok(wish)
    }

    pub fn for_existing(
        &self,
        volume: &Volume,
        current: DesiredVolume,
    ) -> Result<DesiredVolume, Problem> {
        check_size(volume, self.size())?;
        if self.uuid.is_some_and(|wished| wished != volume.uuid) {
            return Err(Code::CannotChange.because(format!(
                "volume {} has `uuid` {} for good; give that or leave it out",
                volume.name, volume.uuid
            )));
        }
        self.check_place(
            &format!("volume {}", volume.name),
            &volume.node,
            volume.encryption,
        )?;
        let mut wish = current;
        (wish.size, wish.services.limits) = (self.size, self.limits);
        wish.services.replica = self.replica.unwrap_or(wish.services.replica);
        self.access.apply(&mut wish, volume.authentication);
        check_access(&wish).map(|()| wish)
    }

    /// Checks what a volume cannot change, and a clone inherits.
    pub fn check_place(&self, what: &str, node: &Name, encrypted: bool) -> Result<(), Problem> {
        if self.node.as_ref().is_some_and(|wished| wished != node) {
            Err(Code::CannotMove.because(format!(
                "{what} is on node {node}; give that `node` or none"
            )))
        } else if self.encryption.is_some_and(|wished| wished != encrypted) {
            Err(Code::CannotChange.because(format!(
                "{what} has `encryption` {encrypted} for good; give that or leave it out"
            )))
        } else {
            Ok(())
        }
    }
}

pub fn changed(
    volume: &Volume,
    mut wish: DesiredVolume,
    change: VolumeChange,
) -> Result<DesiredVolume, Problem> {
    wish.size = change.size.map_or(Ok(wish.size), checked_size)?;
    check_size(volume, wish.size)?;
    let hosts = change.allowed_hosts.as_deref();
    AccessChange::new(hosts, change.access_mode, change.dhchap.as_ref())?
        .apply(&mut wish, volume.authentication);
    let services = &mut wish.services;
    if services.formatted && change.formatted == Some(false) {
        return Err(
            Code::CannotChange.because("`formatted` cannot be taken back; make a new volume")
        );
    }
    services.formatted |= change.formatted == Some(true);
    services.limits = change.qos.map_or(Ok(services.limits), checked_limits)?;
    check_access(&wish).map(|()| wish)
}

pub fn changed_pool(volume: &Volume, change: &VolumeChange) -> Result<PoolWish, Problem> {
    let present = volume.pool.as_ref().and_then(|name| name.parse().ok());
    match (change.pool.clone(), change.no_pool) {
        (Some(_), true) => Err(invalid("give `pool` or `noPool`, not both")),
        (None, true) => Ok(PoolWish::None),
        (given, false) => Ok(given.or(present).map_or(PoolWish::None, PoolWish::Named)),
    }
}

pub fn require_present(volume: &Volume) -> Result<(), Problem> {
    let Volume {
        name,
        drive,
        status,
        ..
    } = volume;
    match status {
        VolumeStatus::Lost => Err(Code::VolumeLost.because(format!(
            "volume {name} is lost with drive {drive}; bring the drive back, or delete the volume to give up its data"
        ))),
        _ => Ok(()),
    }
}

fn check_size(volume: &Volume, wished: u64) -> Result<(), Problem> {
    require_present(volume)?;
    let Volume { name, size, .. } = volume;
    if wished < *size {
        return Err(Code::CannotShrink.because(format!(
            "volume {name} has {size} bytes and cannot shrink; give at least that `size`"
        )));
    }
    Ok(())
}

fn check_access(
    DesiredVolume {
        allowed_hosts,
        services,
        ..
    }: &DesiredVolume,
) -> Result<(), Problem> {
    if services.access_mode.is_for_one_host() && allowed_hosts.len() != 1 {
        let mode = wire_name(services.access_mode);
        Err(invalid(format!(
            "`accessMode` {mode} needs exactly one host in `allowedHosts`"
        )))
    } else if services.secrets.is_some() && allowed_hosts.is_empty() {
        Err(invalid(
            "`dhchap` needs the hosts that hold the secret in `allowedHosts`",
        ))
    } else {
        Ok(())
    }
}

fn checked_size(Size(size): Size) -> Result<u64, Problem> {
    if !(1..=MAX_VOLUME_SIZE).contains(&size) {
        let most = Size(MAX_VOLUME_SIZE);
        return Err(invalid(format!(
            "`size` must be between 1 byte and {most}, not {size} bytes"
        )));
    }
    Ok(size.next_multiple_of(ALLOCATION_UNIT))
}

fn checked_hosts(given: &[HostNqn]) -> Result<Vec<String>, Problem> {
    let mut hosts: Vec<String> = Vec::new();
    for host in given {
        if !hosts.iter().any(|listed| listed == host.as_str()) {
            hosts.push(host.as_str().to_owned());
        }
    }
    if hosts.len() > MAX_ALLOWED_HOSTS {
        return Err(invalid(format!(
            "`allowedHosts` may list at most {MAX_ALLOWED_HOSTS} hosts"
        )));
    }
    Ok(hosts)
}

fn checked_secrets(secrets: &Secrets) -> Result<Secrets, Problem> {
    let check = |field, text: &str| match text.parse::<DhchapSecret>() {
        Ok(secret) => Ok(secret.expose().to_owned()),
        Err(error) => Err(invalid(format!("`dhchap.{field}`: {error}"))),
    };
    let host = check("host", &secrets.host)?;
    let controller = secrets
        .controller
        .as_deref()
        .map(|text| check("controller", text))
        .transpose()?;
    if controller.as_ref() == Some(&host) {
        return Err(invalid(
            "`dhchap.controller` must differ from `dhchap.host`",
        ));
    }
    Ok(Secrets { host, controller })
}

pub fn checked_limits(limits: Limits) -> Result<Limits, Problem> {
    let rates = limits.throughput;
    let is_tiny = |rate: &Size| (Size(1)..LEAST_THROUGHPUT).contains(rate);
    match [rates.read, rates.write, rates.read_write]
        .into_iter()
        .find(is_tiny)
    {
        None => Ok(limits),
        Some(Size(rate)) => Err(invalid(format!(
            "`qos.throughput` is in bytes a second and at least {LEAST_THROUGHPUT}; for {rate} MiB write \"{rate}Mi\""
        ))),
    }
}

fn invalid(detail: impl ToString) -> Problem {
    Code::InvalidField.because(detail)
}
