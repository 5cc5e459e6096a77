//! A node spec from a file, from flags, or from both. The agent judges it.

use std::fs::File;
use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf, absolute};

use davit_api::{CpuSet, DeviceFile, PciAddress};
use serde_json::{Map, Value, json};

use super::CliError;

/// Each flag replaces its field of the file.
#[derive(clap::Args)]
pub struct SpecArgs {
    /// A node spec in YAML or JSON; - reads standard input
    #[arg(short = 'f', long, value_name = "FILE")]
    spec: Option<PathBuf>,
    /// Use this file as a drive, and create it if it is new; may be repeated
    #[arg(long = "file", value_name = "PATH[:SIZE]", value_parser = device_file)]
    files: Vec<DeviceFile>,
    /// Use this block device as a drive; may be repeated
    #[arg(long = "device", value_name = "PATH", value_parser = |text: &str| absolute(text))]
    devices: Vec<PathBuf>,
    /// Use the NVMe drive at this PCI address; may be repeated
    #[arg(long = "pcie", value_name = "ADDRESS")]
    addresses: Vec<PciAddress>,
    /// Use the NVMe drive with this serial; may be repeated
    #[arg(long = "serial", value_name = "SERIAL")]
    serials: Vec<String>,
    /// Allow destroying the data on the chosen drive with this serial; may be repeated
    #[arg(long = "erase", value_name = "SERIAL")]
    erase_serials: Vec<String>,
    /// vfio-pci, uio_pci_generic or kernel [default: the best that the host allows]
    #[arg(long)]
    driver: Option<String>,
    /// How many cores to use [default: 1]
    #[arg(long, value_name = "N")]
    vcpu_count: Option<u16>,
    /// Exactly these cores, like 2-3,8
    #[arg(long, value_name = "LIST")]
    cpus: Option<CpuSet>,
    /// auto, off, 2Mi or 1Gi [default: auto]
    #[arg(long, value_name = "MODE")]
    hugepages: Option<String>,
    /// How many volumes the node may hold [default: 75]
    #[arg(long, value_name = "N")]
    max_subsystem_count: Option<u32>,
    /// The address that clients connect to [default: 127.0.0.1]
    #[arg(long, value_name = "IP")]
    data_address: Option<IpAddr>,
    /// The port that clients connect to [default: the first free from 4420]
    #[arg(long, value_name = "PORT")]
    nvmf_port: Option<u16>,
    /// What deleting the node does: DoNotTerminate, Retain or WipeOut [default: Retain]
    #[arg(long, value_name = "POLICY")]
    termination_policy: Option<String>,
    /// Keep the cores spinning when idle
    #[arg(long)]
    always_poll: bool,
}

impl SpecArgs {
    pub(super) fn read(&self) -> Result<Value, CliError> {
        let mut spec = match &self.spec {
            Some(path) => {
                read_file(path).map_err(|cause| CliError::Spec(path.clone(), cause.to_string()))?
            }
            None => Map::new(),
        };
        let flags = [
            ("deviceFiles", serde_json::to_value(&self.files)?),
            ("blockDevices", serde_json::to_value(&self.devices)?),
            ("pcieAllowList", json!(self.addresses)),
            ("serials", json!(self.serials)),
            ("eraseSerials", json!(self.erase_serials)),
            ("driver", json!(self.driver)),
            ("vcpuCount", json!(self.vcpu_count)),
            ("cpus", json!(self.cpus)),
            ("hugepages", json!(self.hugepages)),
            ("maxSubsystemCount", json!(self.max_subsystem_count)),
            ("dataAddress", json!(self.data_address)),
            ("nvmfPort", json!(self.nvmf_port)),
            ("terminationPolicy", json!(self.termination_policy)),
            ("alwaysPoll", json!(self.always_poll.then_some(true))),
        ];
        let given = flags
            .into_iter()
            .filter(|(_, value)| !value.is_null() && *value != json!([]));
        spec.extend(given.map(|(field, value)| (field.to_owned(), value)));
        Ok(spec.into())
    }
}

fn read_file(path: &Path) -> io::Result<Map<String, Value>> {
    let text = if path == "-" {
        io::read_to_string(io::stdin())
    } else {
        io::read_to_string(File::open(path)?)
    }?;
    parse(&text).map_err(io::Error::other)
}

/// JSON is YAML too.
fn parse(text: &str) -> Result<Map<String, Value>, serde_saphyr::Error> {
    // Otherwise `hugepages: off` would be a boolean.
    let options = serde_saphyr::options! { strict_booleans: true };
    serde_saphyr::from_str_with_options(text.trim_start_matches('\u{feff}'), options)
}

/// A path may hold colons, so only what follows the last one of the file's name is a size.
fn device_file(text: &str) -> Result<DeviceFile, Box<dyn std::error::Error + Send + Sync>> {
    let (path, size) = match text
        .rsplit_once(':')
        .filter(|(_, size)| !size.contains('/'))
    {
        Some((path, size)) => (path, Some(size.parse()?)),
        None => (text, None),
    };
    Ok(DeviceFile {
        path: absolute(path)?,
        size,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn yaml_and_json_agree_however_they_were_saved() {
        let wanted = json!({"hugepages": "off", "cpus": "0", "vcpuCount": 1});
        for text in [
            "\u{feff}hugepages: off\r\ncpus: \"0\"\r\nvcpuCount: 1\r\n",
            &format!("{wanted:#}").replace("  ", "\t"),
        ] {
            assert_eq!(Value::from(parse(text).unwrap()), wanted, "{text}");
        }
    }

    #[test]
    fn a_colon_in_a_folder_is_not_a_size() {
        assert_eq!(
            json!(device_file("/a:b/c").unwrap()),
            json!({"path": "/a:b/c"})
        );
        assert_eq!(
            json!(device_file("/a:b:1Ki").unwrap()),
            json!({"path": "/a:b", "size": 1024})
        );
    }
}
