//! What may be wished of a volume. Nothing here looks beyond its arguments.

use davit_api::mirror::NewLeg;
use davit_api::services::{DataKey, Limits, Secrets};
use davit_api::sidecar::{
    ALLOCATION_UNIT, MAX_ALLOWED_HOSTS, MAX_VOLUME_SIZE, Services, VolumeWish,
};
use davit_api::{
    Code, DhchapSecret, HostNqn, Name, Origin, Problem, Size, Volume, VolumeChange, VolumeSpec,
    VolumeStatus, word,
};
use uuid::Uuid;

/// Anything less was surely meant in other units.
const LEAST_THROUGHPUT: Size = Size(64 << 10);

/// A volume spec that passed every check that needs no node.
pub struct Wish {
    /// It lacks what only a placed volume has: its identity, drive, origin and key.
    draft: VolumeWish,
    pub encryption: Option<bool>,
    pub from: Option<Origin>,
    pub pool: PoolWish,
    pub node: Option<Name>,
    pub uuid: Option<Uuid>,
    pub leg: Option<Box<NewLeg>>,
    /// For a new encrypted volume, in place of a random one.
    pub key: Option<DataKey>,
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
        let draft = VolumeWish {
            uuid: Uuid::nil(),
            name: String::new(),
            drive: Uuid::nil(),
            size: checked_size(spec.size)?,
            allowed_hosts: checked_hosts(&spec.allowed_hosts)?,
            services: Services {
                access_mode: spec.access_mode,
                secrets: spec.dhchap.as_ref().map(checked_secrets).transpose()?,
                limits: checked_limits(spec.qos)?,
                replica: spec.replica,
                ..Services::default()
            },
        };
        check_access(&draft)?;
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
            draft,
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
        self.draft.size
    }

    pub fn for_new(&self, name: &Name, drive: Uuid) -> VolumeWish {
        VolumeWish {
            uuid: self.uuid.unwrap_or_else(Uuid::new_v4),
            name: name.to_string(),
            drive,
            ..self.draft.clone()
        }
    }

    pub fn for_existing(
        &self,
        volume: &Volume,
        current: VolumeWish,
    ) -> Result<VolumeWish, Problem> {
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
        let draft = self.draft.clone();
        let Services {
            origin,
            wrapped_key,
            formatted,
            ..
        } = current.services;
        Ok(VolumeWish {
            size: draft.size,
            allowed_hosts: draft.allowed_hosts,
            services: Services {
                origin,
                wrapped_key,
                formatted,
                ..draft.services
            },
            ..current
        })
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
    mut wish: VolumeWish,
    change: VolumeChange,
) -> Result<VolumeWish, Problem> {
    wish.size = change.size.map_or(Ok(wish.size), checked_size)?;
    check_size(volume, wish.size)?;
    if let Some(hosts) = &change.allowed_hosts {
        wish.allowed_hosts = checked_hosts(hosts)?;
    }
    let services = &mut wish.services;
    if services.formatted && change.formatted == Some(false) {
        return Err(
            Code::CannotChange.because("`formatted` cannot be taken back; make a new volume")
        );
    }
    services.formatted |= change.formatted == Some(true);
    services.access_mode = change.access_mode.unwrap_or(services.access_mode);
    services.limits = change.qos.map_or(Ok(services.limits), checked_limits)?;
    check_access(&wish).map(|()| wish)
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
    VolumeWish {
        allowed_hosts,
        services,
        ..
    }: &VolumeWish,
) -> Result<(), Problem> {
    if services.access_mode.is_for_one_host() && allowed_hosts.len() != 1 {
        let mode = word(services.access_mode);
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
