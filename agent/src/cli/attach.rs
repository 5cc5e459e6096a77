//! `davit attach` and `davit detach`, which run on a volume's client.

use std::io::Write;
use std::path::PathBuf;

use davit_api::client::Method;
use davit_api::services::AccessMode;
use davit_api::{HostNqn, Name, Volume, VolumeChange};
use davit_attach::{Credentials, FileSystem, Layout, Mode, Subfolder};
use serde_json::json;

use super::volumes::SecretArgs;
use super::{CliError, Session};

const SHARED_WARNING: &str = "several hosts may write this volume, and a second mount would ruin \
    its file system; the access mode oneWriter prevents that";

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
        let device = davit_attach::connect(&volume, &credentials)?;
        if args.format.is_some() || args.mount.is_some() {
            let file_system = device.ensure_file_system(&volume, args.format)?;
            // Before the first write to it, so that no data is ever taken for a new volume.
            if !volume.formatted {
                let change = json!(VolumeChange {
                    formatted: Some(true),
                    ..VolumeChange::default()
                });
                self.call(
                    Method::PATCH,
                    &format!("/v1/volumes/{}", volume.uuid),
                    Some(&change),
                )?;
            }
            if let Some(folder) = &args.mount {
                if volume.access_mode == AccessMode::ManyWriters && volume.allowed_hosts.len() > 1 {
                    let _unheard = writeln!(std::io::stderr(), "davit: {SHARED_WARNING}");
                }
                device.mount(&volume, file_system, folder)?;
                layout.apply(folder)?;
            }
        }
        let device = device.path().to_string_lossy();
        let mount = args.mount.as_ref().map(|folder| folder.to_string_lossy());
        self.print(
            json!({"device": device, "mount": mount}),
            |_: serde_json::Value| device.to_string(),
        )
    }

    pub(super) fn detach(&self, volume: &Name) -> Result<(), CliError> {
        let uuid = match volume.as_str().parse() {
            Ok(uuid) if davit_attach::is_attached(uuid) => uuid,
            // A name may look like a UUID.
            Ok(uuid) => self.read_volume(volume).map_or(uuid, |named| named.uuid),
            Err(_) => self.read_volume(volume)?.uuid,
        };
        davit_attach::detach(uuid)?;
        self.print(json!(null), |()| format!("Detached volume {volume}."))
    }

    fn read_volume(&self, name: &Name) -> Result<Volume, CliError> {
        let volume = self.call(Method::GET, &format!("/v1/volumes/{name}"), None)?;
        Ok(serde_json::from_value(volume)?)
    }
}
