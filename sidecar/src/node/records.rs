//! Translates between the agent's wishes and the drives' records.

use std::time::SystemTime;

use davit_format::{
    Access, BLOCK_SIZE, CHUNK_SIZE, Cipher, CloneAccess, Encryption, Leg, LegState, Limits, Record,
    Replica, Slotted, SnapshotRecord, Stripe, VolumeRecord,
};
use davit_sidecar_protocol as sidecar;
use davit_sidecar_protocol::{CommandError, DesiredVolume, Services};
use davit_types::{
    ALLOCATION_UNIT, AccessMode, Authentication, MAX_ALLOWED_HOSTS, MAX_VOLUME_SIZE, Size,
    Throughput,
};
use uuid::Uuid;

use super::keyring::Keyring;

const _: () = assert!(ALLOCATION_UNIT == CHUNK_SIZE);

/// What a wish is applied to.
pub enum Base<'a> {
    Existing(&'a VolumeRecord),
    New {
        node: Uuid,
        origin: Option<Origin<'a>>,
    },
}

/// What a clone starts from.
pub struct Origin<'a> {
    pub snapshot: &'a SnapshotRecord,
    pub access: CloneAccess,
}

/// The record that fulfils `desired`. An existing volume keeps everything that clients know it by.
pub fn volume_record(
    desired: DesiredVolume,
    base: Base<'_>,
    keyring: &Keyring,
) -> Result<VolumeRecord, CommandError> {
    let DesiredVolume {
        uuid,
        name,
        size,
        allowed_hosts,
        services,
        drive: _,
    } = desired;
    if !(1..=MAX_VOLUME_SIZE).contains(&size) || !size.is_multiple_of(ALLOCATION_UNIT) {
        return Err(CommandError::Malformed(format!(
            "a volume cannot have {size} bytes"
        )));
    }
    let (encryption_wanted, is_new) = (
        services.wrapped_key.clone().map(encryption),
        matches!(base, Base::New { .. }),
    );
    let before = match base {
        Base::Existing(record) => record.clone(),
        Base::New { node, origin } => new_volume(uuid, node, origin, encryption_wanted.clone()),
    };
    if size < before.size {
        return Err(CommandError::CannotShrink { size: before.size });
    }
    if encryption_wanted.is_some() != before.encryption.is_some() {
        return Err(CommandError::CannotChangeEncryption);
    }
    let mut access = access(&services, &before.access, keyring)?;
    if is_new {
        keyring.wrap_plain_dhchap(&mut access)?;
    }
    let allowed_hosts = match services.inherit_hosts {
        true => before.allowed_hosts.clone(),
        false => allowed_hosts,
    };
    if allowed_hosts.len() > MAX_ALLOWED_HOSTS {
        return Err(CommandError::Malformed("too many hosts".to_owned()));
    }
    if access.one_host && allowed_hosts.len() != 1 {
        return Err(CommandError::InheritedMode);
    }
    let record = VolumeRecord {
        name,
        size,
        allowed_hosts,
        encryption: encryption_wanted,
        access,
        limits: limits(services.limits),
        pool: services.pool,
        formatted: before.formatted || services.formatted,
        replica: Replica {
            standby: services.replica.standby,
            spare_ids: services.replica.spare_ids,
            term: services.replica.term,
        },
        ..before
    };
    require_fit(Record::Volume(record.clone())).map(|()| record)
}

fn access(services: &Services, before: &Access, keyring: &Keyring) -> Result<Access, CommandError> {
    let mut access = before.clone();
    if !services.inherit_mode {
        access.read_only = services.access_mode.is_read_only();
        access.one_host = services.access_mode.is_for_one_host();
    }
    if let Some(secrets) = &services.secrets {
        let controller = secrets.controller.as_ref();
        access.host_secret = Some(keyring.replace(before.host_secret.as_ref(), &secrets.host)?);
        access.controller_secret = controller
            .map(|it| keyring.replace(before.controller_secret.as_ref(), it))
            .transpose()?;
    } else if !services.keep_secrets {
        (access.host_secret, access.controller_secret) = (None, None);
    }
    Ok(access)
}

