//! Showing a staged volume to a pod, measuring it and growing it.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use davit_attach::{Device, Error, Mount};
use tonic::{Result, Status};
use uuid::Uuid;

use super::attach_error;
use crate::capability::Usage;
use crate::wire::access::Mode;
use crate::wire::usage::Unit;
use crate::wire::{self, Empty, PathRequest};
use crate::{id_of, required, signed};

pub fn publish(call: wire::PublishRequest) -> Result<Empty> {
    let target = Path::new(required("target_path", &call.target_path)?);
    let usage = Usage::of(call.volume_capability.as_ref())?;
    let staging = Path::new(required("staging_target_path", &call.staging_target_path)?);
    let device = id_of(&call.volume_id).and_then(Device::find);
    let device =
        device.ok_or_else(|| Status::failed_precondition("the volume is not staged here"))?;
    let mounts = device.mounts().map_err(attach_error)?;
    let is_new = !mounts.iter().any(|mount| mount.is_at(target));
    let other = mounts.iter().find(|mount| !mount.is_at(staging));
    if let Some(other) = other.filter(|_| is_new && usage.mode == Mode::SingleNodeSingleWriter) {
        return Err(Status::failed_precondition(format!(
            "the volume is for one pod, and is in use at {}",
            other.target.display()
        )));
    }
    let read_only = call.readonly || usage.is_read_only();
    let bound = match usage.mounting {
        Some(_) => device.bind_folder(staging, target, read_only),
        None => device.bind_file(target, read_only),
    };
    bound.map(|()| Empty {}).map_err(attach_error)
}

pub fn unpublish(call: PathRequest) -> Result<Empty> {
    let target = Path::new(required("target_path", &call.path)?);
    davit_attach::unmount(target).map_err(attach_error)?;
    let removed = if target.is_dir() {
        fs::remove_dir(target)
    } else {
        fs::remove_file(target)
    };
    match removed {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            Err(attach_error(Error::Io(target.to_owned(), error)))
        }
        _ => Ok(Empty {}),
    }
}

pub fn stats(call: PathRequest) -> Result<wire::VolumeStats> {
    let (uuid, mount) = mounted(&call.volume_id, &call.path)?;
    let usage = match Device::find(uuid).filter(|device| mount.shows(device)) {
        None => Err("the volume's device is gone; restart the pods that use it".to_owned()),
        Some(device) if mount.is_device => Ok(vec![wire::Usage {
            total: signed(device.size()),
            unit: Unit::Bytes.into(),
            ..wire::Usage::default()
        }]),
        Some(_) => {
            measure(&mount.target).map_err(|error| format!("the file system has failed: {error}"))
        }
    };
    let problem = match &usage {
        Err(problem) => Some(problem.clone()),
        Ok(_) if davit_attach::is_reachable(uuid) => None,
        Ok(_) => Some("no path to the volume serves it; its I/O waits".to_owned()),
    };
    let condition = wire::VolumeCondition {
        abnormal: problem.is_some(),
        message: problem.unwrap_or_else(|| "the volume is connected".to_owned()),
    };
    Ok(wire::VolumeStats {
        usage: usage.unwrap_or_default(),
        volume_condition: Some(condition),
    })
}

pub fn expand(call: wire::NodeExpandRequest) -> Result<wire::NodeExpansion> {
    let (uuid, _) = mounted(&call.volume_id, &call.volume_path)?;
    let size = call
        .capacity_range
        .and_then(|range| range.required_bytes.try_into().ok());
    let device = Device::await_volume(uuid, size.unwrap_or_default()).map_err(attach_error)?;
    device.grow_file_system().map_err(attach_error)?;
    Ok(wire::NodeExpansion {
        capacity_bytes: signed(device.size()),
    })
}

fn mounted(handle: &str, path: &str) -> Result<(Uuid, Mount)> {
    let uuid = id_of(required("volume_id", handle)?);
    let mount = Mount::at(required("volume_path", path)?.as_ref()).map_err(attach_error)?;
    uuid.zip(mount)
        .ok_or_else(|| Status::not_found(format!("the volume is not at {path}")))
}

fn measure(folder: &Path) -> std::io::Result<Vec<wire::Usage>> {
    // An xfs that has shut down still gives its last figures, but no `stat`.
    folder.metadata()?;
    let it = rustix::fs::statvfs(folder)?;
    let usage = |unit: Unit, size: u64, total: u64, free: u64, available: u64| wire::Usage {
        available: signed(available * size),
        total: signed(total * size),
        used: signed(total.saturating_sub(free) * size),
        unit: unit.into(),
    };
    Ok(vec![
        usage(
            Unit::Bytes,
            it.f_frsize,
            it.f_blocks,
            it.f_bfree,
            it.f_bavail,
        ),
        usage(Unit::Inodes, 1, it.f_files, it.f_ffree, it.f_favail),
    ])
}
