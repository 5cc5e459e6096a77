//! `davit attach` and `davit detach`, which run on a volume's client.

use std::path::{Path, PathBuf};
use std::time::Duration;

use davit_api::mirror::Clients;
use davit_api::{HostNqn, Name, Volume, VolumeChange};
use davit_attach::{
    ClientList, Credentials, Device, Error, FileSystem, Layout, Mode, OtherHost, Subfolder,
};
use davit_client::Method;
use serde_json::json;
use uuid::Uuid;

use super::volumes::SecretArgs;
use super::{CliError, Session, block_on};

/// The agent may be gone with the volume's node, and `detach` can do without it.
const AGENT_LIMIT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct AttachArgs {
    volume: Name,
    /// Who this host is [default: /etc/nvme/hostnqn]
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

impl Session {
    pub(super) fn attach(&self, args: AttachArgs) -> Result<(), CliError> {
        let volume = self.read_volume(&args.volume)?;
        let [host_secret, controller_secret] = args.secrets.read()?;
        let credentials = Credentials {
            host_nqn: args.host_nqn,
            host_secret,
            controller_secret,
        };
        let layout = Layout {
            owner: args.owner,
            group: args.group,
            mode: args.mode,
            folders: args.folders,
        };
        layout.check(&volume)?;
        let was_attached = davit_attach::is_attached(volume.uuid);
        let attach = || -> Result<Device, CliError> {
            let device = davit_attach::connect(&volume, &credentials)?;
            device.record(volume.uuid, &volume.name)?;
            if args.format.is_some() || args.mount.is_some() {
                self.format_and_mount(&volume, &device, args.format, args.mount.as_deref())?;
            }
            (args.mount.as_ref()).map_or(Ok(()), |folder| layout.apply(folder))?;
            Ok(device)
        };
        let device = attach().inspect_err(|_| {
            // A connection that is left would keep other hosts from mounting.
            if !was_attached {
                davit_attach::release(volume.uuid).ok();
            }
        })?;
        let device = device.path().to_string_lossy();
        let mount = args.mount.as_ref().map(|folder| folder.to_string_lossy());
        self.print(
            json!({"device": device, "mount": mount}),
            |_: serde_json::Value| device.to_string(),
        )
    }

    fn format_and_mount(
        &self,
        volume: &Volume,
        device: &Device,
        format: Option<FileSystem>,
        folder: Option<&Path>,
    ) -> Result<(), CliError> {
        let path = format!("/v1/volumes/{}", volume.uuid);
        let will_write =
            !volume.access_mode.is_read_only() && (folder.is_some() || !volume.formatted);
        if will_write && !device.is_mounted_for_writing()? {
            let agent = VolumeClients {
                session: self,
                path: format!("{path}/clients"),
            };
            davit_attach::await_sole_use(volume, &agent)?;
        }
        let file_system = device.ensure_file_system(volume, format)?;
        // Before the first write to it, so that no data is ever taken for a new volume.
        if !volume.formatted {
            let change = json!(VolumeChange {
                formatted: Some(true),
                ..VolumeChange::default()
            });
            self.call(Method::PATCH, &path, Some(&change))?;
        }
        Ok(folder.map_or(Ok(()), |folder| device.mount(volume, file_system, folder))?)
    }

    pub(super) fn detach(&self, volume: &Name) -> Result<(), CliError> {
        (self.to_detach(volume)?.into_iter()).try_for_each(davit_attach::detach)?;
        self.print(json!(null), |()| format!("Detached volume {volume}."))
    }

    /// The volume of this name, and earlier ones of which only mounts are left.
    fn to_detach(&self, name: &Name) -> Result<Vec<Uuid>, CliError> {
        // A name may look like a UUID.
        let as_uuid = name.as_str().parse().ok();
        if let Some(uuid) = as_uuid.filter(|it| davit_attach::is_attached(*it)) {
            return Ok(vec![uuid]);
        }
        let (connected, mut chosen): (Vec<_>, Vec<_>) = davit_attach::attached_as(name.as_str())
            .into_iter()
            .partition(|it| davit_attach::is_attached(*it));
        match self.look_up(name) {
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

    fn look_up(&self, name: &Name) -> Result<Uuid, CliError> {
        let path = format!("/v1/volumes/{name}");
        let call = self.client.call::<Volume>(Method::GET, &path, None);
        let answer = async {
            tokio::time::timeout(AGENT_LIMIT, call)
                .await
                .ok()
                .transpose()
        };
        let volume = block_on(answer)?.ok_or_else(|| Error::UnknownName(name.to_string()))?;
        Ok(volume.uuid)
    }

    fn read_volume(&self, name: &Name) -> Result<Volume, CliError> {
        let volume = self.call(Method::GET, &format!("/v1/volumes/{name}"), None)?;
        Ok(serde_json::from_value(volume)?)
    }
}

struct VolumeClients<'a> {
    session: &'a Session,
    path: String,
}

impl ClientList for VolumeClients<'_> {
    type Error = CliError;

    fn clients(&self) -> Result<Clients, CliError> {
        let clients = self.session.call(Method::GET, &self.path, None)?;
        Ok(serde_json::from_value(clients)?)
    }

    fn revoke_absent(&self, cause: OtherHost) -> Result<(), CliError> {
        let path = format!("{}/absent", self.path);
        let revoked = self.session.call(Method::DELETE, &path, None).map(drop);
        Ok(revoked.map_err(|error| Error::NotFenced(cause, error.to_string()))?)
    }
}
