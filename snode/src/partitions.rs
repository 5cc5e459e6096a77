//! The journal and data partitions that simplyblock wants on a drive.

use davit_host::drive::Partition;
use davit_host::drive::nbd::Exported;
use serde::Deserialize;
use tokio::task::block_in_place;
use utoipa::ToSchema;
use uuid::Uuid;

use crate::Snode;
use crate::error::{Result, SnodeError};

/// SPDK makes a bdev of each partition of this type.
const SPDK_PARTITION: Uuid = Uuid::from_u128(0x6527994e_2c5a_4eec_9613_8f5944074e8b);
const MIB: u64 = 1 << 20;

#[derive(Deserialize, ToSchema)]
#[serde(default)]
pub struct Partitioning {
    #[schema(value_type = String, default = "/dev/nbd0")]
    nbd_device: NbdIndex,
    jm_percent: u8,
    num_partitions: u8,
    /// With 0, the data partitions share what the journal leaves.
    partition_percent: u8,
}

/// All that is kept of a path like `/dev/nbd1`.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct NbdIndex(u16);

impl TryFrom<String> for NbdIndex {
    type Error = &'static str;

    fn try_from(path: String) -> Result<Self, Self::Error> {
        let index = path.strip_prefix("/dev/nbd").and_then(|n| n.parse().ok());
        index.map(Self).ok_or("give a device like /dev/nbd1")
    }
}

impl Default for Partitioning {
    fn default() -> Self {
        Self {
            nbd_device: NbdIndex(0),
            jm_percent: 3,
            num_partitions: 1,
            partition_percent: 0,
        }
    }
}

impl Partitioning {
    /// `None` if a partition would be empty or pass the end.
    fn lay_out(&self, size: u64) -> Option<Vec<Partition>> {
        let (journal, count) = (u64::from(self.jm_percent), u64::from(self.num_partitions));
        let width = match self.partition_percent {
            0 => 100u64.checked_sub(journal)? / count.max(1),
            percent => percent.into(),
        };
        // The tables take the first and the last MiB.
        let last = (size / MIB).saturating_sub(1);
        let bound = |percent: u64| (size / MIB * percent / 100).min(last).max(1) * MIB;
        let partition = |number| {
            let end = journal + number * width;
            let (name, start) = match number {
                0 => ("journal".to_owned(), 0),
                _ => (format!("part{number}"), end - width),
            };
            let bytes = bound(start)..bound(end);
            (end <= 100 && !bytes.is_empty()).then_some(Partition {
                name,
                type_guid: SPDK_PARTITION,
                bytes,
            })
        };
        (0..=count).map(partition).collect()
    }
}

impl Snode {
    /// Takes no lock, since the control plane partitions all its drives at once.
    pub(crate) fn partition(&self, request: &Partitioning) -> Result<()> {
        let index = request.nbd_device.0;
        let failed = |error| SnodeError::Nbd(index, error);
        block_in_place(|| {
            let running = self.running();
            let drive =
                running.and_then(|(_, process)| Exported::check(index, process.id()).transpose());
            let drive = drive.ok_or(SnodeError::NbdNotServed(index))?;
            let drive = drive.map_err(failed)?;
            let partitions = request.lay_out(drive.size());
            let partitions = partitions.ok_or(SnodeError::InvalidPartitions)?;
            drive.partition(&partitions).map_err(failed)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sectors(request: &str) -> Option<Vec<(u64, u64)>> {
        let request: Partitioning = serde_json::from_str(request).unwrap();
        let partitions = request.lay_out(100 << 30)?.into_iter();
        let span = |one: Partition| (one.bytes.start / 512, one.bytes.end / 512 - 1);
        Some(partitions.map(span).collect())
    }

    #[test]
    fn the_default_is_a_journal_of_three_percent_and_the_rest() {
        let expected = vec![(2048, 6_291_455), (6_291_456, 209_713_151)];
        assert_eq!(sectors("{}"), Some(expected));
    }

    #[test]
    fn shares_that_do_not_fit_are_refused() {
        for request in [
            r#"{"jm_percent": 0}"#,
            r#"{"jm_percent": 200}"#,
            r#"{"num_partitions": 200}"#,
            r#"{"num_partitions": 2, "partition_percent": 50}"#,
        ] {
            assert_eq!(sectors(request), None, "{request}");
        }
    }
}
