//! Turns the volume that the agent wants into a record for the drive, and back.

use davit_format::store::ImageRecord;
use davit_format::{
    Access, BLOCK_SIZE, CHUNK_SIZE, Cipher, CloneAccess, Encryption, Leg, LegState, Limits, Record,
    Replica, SnapshotRecord, Stripe, VolumeRecord,
};
use davit_sidecar_protocol::{CommandError, DesiredVolume, VolumeSettings};
use davit_types::{
    ALLOCATION_UNIT, AccessMode, MAX_ALLOWED_HOSTS, MAX_VOLUME_SIZE, Size, Throughput, now_ms,
};
use uuid::Uuid;

use super::error::{CommandResult, malformed};
use super::keyring::Keyring;

const _: () = assert!(ALLOCATION_UNIT == CHUNK_SIZE);

/// What a desired volume is applied to.
pub enum Base<'a> {
    Existing(&'a VolumeRecord),
    New {
        node: Uuid,
        origin: Option<&'a SnapshotRecord>,
    },
}

/// The record that fulfils `desired`. An existing volume keeps everything that clients know it by.
pub fn volume_record(
    desired: DesiredVolume,
    base: Base<'_>,
    keyring: &Keyring,
) -> CommandResult<VolumeRecord> {
    let (uuid, size, settings) = (desired.uuid, desired.size, desired.settings);
    if !(1..=MAX_VOLUME_SIZE).contains(&size) || !size.is_multiple_of(ALLOCATION_UNIT) {
        return Err(malformed(format!("a volume cannot have {size} bytes")));
    }
    let encryption_wanted = settings.wrapped_key.clone().map(encryption);
    let is_new = matches!(base, Base::New { .. });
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
    let mut access = access(&settings, &before.access, keyring)?;
    if is_new {
        keyring.wrap_plain_dhchap(&mut access)?;
    }
    let allowed_hosts = match settings.inherit_hosts {
        true => before.allowed_hosts.clone(),
        false => desired.allowed_hosts,
    };
    if allowed_hosts.len() > MAX_ALLOWED_HOSTS {
        return Err(malformed("too many hosts"));
    }
    if access.one_host && allowed_hosts.len() != 1 {
        return Err(CommandError::InheritedMode);
    }
    let record = VolumeRecord {
        name: desired.name,
        size,
        allowed_hosts,
        encryption: encryption_wanted,
        access,
        limits: limits(settings.limits),
        pool: settings.pool,
        formatted: before.formatted || settings.formatted,
        replica: Replica {
            standby: settings.replica.standby,
            spare_ids: settings.replica.spare_ids,
            term: settings.replica.term,
        },
        ..before
    };
    require_fit(Record::Volume(record.clone())).map(|()| record)
}

fn access(settings: &VolumeSettings, before: &Access, keyring: &Keyring) -> CommandResult<Access> {
    let mut access = before.clone();
    if !settings.inherit_mode {
        access.read_only = settings.access_mode.is_read_only();
        access.one_host = settings.access_mode.is_for_one_host();
    }
    if let Some(secrets) = &settings.secrets {
        let controller = secrets.controller.as_ref();
        access.host_secret = Some(keyring.replace(before.host_secret.as_ref(), &secrets.host)?);
        access.controller_secret = controller
            .map(|it| keyring.replace(before.controller_secret.as_ref(), it))
            .transpose()?;
    } else if !settings.keep_secrets {
        (access.host_secret, access.controller_secret) = (None, None);
    }
    Ok(access)
}

fn new_volume(
    uuid: Uuid,
    node: Uuid,
    origin: Option<&SnapshotRecord>,
    encryption: Option<Encryption>,
) -> VolumeRecord {
    let inherited = origin.map(|origin| origin.clone_access.clone());
    let inherited = inherited.unwrap_or_default();
    VolumeRecord {
        uuid,
        name: String::new(),
        nqn: crate::target::nqn_of(uuid),
        serial: uuid.simple().to_string().chars().take(20).collect(),
        nsid: 1,
        size: origin.map_or(0, |origin| origin.size),
        block_size: BLOCK_SIZE,
        created: now_ms() / 1000,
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
        created: now_ms() / 1000,
        encryption: of.encryption.clone(),
        epoch: None,
        clone_access: CloneAccess::default(),
    }
}

/// The record must fit while it moves, too.
pub fn require_fit(record: Record) -> CommandResult<()> {
    let moving = Record::Arriving {
        from: Uuid::nil(),
        record: Box::new(record),
    };
    ImageRecord::new(moving)
        .encode()
        .map(drop)
        .map_err(malformed)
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

/// The command that would leave the volume as it is.
pub fn desired(record: &VolumeRecord, drive: Uuid) -> DesiredVolume {
    let VolumeRecord { access, limits, .. } = record;
    let throughput = Throughput {
        read: Size(limits.read_bytes),
        write: Size(limits.write_bytes),
        read_write: Size(limits.bytes),
    };
    let settings = VolumeSettings {
        origin: record.origin,
        wrapped_key: record.encryption.clone().map(|it| it.wrapped_key),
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
    DesiredVolume {
        uuid: record.uuid,
        name: record.name.clone(),
        drive,
        size: record.size,
        allowed_hosts: record.allowed_hosts.clone(),
        settings,
        must_exist: false,
    }
}
