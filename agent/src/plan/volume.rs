//! Which volume specs and changes are valid, and the desired state that each leads to.

use davit_api::mirror::{InvalidMirror, NewLeg};
use davit_api::{
    ALLOCATION_UNIT, AccessMode, Authentication, Code, DataKey, Dhchap, DhchapSecret, HostNqn,
    Limits, MAX_ALLOWED_HOSTS, MAX_VOLUME_SIZE, Name, Origin, Replica, Secrets, Size, Snapshot,
    Volume, VolumeChange, VolumeSpec, VolumeStatus, wire_name,
};
use davit_sidecar_protocol::{DesiredVolume, VolumeSettings};
use uuid::Uuid;

/// Anything less was surely meant in other units.
const MIN_THROUGHPUT: Size = Size(64 << 10);

#[derive(Debug, thiserror::Error)]
pub enum SpecError {
    #[error("`size` must be between 1 byte and {max}, not {0} bytes", max = Size(MAX_VOLUME_SIZE))]
    Size(u64),
    #[error(
        "`qos.throughput` is in bytes a second and at least {MIN_THROUGHPUT}; for {0} MiB write \"{0}Mi\""
    )]
    Throughput(u64),
    #[error("`uuid` cannot be all zeros; leave it out")]
    NilUuid,
    #[error("a `leg` needs the `uuid` and the `encryption` of its volume")]
    IncompleteLeg,
    #[error("a `key` needs `encryption`, and no `from`")]
    UnusableKey,
    #[error("give `pool` or `{0}`, not both")]
    TwoPools(&'static str),
    #[error("`allowedHosts` may list at most {MAX_ALLOWED_HOSTS} hosts")]
    TooManyHosts,
    #[error("`accessMode` {} needs exactly one host in `allowedHosts`", wire_name(.0))]
    NeedsOneHost(AccessMode),
    #[error("`dhchap` needs the hosts that hold the secret in `allowedHosts`")]
    SecretWithoutHosts,
    #[error("`dhchap.{0}`: {1}")]
    Secret(&'static str, String),
    #[error("`dhchap.controller` must differ from `dhchap.host`")]
    SameSecrets,
    #[error(transparent)]
    Mirror(#[from] InvalidMirror),
    #[error("volume {0} has `uuid` {1} for good; give that or leave it out")]
    FixedUuid(String, Uuid),
    #[error("{0} has `encryption` {1} for good; give that or leave it out")]
    FixedEncryption(String, bool),
    #[error("`formatted` cannot be taken back; make a new volume")]
    FixedFormatted,
    #[error("{0} is on node {1}; give that `node` or none")]
    FixedNode(String, Name),
    #[error("volume {0} has {1} bytes and cannot shrink; give at least that `size`")]
    Shrinks(String, u64),
    #[error("snapshot {0} has {1} bytes; give its clone at least that `size`")]
    CloneTooSmall(String, u64),
    #[error(
        "volume {0} is lost with drive {1}; bring the drive back, or delete the volume to give up its data"
    )]
    VolumeLost(String, Uuid),
    #[error("snapshot {0} is lost with drive {1}; bring the drive back")]
    SnapshotLost(String, Uuid),
}

impl SpecError {
    pub fn code(&self) -> Code {
        match self {
            Self::FixedUuid(..) | Self::FixedEncryption(..) | Self::FixedFormatted => {
                Code::CannotChange
            }
            Self::FixedNode(..) => Code::CannotMove,
            Self::Shrinks(..) | Self::CloneTooSmall(..) => Code::CannotShrink,
            Self::VolumeLost(..) | Self::SnapshotLost(..) => Code::VolumeLost,
            _ => Code::InvalidField,
        }
    }
}

/// A volume spec that passed every check that needs no node.
pub struct ValidSpec {
    pub size: u64,
    access: AccessChange,
    limits: Limits,
    replica: Option<Replica>,
    pub encryption: Option<bool>,
    pub from: Option<Origin>,
    pub pool: PoolChoice,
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
    ) -> Result<Self, SpecError> {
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

    fn apply(&self, desired: &mut DesiredVolume, present: Authentication) {
        if let Some(hosts) = &self.hosts {
            desired.allowed_hosts.clone_from(hosts);
        }
        let settings = &mut desired.settings;
        settings.access_mode = self.mode.unwrap_or(settings.access_mode);
        settings.secrets = self.secrets.clone().flatten();
        settings.keep_secrets = match &self.secrets {
            // Clearing what is not there changes nothing, and must compare as equal.
            Some(None) => present == Authentication::None && settings.keep_secrets,
            given => given.is_none(),
        };
    }
}

