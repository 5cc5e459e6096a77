//! The kernel's controllers for Davit's volumes, as sysfs shows them.

use std::fs::{self, Permissions};
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use uuid::Uuid;

use crate::{Credentials, Result, at, attribute, entries};

pub const CONTROLLERS: &str = "/sys/class/nvme";

/// The kernel's NVMe controller for one path from this host to a volume.
pub struct NvmeController {
    pub volume: Uuid,
    pub address: SocketAddr,
    /// It is connected now.
    pub is_live: bool,
    folder: PathBuf,
}

impl NvmeController {
    pub fn all() -> impl Iterator<Item = Self> {
        entries(CONTROLLERS).filter_map(Self::read)
    }

    pub fn to(volume: Uuid) -> impl Iterator<Item = Self> {
        Self::all().filter(move |ctrl| ctrl.volume == volume)
    }

    /// A volume's NQN ends with its UUID.
    pub(crate) fn read(folder: PathBuf) -> Option<Self> {
        let nqn = attribute(&folder, "subsysnqn")?;
        Some(Self {
            volume: nqn.rsplit_once(".davit:")?.1.parse().ok()?,
            address: parse_address(&attribute(&folder, "address")?)?,
            is_live: attribute(&folder, "state")? == "live",
            folder,
        })
    }

    /// The NQN by which the volume knows this host.
    pub(crate) fn host(&self) -> String {
        attribute(&self.folder, "hostnqn").unwrap_or_default()
    }

    /// Those with which it reconnects.
    pub fn credentials(&self) -> Credentials {
        let text = |name| attribute(&self.folder, name).unwrap_or_default();
        Credentials {
            host_nqn: text("hostnqn").parse().ok(),
            host_secret: text("dhchap_secret").parse().ok(),
            controller_secret: text("dhchap_ctrl_secret").parse().ok(),
        }
    }

    /// The kernel shows them to every user.
    pub(crate) fn hide_secrets(&self) -> Result<()> {
        let files = ["dhchap_secret", "dhchap_ctrl_secret"].map(|it| self.folder.join(it));
        (files.iter().filter(|it| it.exists())).try_for_each(|file| {
            fs::set_permissions(file, Permissions::from_mode(0o600)).map_err(at(file))
        })
    }

    /// The kernel authenticates the controller anew.
    pub(crate) fn set_secrets(&self, wanted: &Credentials) -> Result<()> {
        self.hide_secrets()?;
        wanted.secrets().into_iter().try_for_each(|(name, secret)| {
            let file = self.folder.join(name);
            match attribute(&self.folder, name).as_deref() == Some(secret) {
                true => Ok(()),
                false => fs::write(&file, secret).map_err(at(&file)),
            }
        })
    }

    /// The kernel has found the volume behind it.
    pub(crate) fn has_namespace(&self) -> bool {
        self.namespace().is_some()
    }

    /// It leads to a node that does not serve the volume now.
    pub(crate) fn is_standby(&self) -> bool {
        let state = self.namespace().and_then(|it| attribute(&it, "ana_state"));
        state.is_some_and(|it| !it.ends_with("optimized"))
    }

    fn namespace(&self) -> Option<PathBuf> {
        entries(&self.folder).find(|entry| entry.join("nsid").exists())
    }

    /// If it was the volume's last, all I/O that waits fails.
    pub(crate) fn disconnect(&self) -> Result<()> {
        let switch = self.folder.join("delete_controller");
        match fs::write(&switch, "1") {
            // The kernel or another thread was first.
            Err(_) if !switch.exists() => Ok(()),
            written => written.map_err(at(&switch)),
        }
    }
}

fn parse_address(text: &str) -> Option<SocketAddr> {
    let value = |key| text.split(',').find_map(|part| part.strip_prefix(key));
    let (ip, port) = (value("traddr=")?, value("trsvcid=")?);
    Some(SocketAddr::new(ip.parse().ok()?, port.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_address_is_the_targets() {
        let text = "host_traddr=::2,traddr=::1,trsvcid=4420,src_addr=::2";
        assert_eq!(parse_address(text), "[::1]:4420".parse().ok());
        assert_eq!(parse_address("0000:01:00.0"), None);
    }
}
