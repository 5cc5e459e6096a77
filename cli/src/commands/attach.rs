//! `davit attach` and `davit detach`, which run on a volume's client.

use std::path::{Path, PathBuf};
use std::time::Duration;

use davit_api::{HostNqn, Name, Volume, VolumeChange};
use davit_attach::{Credentials, Device, Error, FileSystem, Layout, Mode, Subfolder};
use davit_client::routes;
use serde_json::json;
use uuid::Uuid;

use crate::error::CliError;
use crate::flags::SecretArgs;
use crate::session::{Session, block_on};

/// The agent may be gone with the volume's node, and `detach` can do without it.
const AGENT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct AttachArgs {
    volume: Name,
    /// The NQN of this host [default: /etc/nvme/hostnqn]
    #[arg(long, value_name = "NQN")]
    host_nqn: Option<HostNqn>,
    #[command(flatten)]
    secrets: SecretArgs,
    /// Make ext4 or xfs on it, if it is new and blank
    #[arg(long, value_name = "TYPE")]
    format: Option<FileSystem>,
    /// Mount it here, and grow its file system to its size
    #[arg(long, value_name = "DIR")]
    mount: Option<PathBuf>,
    /// The user who owns its top folder and those of --mkdir
    #[arg(long, requires = "mount")]
    owner: Option<String>,
    /// Their group
    #[arg(long, requires = "mount")]
    group: Option<String>,
    /// Their mode, in octal
    #[arg(long, requires = "mount")]
    mode: Option<Mode>,
    /// Make this folder in it; may be repeated
    #[arg(long = "mkdir", value_name = "PATH", requires = "mount")]
    folders: Vec<Subfolder>,
}

impl AttachArgs {
    pub fn run(self, session: &Session) -> Result<(), CliError> {
        let volume = session.send(routes::get_volume(&self.volume))?;
        let [host_secret, controller_secret] = self.secrets.read()?;
        let credentials = Credentials {
            host_nqn: self.host_nqn,
            host_secret,
            controller_secret,
        };
        let layout = Layout {
            owner: self.owner,
            group: self.group,
            mode: self.mode,
            folders: self.folders,
        };
        layout.check(&volume)?;
        let was_attached = davit_attach::is_attached(volume.uuid);
        let mount = self.mount.as_deref();
        let attach = || -> Result<Device, CliError> {
            let device = davit_attach::connect(&volume, &credentials)?;
            device.record(volume.uuid, &volume.name)?;
            if self.format.is_some() || mount.is_some() {
                format_and_mount(session, &volume, &device, self.format, mount)?;
            }
            mount.map_or(Ok(()), |folder| layout.apply(folder))?;
            Ok(device)
        };
        let device = attach().inspect_err(|_| {
            // A connection that is left would keep other hosts from mounting.
            if !was_attached {
                davit_attach::release(volume.uuid).ok();
            }
        })?;
        let device = device.path().to_string_lossy();
        let attached = json!({"device": device, "mount": mount.map(Path::to_string_lossy)});
        session.print(attached, |_| device.to_string())
    }
}

fn format_and_mount(
    session: &Session,
    volume: &Volume,
    device: &Device,
    format: Option<FileSystem>,
    folder: Option<&Path>,
) -> Result<(), CliError> {
    let will_write = !volume.access_mode.is_read_only() && (folder.is_some() || !volume.formatted);
    if will_write && !device.is_mounted_for_writing()? {
        let list_clients = || session.send(routes::list_clients(volume.uuid));
        let revoke_absent = |cause| {
            let call = routes::revoke_absent_clients(volume.uuid).ignore_response();
            let revoked = session.send(call).map(drop);
            revoked.map_err(|error| Error::NotFenced(cause, error.to_string()))
        };
        davit_attach::await_sole_use(volume, list_clients, revoke_absent)?;
    }
    let file_system = device.ensure_file_system(volume, format)?;
    // Recorded before the first write, so that a volume with data is never taken for a new one.
    if !volume.formatted {
        let change = VolumeChange {
            formatted: Some(true),
            ..VolumeChange::default()
        };
        session.send(routes::change_volume(volume.uuid, &change).ignore_response())?;
    }
    Ok(folder.map_or(Ok(()), |folder| device.mount(volume, file_system, folder))?)
}

pub fn detach(session: &Session, name: &Name) -> Result<(), CliError> {
    (volumes_to_detach(session, name)?.into_iter()).try_for_each(davit_attach::detach)?;
    session.print((), |()| format!("Detached volume {name}."))
}

/// The volume of this name, and earlier volumes of this name of which only mounts are left.
fn volumes_to_detach(session: &Session, name: &Name) -> Result<Vec<Uuid>, CliError> {
    // A name may look like a UUID.
    let as_uuid = name.as_str().parse().ok();
    if let Some(uuid) = as_uuid.filter(|it| davit_attach::is_attached(*it)) {
        return Ok(vec![uuid]);
    }
    let (connected, mut chosen): (Vec<_>, Vec<_>) = davit_attach::attached_as(name.as_str())
        .into_iter()
        .partition(|it| davit_attach::is_attached(*it));
    match look_up(session, name) {
        Ok(uuid) => chosen.push(uuid),
        Err(_) if connected.len() > 1 => {
            return Err(Error::AmbiguousName(name.to_string(), connected).into());
        }
        Err(error) if connected.is_empty() && chosen.is_empty() => {
            chosen.push(as_uuid.ok_or(error)?);
        }
        Err(_) => chosen.extend(connected),
    }
    Ok(chosen)
}

fn look_up(session: &Session, name: &Name) -> Result<Uuid, CliError> {
    let call = session.client.send(routes::get_volume(name));
    match block_on(async { tokio::time::timeout(AGENT_TIMEOUT, call).await })? {
        Ok(volume) => Ok(volume?.uuid),
        Err(_elapsed) => Err(Error::UnknownName(name.to_string()).into()),
    }
}