#[derive(PartialEq, Eq)]
pub enum PoolChoice {
    None,
    Named(Name),
    Emptiest,
}

impl TryFrom<VolumeSpec> for ValidSpec {
    type Error = SpecError;

    fn try_from(spec: VolumeSpec) -> Result<Self, SpecError> {
        let (size, limits) = (checked_size(spec.size)?, checked_limits(spec.qos)?);
        let hosts = spec.allowed_hosts.as_deref();
        let access = AccessChange::new(hosts, spec.access_mode, spec.dhchap.as_ref())?;
        if spec.uuid.is_some_and(|uuid| uuid.is_nil()) {
            return Err(SpecError::NilUuid);
        }
        if let Some(leg) = &spec.leg {
            leg.mirror.check()?;
            if spec.uuid.is_none() || spec.encryption != Some(leg.introduction.key.is_some()) {
                return Err(SpecError::IncompleteLeg);
            }
        }
        if spec.key.is_some() && (spec.encryption != Some(true) || spec.from.is_some()) {
            return Err(SpecError::UnusableKey);
        }
        let key = (spec.key).or_else(|| spec.leg.as_ref()?.introduction.key.clone());
        let pool = match (spec.pool, spec.emptiest_pool) {
            (None, false) => PoolChoice::None,
            (Some(name), false) => PoolChoice::Named(name),
            (None, true) => PoolChoice::Emptiest,
            (Some(_), true) => return Err(SpecError::TwoPools("emptiestPool")),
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

impl ValidSpec {
    /// The result lacks what only a placed volume has: its drive, pool, origin and key.
    pub fn for_new(&self, name: &Name) -> Result<DesiredVolume, SpecError> {
        let is_clone = self.from.is_some();
        let mut desired = DesiredVolume {
            uuid: self.uuid.unwrap_or_else(Uuid::new_v4),
            name: name.to_string(),
            drive: Uuid::nil(),
            size: self.size,
            allowed_hosts: Vec::new(),
            settings: VolumeSettings {
                limits: self.limits,
                replica: self.replica.unwrap_or_default(),
                inherit_hosts: is_clone && self.access.hosts.is_none(),
                inherit_mode: is_clone && self.access.mode.is_none(),
                ..VolumeSettings::default()
            },
            must_exist: false,
        };
        self.access.apply(&mut desired, Authentication::None);
        if !desired.settings.inherit_hosts {
            check_access(&desired)?;
        }
        Ok(desired)
    }

    pub fn for_existing(
        &self,
        volume: &Volume,
        current: DesiredVolume,
    ) -> Result<DesiredVolume, SpecError> {
        check_size(volume, self.size)?;
        if self.uuid.is_some_and(|given| given != volume.uuid) {
            return Err(SpecError::FixedUuid(volume.name.clone(), volume.uuid));
        }
        let what = format!("volume {}", volume.name);
        self.check_fixed(what, &volume.node, volume.encryption)?;
        let mut desired = current;
        (desired.size, desired.settings.limits) = (self.size, self.limits);
        desired.settings.replica = self.replica.unwrap_or(desired.settings.replica);
        self.access.apply(&mut desired, volume.authentication);
        check_access(&desired).map(|()| desired)
    }

    pub fn check_clone_of(&self, snapshot: &Snapshot) -> Result<(), SpecError> {
        let (name, size) = (snapshot.name.clone(), snapshot.size);
        let what = format!("snapshot {name}");
        self.check_fixed(what, &snapshot.node, snapshot.encryption)?;
        if self.size < size {
            return Err(SpecError::CloneTooSmall(name, size));
        }
        Ok(())
    }

    /// Checks what a volume cannot change, and a clone inherits.
    fn check_fixed(&self, what: String, node: &Name, encrypted: bool) -> Result<(), SpecError> {
        if self.node.as_ref().is_some_and(|given| given != node) {
            Err(SpecError::FixedNode(what, node.clone()))
        } else if self.encryption.is_some_and(|given| given != encrypted) {
            Err(SpecError::FixedEncryption(what, encrypted))
        } else {
            Ok(())
        }
    }
}

pub fn changed(
    volume: &Volume,
    mut desired: DesiredVolume,
    change: VolumeChange,
) -> Result<DesiredVolume, SpecError> {
    desired.size = change.size.map_or(Ok(desired.size), checked_size)?;
    check_size(volume, desired.size)?;
    let hosts = change.allowed_hosts.as_deref();
    AccessChange::new(hosts, change.access_mode, change.dhchap.as_ref())?
        .apply(&mut desired, volume.authentication);
    let settings = &mut desired.settings;
    if settings.formatted && change.formatted == Some(false) {
        return Err(SpecError::FixedFormatted);
    }
    settings.formatted |= change.formatted == Some(true);
    settings.limits = change.qos.map_or(Ok(settings.limits), checked_limits)?;
    check_access(&desired).map(|()| desired)
}

pub fn changed_pool(volume: &Volume, change: &VolumeChange) -> Result<PoolChoice, SpecError> {
    let present = volume.pool.as_ref().and_then(|name| name.parse().ok());
    match (change.pool.clone(), change.no_pool) {
        (Some(_), true) => Err(SpecError::TwoPools("noPool")),
        (None, true) => Ok(PoolChoice::None),
        (given, false) => Ok(given
            .or(present)
            .map_or(PoolChoice::None, PoolChoice::Named)),
    }
}

pub fn require_present(volume: &Volume) -> Result<(), SpecError> {
    match volume.status {
        VolumeStatus::Lost => Err(SpecError::VolumeLost(volume.name.clone(), volume.drive)),
        _ => Ok(()),
    }
}

pub fn require_snapshot_present(it: &Snapshot) -> Result<(), SpecError> {
    match it.status {
        VolumeStatus::Lost => Err(SpecError::SnapshotLost(it.name.clone(), it.drive)),
        _ => Ok(()),
    }
}

fn check_size(volume: &Volume, size: u64) -> Result<(), SpecError> {
    require_present(volume)?;
    if size < volume.size {
        return Err(SpecError::Shrinks(volume.name.clone(), volume.size));
    }
    Ok(())
}

fn check_access(desired: &DesiredVolume) -> Result<(), SpecError> {
    let (hosts, settings) = (&desired.allowed_hosts, &desired.settings);
    if settings.access_mode.is_for_one_host() && hosts.len() != 1 {
        Err(SpecError::NeedsOneHost(settings.access_mode))
    } else if settings.secrets.is_some() && hosts.is_empty() {
        Err(SpecError::SecretWithoutHosts)
    } else {
        Ok(())
    }
}

fn checked_size(Size(size): Size) -> Result<u64, SpecError> {
    if !(1..=MAX_VOLUME_SIZE).contains(&size) {
        return Err(SpecError::Size(size));
    }
    Ok(size.next_multiple_of(ALLOCATION_UNIT))
}

fn checked_hosts(given: &[HostNqn]) -> Result<Vec<String>, SpecError> {
    let mut hosts: Vec<String> = Vec::new();
    for host in given {
        if !hosts.iter().any(|listed| listed == host.as_str()) {
            hosts.push(host.as_str().to_owned());
        }
    }
    if hosts.len() > MAX_ALLOWED_HOSTS {
        return Err(SpecError::TooManyHosts);
    }
    Ok(hosts)
}

fn checked_secrets(secrets: &Secrets) -> Result<Secrets, SpecError> {
    let check = |field, text: &str| match text.parse::<DhchapSecret>() {
        Ok(secret) => Ok(secret.expose().to_owned()),
        Err(error) => Err(SpecError::Secret(field, error.to_string())),
    };
    let host = check("host", &secrets.host)?;
    let controller = secrets
        .controller
        .as_deref()
        .map(|text| check("controller", text))
        .transpose()?;
    if controller.as_ref() == Some(&host) {
        return Err(SpecError::SameSecrets);
    }
    Ok(Secrets { host, controller })
}

pub fn checked_limits(limits: Limits) -> Result<Limits, SpecError> {
    let it = limits.throughput;
    let mut rates = [it.read, it.write, it.read_write].into_iter();
    match rates.find(|rate| (Size(1)..MIN_THROUGHPUT).contains(rate)) {
        None => Ok(limits),
        Some(Size(rate)) => Err(SpecError::Throughput(rate)),
    }
}
