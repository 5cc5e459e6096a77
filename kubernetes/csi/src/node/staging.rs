//! Connecting, formatting and mounting a volume, once for each worker.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use davit_attach::{Device, DeviceContent, Error, Export, FileSystem, FormatOptions, OtherHost};
use davit_resources::{Content, Volume, VolumeState, host_nqn, not_ready};
use kube::ResourceExt;
use serde_json::{Value, json};
use tonic::{Result, Status};

use super::{attach_error, blocking, secrets};
use crate::capability::{Mounting, Usage};
use crate::objects::{Objects, status_of};
use crate::parameters::Parameters;
use crate::wire::{Empty, PathRequest, StageRequest};
use crate::{HOST_NQN, id_of, required};

/// Writes that a pod has not synced are given up after this. A node's host can reboot within it.
const OUTAGE_LIMIT: Duration = Duration::from_secs(300);

pub async fn stage(objects: Objects, worker: String, call: StageRequest) -> Result<Empty> {
    required("staging_target_path", &call.staging_target_path)?;
    let usage = Usage::of(call.volume_capability.as_ref())?;
    let format_options = Parameters(&call.volume_context).format_options()?;
    let volume: Volume = objects.get(&call.volume_id).await?;
    let (volume, given) = secrets::obtain(&objects, &worker, volume).await?;
    let export = export_of(&volume)?;
    let host = match call.publish_context.get(HOST_NQN) {
        Some(admitted) => admitted.clone(),
        None => host_nqn(&objects.worker(&worker).await?.uid().unwrap_or_default()),
    };
    let credentials = secrets::credentials(Some(&host), given.as_ref())?;
    let uuid = export.uuid;
    let other_host = OtherHost::admitted(&export, &host);
    let device =
        blocking(move || davit_attach::connect_to(&export, &credentials).map_err(attach_error));
    let staged = async {
        let staging = Staging {
            objects,
            device: Arc::new(device.await?),
            read_only: usage.is_read_only(),
            format_options,
            other_host,
        };
        match usage.mounting {
            Some(mounting) => {
                staging
                    .mount(volume, mounting, call.staging_target_path)
                    .await
            }
            None if staging.read_only => staging.on_device(|it| it.set_read_only(true)).await,
            None => staging.record(volume, Content::Used).await.map(drop),
        }
    };
    let staged = staged.await;
    if staged.is_err() {
        // Kubelet does not unstage what it could not stage. This leaves a mounted volume alone.
        blocking(move || davit_attach::release(uuid).map_err(attach_error))
            .await
            .ok();
    }
    staged.map(|()| Empty {})
}

/// It needs no Kubernetes, and no Volume.
pub fn unstage(call: PathRequest) -> Result<Empty> {
    let folder = Path::new(required("staging_target_path", &call.path)?);
    let Some(volume) = id_of(&call.volume_id) else {
        return unmount(folder).map(|()| Empty {}).map_err(attach_error);
    };
    let work = || unmount(folder).and_then(|()| davit_attach::release(volume));
    let watched = davit_attach::with_outage_limit(volume, OUTAGE_LIMIT, work);
    let (outcome, gave_up) = watched.map_err(attach_error)?;
    if gave_up {
        tracing::warn!(%volume, "{}", Error::WritesLost);
    }
    outcome.map(|()| Empty {}).map_err(attach_error)
}

fn unmount(folder: &Path) -> Result<(), Error> {
    davit_attach::unmount(folder)?;
    // A pod that mounts kubelet's folder has a copy of the mount, which goes only with the folder.
    if fs::remove_dir(folder).is_ok() {
        fs::create_dir(folder).map_err(|error| Error::Io(folder.to_owned(), error))?;
    }
    Ok(())
}

struct Staging {
    objects: Objects,
    device: Arc<Device>,
    read_only: bool,
    format_options: FormatOptions,
    /// A worker cannot ask the agent who is connected, so it reckons with any host that may connect.
    other_host: Option<OtherHost>,
}

#[derive(Debug, PartialEq)]
enum Step {
    Mount(FileSystem),
    Format(FileSystem),
}

