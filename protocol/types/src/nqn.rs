//! The name by which an NVMe host introduces itself.

use std::str::FromStr;

use serde::Serialize;
use serde_with::DeserializeFromStr;
use utoipa::ToSchema;

const MAX_LENGTH: usize = 223;
const UUID_PREFIX: &str = "nqn.2014-08.org.nvmexpress:uuid:";

/// A host NQN. Linux checks only its length, so any text may follow `nqn.`. Hosts are matched byte for byte, so letter case is kept.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, DeserializeFromStr, ToSchema)]
pub struct HostNqn(String);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is not a host NQN; copy the client's /etc/nvme/hostnqn, which reads {UUID_PREFIX}UUID \
     or like nqn.2026-01.com.example:host1 and has at most {MAX_LENGTH} bytes"
)]
pub struct InvalidNqn(String);

impl HostNqn {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for HostNqn {
    type Err = InvalidNqn;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_owned();
        let has_name = text.starts_with("nqn.") && text != "nqn.";
        if !has_name || text.len() > MAX_LENGTH || text.contains(char::is_control) {
            return Err(InvalidNqn(text));
        }
        Ok(Self(text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_linux_sends_passes_without_its_line_ending() {
        let by_uuid = format!("{UUID_PREFIX}{}", uuid::Uuid::max());
        for text in [
            &by_uuid,
            &by_uuid.replace("f-", "f"),
            "nqn.2026-01.com.my-site:Höst:1",
            "nqn.2026-01.com.example.host1",
            "nqn.2026-1.com.1st_example:",
            &format!("nqn.{}", "a".repeat(MAX_LENGTH - 4)),
        ] {
            assert_eq!(
                format!("{text}\r\n").parse::<HostNqn>().unwrap().as_str(),
                text
            );
        }
    }

    #[test]
    fn malformed_names_are_refused() {
        for text in [
            "host1",
            "nqn.",
            "nqn.2026-01.com.example:a\0b",
            &format!("nqn.{}", "a".repeat(MAX_LENGTH - 3)),
        ] {
            assert!(text.parse::<HostNqn>().is_err(), "{text:?}");
        }
    }
}
