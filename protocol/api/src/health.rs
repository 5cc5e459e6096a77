//! A drive's health, from the NVMe SMART / Health Information log page.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub const SMART_LOG_SIZE: usize = 512;
const BYTES_PER_DATA_UNIT: u64 = 512_000;

/// Counters stop at the largest 64-bit number.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct DriveHealth {
    pub warnings: Vec<HealthWarning>,
    pub temperature_celsius: Option<i32>,
    pub available_spare_percent: u8,
    pub available_spare_threshold_percent: u8,
    /// Of the drive's rated endurance. It may pass 100.
    pub percentage_used: u8,
    pub bytes_read: u64,
    pub bytes_written: u64,
    pub power_cycles: u64,
    pub power_on_hours: u64,
    pub unsafe_shutdowns: u64,
    pub media_errors: u64,
    pub error_log_entries: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum HealthWarning {
    SpareLow,
    Temperature,
    ReliabilityDegraded,
    ReadOnly,
    VolatileBackupFailed,
    PersistentMemoryReadOnly,
    Other,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a SMART log has {SMART_LOG_SIZE} bytes, not {0}")]
pub struct InvalidSmartLog(usize);

impl DriveHealth {
    pub fn parse(log: &[u8]) -> Result<Self, InvalidSmartLog> {
        use HealthWarning::*;
        let log: &[u8; SMART_LOG_SIZE] = log.try_into().map_err(|_| InvalidSmartLog(log.len()))?;
        let counter = |offset: usize| {
            let wide = u128::from_le_bytes(std::array::from_fn(|index| log[offset + index]));
            u64::try_from(wide).unwrap_or(u64::MAX)
        };
        let bits = [
            (0x01, SpareLow),
            (0x02, Temperature),
            (0x04, ReliabilityDegraded),
            (0x08, ReadOnly),
            (0x10, VolatileBackupFailed),
            (0x20, PersistentMemoryReadOnly),
            (0xc0, Other),
        ];
        let kelvin = u16::from_le_bytes([log[1], log[2]]);
        Ok(Self {
            warnings: bits
                .into_iter()
                .filter(|(mask, _)| log[0] & mask != 0)
                .map(|(_, warning)| warning)
                .collect(),
            temperature_celsius: (kelvin != 0).then(|| i32::from(kelvin) - 273),
            available_spare_percent: log[3],
            available_spare_threshold_percent: log[4],
            percentage_used: log[5],
            bytes_read: counter(32).saturating_mul(BYTES_PER_DATA_UNIT),
            bytes_written: counter(48).saturating_mul(BYTES_PER_DATA_UNIT),
            power_cycles: counter(112),
            power_on_hours: counter(128),
            unsafe_shutdowns: counter(144),
            media_errors: counter(160),
            error_log_entries: counter(176),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_read_from_their_offsets() {
        let mut log = [0; SMART_LOG_SIZE];
        log[..6].copy_from_slice(&[0x09, 0x43, 0x01, 90, 10, 7]);
        (log[48], log[128], log[175]) = (2, 5, 1);
        let health = DriveHealth::parse(&log).unwrap();
        assert_eq!(
            health.warnings,
            [HealthWarning::SpareLow, HealthWarning::ReadOnly]
        );
        assert_eq!(health.temperature_celsius, Some(50));
        assert_eq!(
            (
                health.bytes_written,
                health.power_on_hours,
                health.media_errors
            ),
            (1_024_000, 5, u64::MAX)
        );
        assert_eq!(DriveHealth::parse(&log[1..]), Err(InvalidSmartLog(511)));
    }
}
