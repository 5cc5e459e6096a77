//! The address of a PCI function.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

/// A PCI address such as `0000:81:00.0`. The domain may be left out, as `lspci` does.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr,
)]
pub struct PciAddress {
    // Wider than 16 bits behind Intel VMD.
    domain: u32,
    bus: u8,
    device: u8,
    function: u8,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a PCI address; write it like 0000:81:00.0")]
pub struct InvalidPciAddress(String);

/// How PCIe drives address the memory of a sidecar.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DmaAddressing {
    Virtual,
    Physical,
}

impl PciAddress {
    fn parse(text: &str) -> Option<Self> {
        let hex = |digits: &str| {
            let unsigned = digits.bytes().all(|byte| byte.is_ascii_hexdigit());
            u32::from_str_radix(digits, 16).ok().filter(|_| unsigned)
        };
        let below = |digits, limit| u8::try_from(hex(digits).filter(|n| *n < limit)?).ok();
        let (rest, function) = text.rsplit_once('.')?;
        let (rest, device) = rest.rsplit_once(':')?;
        let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
        Some(Self {
            domain: hex(domain)?,
            bus: below(bus, 256)?,
            device: below(device, 32)?,
            function: below(function, 8)?,
        })
    }
}

impl FromStr for PciAddress {
    type Err = InvalidPciAddress;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse(text.trim()).ok_or_else(|| InvalidPciAddress(text.to_owned()))
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            domain,
            bus,
            device,
            function,
        } = self;
        write!(f, "{domain:04x}:{bus:02x}:{device:02x}.{function:x}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_address_agree() {
        for text in ["0000:8a:00.1", "8a:00.1", " 0000:8A:00.1\n"] {
            assert_eq!(
                text.parse::<PciAddress>().unwrap().to_string(),
                "0000:8a:00.1"
            );
        }
    }

    #[test]
    fn malformed_addresses_are_refused() {
        for text in [
            "",
            "nvme0",
            "81:00",
            "100:00.0",
            "81:20.0",
            "81:00.8",
            "+1:00.0",
            "0:0:0:0.0",
        ] {
            assert!(text.parse::<PciAddress>().is_err(), "{text}");
        }
    }
}
