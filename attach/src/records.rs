//! Which volume each device was attached for. The kernel forgets that when it gives a connection up,
//! and the agent when the volume is deleted, but the mounts stay.

use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Device, Result, at, entries};

/// It has a file for each device number, and lasts as long as the mounts can: until the next boot.
const FOLDER: &str = "/run/davit-attach";
const VERSION: u32 = 1;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Record {
    version: u32,
    uuid: Uuid,
    name: String,
}

impl Device {
    pub fn record(&self, uuid: Uuid, name: &str) -> Result<()> {
        let record = Record {
            version: VERSION,
            uuid,
            name: name.to_owned(),
        };
        let file = Path::new(FOLDER).join(&self.number);
        fs::create_dir_all(FOLDER)
            .and_then(|()| fs::write(&file, serde_json::to_vec(&record)?))
            .map_err(at(&file))
    }
}

/// The volumes that were attached under this name, and have not been detached.
pub fn attached_as(name: &str) -> Vec<Uuid> {
    let named = all().filter(|(_, record)| record.name == name);
    let mut volumes = Vec::from_iter(named.map(|(_, record)| record.uuid));
    volumes.sort();
    volumes.dedup();
    volumes
}

/// The `major:minor` of each device that the volume has had. Another may have it by now.
pub fn device_numbers(volume: Uuid) -> Vec<String> {
    let own = all().filter(|(_, record)| record.uuid == volume);
    own.map(|(number, _)| number).collect()
}

pub fn forget(volume: Uuid) -> Result<()> {
    device_numbers(volume).into_iter().try_for_each(|number| {
        let file = Path::new(FOLDER).join(number);
        match fs::remove_file(&file) {
            Err(_) if !file.exists() => Ok(()),
            removed => removed.map_err(at(&file)),
        }
    })
}

fn all() -> impl Iterator<Item = (String, Record)> {
    entries(FOLDER).filter_map(|file| {
        let record = parse(&fs::read(&file).ok()?)?;
        Some((file.file_name()?.to_str()?.to_owned(), record))
    })
}

fn parse(bytes: &[u8]) -> Option<Record> {
    (serde_json::from_slice::<Record>(bytes).ok()).filter(|record| record.version == VERSION)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read_and_a_newer_or_torn_record_is_not() {
        let stored = r#"{"version":1,"uuid":"00000000-0000-0000-0000-000000000007","name":"v1"}"#;
        let record = parse(stored.as_bytes()).unwrap();
        assert_eq!((record.uuid.as_u128(), &*record.name), (7, "v1"));
        assert_eq!(serde_json::to_string(&record).unwrap(), stored);
        assert_eq!(parse(stored.replace(":1,", ":2,").as_bytes()), None);
        assert_eq!(parse(&stored.as_bytes()[..20]), None);
    }
}