fn new_volume(
    uuid: Uuid,
    node: Uuid,
    origin: Option<Origin<'_>>,
    encryption: Option<Encryption>,
) -> VolumeRecord {
    let (origin, inherited) = origin.map(|it| (it.snapshot, it.access)).unzip();
    let inherited = inherited.unwrap_or_default();
    VolumeRecord {
        uuid,
        name: String::new(),
        nqn: crate::target::nqn_of(uuid),
        serial: uuid.simple().to_string().chars().take(20).collect(),
        nsid: 1,
        size: origin.map_or(0, |origin| origin.size),
        block_size: BLOCK_SIZE,
        created: now(),
        stripe: Stripe::SINGLE,
        epoch: 1,
        head: node,
        legs: vec![Leg {
            node,
            state: LegState::InSync,
            slot: 0,
        }],
        allowed_hosts: inherited.allowed_hosts,
        generation: 0,
        origin: origin.map(|origin| origin.uuid),
        encryption: origin.map_or(encryption, |origin| origin.encryption.clone()),
        access: inherited.access,
        limits: Limits::default(),
        pool: None,
        formatted: origin.is_some(),
        replica: Replica::default(),
        mirror: None,
    }
}

pub fn snapshot_record(uuid: Uuid, name: String, of: &VolumeRecord) -> SnapshotRecord {
    SnapshotRecord {
        uuid,
        name,
        volume: of.uuid,
        volume_name: of.name.clone(),
        size: of.size,
        block_size: of.block_size,
        created: now(),
        encryption: of.encryption.clone(),
        epoch: None,
        clone_access: CloneAccess::default(),
    }
}

/// A record that cannot be stored would fail its drive. It must fit while it moves, too.
pub fn require_fit(record: Record) -> Result<(), CommandError> {
    let moving = Record::Arriving {
        from: Uuid::nil(),
        record: Box::new(record),
    };
    moving
        .encode(0)
        .map(drop)
        .map_err(|error| CommandError::Malformed(error.to_string()))
}

pub fn encryption(wrapped_key: String) -> Encryption {
    Encryption {
        cipher: Cipher::Aes256Xts,
        wrapped_key,
    }
}

pub fn limits(davit_types::Limits { iops, throughput }: davit_types::Limits) -> Limits {
    Limits {
        requests: iops,
        bytes: throughput.read_write.0,
        read_bytes: throughput.read.0,
        write_bytes: throughput.write.0,
    }
}

pub fn describe_volume(
    record: &VolumeRecord,
    drive: Uuid,
    used: u64,
    locked: bool,
) -> sidecar::Volume {
    let VolumeRecord { access, limits, .. } = record;
    let throughput = Throughput {
        read: Size(limits.read_bytes),
        write: Size(limits.write_bytes),
        read_write: Size(limits.bytes),
    };
    let services = Services {
        origin: record.origin,
        wrapped_key: record
            .encryption
            .clone()
            .map(|encryption| encryption.wrapped_key),
        access_mode: AccessMode::new(access.read_only, access.one_host),
        secrets: None,
        keep_secrets: true,
        inherit_hosts: false,
        inherit_mode: false,
        limits: davit_types::Limits {
            iops: limits.requests,
            throughput,
        },
        pool: record.pool.clone(),
        formatted: record.formatted,
        replica: davit_types::Replica {
            standby: record.replica.standby,
            spare_ids: record.replica.spare_ids,
            term: record.replica.term,
        },
    };
    let VolumeRecord {
        uuid,
        name,
        size,
        allowed_hosts,
        nqn,
        serial,
        nsid,
        block_size,
        created,
        ..
    } = record.clone();
    let authentication = match (&access.host_secret, &access.controller_secret) {
        (None, _) => Authentication::None,
        (Some(_), None) => Authentication::Host,
        (Some(_), Some(_)) => Authentication::Mutual,
    };
    let desired = DesiredVolume {
        uuid,
        name,
        drive,
        size,
        allowed_hosts,
        services,
    };
    sidecar::Volume {
        desired: desired,
        nqn,
        serial,
        nsid,
        block_size,
        used,
        created,
        locked,
        authentication,
        dhchap_id: None,
        secrets_state: Default::default(),
        mirror: None,
    }
}

pub fn describe_snapshot(record: &SnapshotRecord, drive: Uuid, used: u64) -> sidecar::Snapshot {
    let SnapshotRecord {
        uuid,
        name,
        volume,
        volume_name,
        size,
        created,
        encryption,
        epoch,
        block_size: _,
        clone_access: _,
    } = record.clone();
    let wrapped_key = encryption.map(|encryption| encryption.wrapped_key);
    sidecar::Snapshot {
        uuid,
        name,
        volume,
        volume_name,
        drive,
        size,
        used,
        created,
        wrapped_key,
        epoch,
    }
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs()
}
