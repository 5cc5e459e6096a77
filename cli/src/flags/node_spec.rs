//! A node spec from a file, from flags, or from both.

use std::fs;
use std::io::{self, Read};
use std::net::IpAddr;
use std::path::{Path, PathBuf, absolute};

use clap::builder::BoolishValueParser;
use davit_api::{CpuSet, DeviceFile, NodeSpec, PciAddress, Problem};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::error::CliError;
use crate::yaml;

// In both groups, a flag's field is serialized under the name that it has in a node spec.
#[derive(clap::Args, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DriveArgs {
    /// Use this file as a drive, and create it if it is new; may be repeated
    #[arg(long = "file", value_name = "PATH[:SIZE]", value_parser = device_file)]
    device_files: Vec<DeviceFile>,
    /// Use this block device as a drive; may be repeated
    #[arg(long = "device", value_name = "PATH", value_parser = |text: &str| absolute(text))]
    block_devices: Vec<PathBuf>,
    /// Use the NVMe drive at this PCI address; may be repeated
    #[arg(long = "pcie", value_name = "ADDRESS")]
    pcie_allow_list: Vec<PciAddress>,
    /// Use the NVMe drive with this serial; may be repeated
    #[arg(long = "serial", value_name = "SERIAL")]
    serials: Vec<String>,
    /// Allow destroying the data on the chosen drive with this serial; may be repeated
    #[arg(long = "erase", value_name = "SERIAL")]
    erase_serials: Vec<String>,
    /// Allow destroying the data on the chosen file or block device at this path; may be repeated
    #[arg(long = "erase-device", value_name = "PATH", value_parser = |text: &str| absolute(text))]
    erase_devices: Vec<PathBuf>,
}

/// Each flag replaces its field of the file.
#[derive(clap::Args, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SpecArgs {
    /// A node spec in YAML or JSON; - reads standard input
    #[arg(short = 'f', long, value_name = "FILE")]
    #[serde(skip)]
    spec: Option<PathBuf>,
    #[command(flatten)]
    #[serde(flatten)]
    drives: DriveArgs,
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
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    always_poll: Option<bool>,
}

impl SpecArgs {
    /// Has only the fields that were given, since the agent treats the others differently.
    pub fn read(&self) -> Result<Value, CliError> {
        let mut spec = match &self.spec {
            Some(path) => read_file(path)?,
            None => Map::new(),
        };
        spec.extend(given_fields(self)?);
        Ok(spec.into())
    }
}

pub fn given_fields(flags: &impl Serialize) -> Result<Map<String, Value>, CliError> {
    let mut fields = Map::deserialize(serde_json::to_value(flags)?)?;
    fields.retain(|_, value| !value.is_null() && *value != json!([]));
    Ok(fields)
}

fn read_file(path: &Path) -> Result<Map<String, Value>, CliError> {
    let (name, bytes) = if path == "-" {
        let mut bytes = Vec::new();
        let read = io::stdin().read_to_end(&mut bytes);
        (Path::new("standard input"), read.map(|_| bytes))
    } else {
        (path, fs::read(path))
    };
    let bytes = bytes.map_err(|cause| CliError::Read(name.to_owned(), cause.to_string()))?;
    let named = |it: Problem| it.code.because(format!("{}: {it}", name.display()));
    Ok(parse(&bytes).map_err(named)?)
}

/// The file is checked here, where a mistake still has its line.
fn parse(bytes: &[u8]) -> Result<Map<String, Value>, Problem> {
    let typed = json!(yaml::read::<NodeSpec>(bytes)?);
    let mut fields = as_typed(yaml::read(bytes)?, &typed);
    // A list or a section whose lines are all commented out says nothing.
    let can_be_null = |field: &String| NodeSpec::deserialize(json!({field: null})).is_ok();
    fields.retain(|field, value| !value.is_null() || can_be_null(field));
    Ok(fields)
}

/// Only its type tells that `serials: [0012]` is text.
fn as_typed(mut written: Map<String, Value>, typed: &Value) -> Map<String, Value> {
    for (field, value) in &mut written {
        *value = match (value.take(), typed.get(field)) {
            (Value::Object(inner), Some(typed)) => as_typed(inner, typed).into(),
            (value @ Value::Null, _) | (value, None) => value,
            (_, Some(typed)) => typed.clone(),
        };
    }
    written
}

/// A path may hold colons, so only what follows the last one of the file's name is a size.
fn device_file(text: &str) -> Result<DeviceFile, Box<dyn std::error::Error + Send + Sync>> {
    let split = text.rsplit_once(':');
    let (path, size) = match split.filter(|(_, size)| !size.contains('/')) {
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
            assert_eq!(
                Value::from(parse(text.as_bytes()).unwrap()),
                wanted,
                "{text}"
            );
        }
    }

    #[test]
    fn only_what_was_written_is_passed_on() {
        let text = "serials: [0012]\nsupervision: {restartLimit: '3'}\ndataAddress:\nwwids:\n";
        let fields =
            json!({"serials": ["0012"], "supervision": {"restartLimit": 3}, "dataAddress": null});
        assert_eq!(Value::from(parse(text.as_bytes()).unwrap()), fields);
    }

    #[test]
    fn each_flag_gives_its_field_of_the_spec() {
        use clap::{Args, FromArgMatches};
        let read = |line: &str| {
            let matches = SpecArgs::augment_args(clap::Command::new("davit"));
            let matches = matches.get_matches_from(line.split_whitespace());
            let flags = SpecArgs::from_arg_matches(&matches).unwrap();
            flags.read().unwrap()
        };
        assert_eq!(read("davit"), json!({}));
        let all = "davit --file /a --device /b --pcie 0000:81:00.0 --serial S --erase E \
            --erase-device /c --driver kernel --vcpu-count 2 --cpus 2-3 --hugepages off \
            --max-subsystem-count 9 --data-address 127.0.0.2 --nvmf-port 4421 \
            --termination-policy Retain --always-poll";
        let fields = json!({
            "deviceFiles": [{"path": "/a"}], "blockDevices": ["/b"],
            "pcieAllowList": ["0000:81:00.0"], "serials": ["S"], "eraseSerials": ["E"],
            "eraseDevices": ["/c"], "driver": "kernel", "vcpuCount": 2, "cpus": "2-3",
            "hugepages": "off", "maxSubsystemCount": 9, "dataAddress": "127.0.0.2",
            "nvmfPort": 4421, "terminationPolicy": "Retain", "alwaysPoll": true,
        });
        assert_eq!(read(all), fields);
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
