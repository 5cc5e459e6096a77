//! What this host's kernel can do as an NVMe/TCP client.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;

use crate::{Error, at, tool};

pub const FABRICS: &str = "/dev/nvme-fabrics";
const SYMBOLS: &str = "/proc/kallsyms";

pub fn open_fabrics() -> Result<File, Error> {
    if !Path::new(FABRICS).exists() {
        tool::run(Command::new("modprobe").arg("nvme-tcp"))?;
    }
    let fabrics = File::options().read(true).write(true).open(FABRICS);
    fabrics.map_err(at(FABRICS.as_ref()))
}

/// Whether it has DH-HMAC-CHAP.
pub fn can_authenticate() -> Result<bool, Error> {
    static KNOWN: OnceLock<bool> = OnceLock::new();
    if let Some(known) = KNOWN.get() {
        return Ok(*known);
    }
    let mut options = String::new();
    match open_fabrics()?.read_to_string(&mut options) {
        // It is too old to list its options.
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {}
        read => drop(read.map_err(at(FABRICS.as_ref()))?),
    }
    let symbols = fs::read_to_string(SYMBOLS).unwrap_or_default();
    Ok(*KNOWN.get_or_init(|| has_dhchap(&options, &symbols)))
}

/// Some kernels list the option even if they were built without it, so their symbols count too.
fn has_dhchap(options: &str, symbols: &str) -> bool {
    options.contains(",dhchap_secret=")
        && (symbols.contains(" nvme_auth_init_ctrl") || !symbols.contains(" nvme_init_ctrl"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_option_counts_unless_the_symbols_contradict_it() {
        let (old, new) = ("instance=-1,tos=%d\n", "instance=-1,dhchap_secret=%s\n");
        let without = "0 T nvme_init_ctrl\t[nvme_core]\n0 T nvme_auth_get_seqnum\t[nvme_auth]\n";
        let with = format!("{without}0 T nvme_auth_init_ctrl\t[nvme_core]\n");
        assert!(has_dhchap(new, &with) && has_dhchap(new, ""));
        assert!(!has_dhchap(new, without) && !has_dhchap(old, "") && !has_dhchap("", &with));
    }
}