impl Staging {
    async fn mount(&self, mut volume: Volume, mounting: Mounting, folder: String) -> Result<()> {
        let (read_only, format_options) = (self.read_only, self.format_options);
        if let Some(other) = self.other_host.clone().filter(|_| !read_only)
            && !self.on_device(Device::is_mounted_for_writing).await?
        {
            return Err(attach_error(other.into()));
        }
        let found = self.on_device(Device::inspect).await?;
        let step = decide(found, volume.content(), mounting.file_system, read_only);
        let file_system = match step.map_err(attach_error)? {
            Step::Mount(found) => found,
            Step::Format(wanted) => {
                volume = self.record(volume, Content::Formatting).await?;
                self.on_device(move |device| device.format(wanted, format_options))
                    .await?;
                wanted
            }
        };
        // Before the first write to it, so that no data is ever taken for a new volume.
        let volume = self.record(volume, Content::Used).await?;
        let is_alone = volume.spec.attachments.len() == 1 && volume.spec.allowed_hosts.is_empty();
        self.on_device(move |device| {
            let (folder, options) = (folder.as_ref(), &mounting.options);
            match read_only {
                true => device.mount_read_only(file_system, folder, options, is_alone),
                false => device.mount_read_write(file_system, folder, options),
            }
        })
        .await
    }

    async fn record(&self, volume: Volume, content: Content) -> Result<Volume> {
        let advance = |now: &Volume| match now.content() {
            known if known > content => Err(Status::aborted("the volume has been used meanwhile")),
            _ if now.spec.content == Some(content) => Ok(Value::Null),
            _ => Ok(json!({"spec": {"content": content}})),
        };
        self.objects.update(volume, advance).await
    }

    async fn on_device<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Device) -> Result<T, Error> + Send + 'static,
    ) -> Result<T> {
        let device = self.device.clone();
        blocking(move || work(&device).map_err(attach_error)).await
    }
}

/// A volume is formatted only if its record and its bytes both say that it holds nothing.
fn decide(
    found: DeviceContent,
    content: Content,
    wanted: Option<FileSystem>,
    read_only: bool,
) -> Result<Step, Error> {
    match (found, content) {
        (DeviceContent::FileSystem(found), _) if wanted.is_none_or(|it| it == found) => {
            Ok(Step::Mount(found))
        }
        (DeviceContent::FileSystem(found), _) => Err(Error::OtherContent(found.name().to_owned())),
        (DeviceContent::Other(found), _) => Err(Error::OtherContent(found)),
        (_, Content::Used) | (DeviceContent::Unrecognised, Content::New) => Err(Error::NotNew),
        _ if read_only => Err(Error::ReadOnly),
        _ => Ok(Step::Format(wanted.unwrap_or(FileSystem::Ext4))),
    }
}

pub fn export_of(volume: &Volume) -> Result<Export> {
    let status = status_of(volume);
    // An `Offline` one is tried, since its node may serve while the controller cannot see it.
    if matches!(status.state, Some(VolumeState::Locked | VolumeState::Lost)) {
        let cause = not_ready(&status.conditions).map(|(_, message)| message);
        return Err(Status::unavailable(cause.unwrap_or_default()));
    }
    let paths = status.connections.iter();
    Ok(Export {
        uuid: status.uuid.unwrap_or_default(),
        size: status.size.unwrap_or_default(),
        addresses: paths.map(|it| SocketAddr::new(it.ip, it.port)).collect(),
        nqn: status.nqn.unwrap_or_default(),
        allowed_hosts: status.allowed_hosts,
        authentication: status.authentication.unwrap_or_default(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_blank_new_volume_or_our_own_unfinished_work_is_formatted() {
        use {Content::*, FileSystem::*};
        let findings = [
            DeviceContent::Blank,
            DeviceContent::Unrecognised,
            DeviceContent::FileSystem(Ext4),
            DeviceContent::FileSystem(Xfs),
            DeviceContent::Other("gpt".to_owned()),
        ];
        let mut formatted = Vec::new();
        for (found, content) in findings
            .iter()
            .flat_map(|it| [New, Formatting, Used].map(|content| (it, content)))
        {
            let step = |read_only| decide(found.clone(), content, Some(Xfs), read_only).ok();
            if step(false) == Some(Step::Format(Xfs)) {
                formatted.push((found.clone(), content));
            }
            assert_eq!(
                step(true),
                (*found == DeviceContent::FileSystem(Xfs)).then_some(Step::Mount(Xfs))
            );
        }
        assert_eq!(
            formatted,
            [
                (DeviceContent::Blank, New),
                (DeviceContent::Blank, Formatting),
                (DeviceContent::Unrecognised, Formatting)
            ]
        );
    }
}
