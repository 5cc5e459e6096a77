//! The name by which an NVMe host introduces itself.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::fmt::Hyphenated;

const MAX_LENGTH: usize = 223;
const MAX_LABEL_LENGTH: usize = 63;
const UUID_PREFIX: &str = "nqn.2014-08.org.nvmexpress:uuid:";

/// A host NQN that SPDK accepts. Hosts are matched byte for byte, so letter case is kept.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "String")]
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

fn is_valid(text: &str) -> bool {
    if text.len() > MAX_LENGTH || text.contains(char::is_control) {
        return false;
    }
    if let Some(uuid) = text.strip_prefix(UUID_PREFIX) {
        return uuid.parse::<Hyphenated>().is_ok();
    }
    let parts = || {
        let (authority, user) = text.strip_prefix("nqn.")?.split_once(':')?;
        let (date, domain) = authority.split_once('.')?;
        Some((date.split_once('-')?, domain, user))
    };
    let digits =
        |text: &str, count| text.len() == count && text.bytes().all(|b| b.is_ascii_digit());
    parts().is_some_and(|((year, month), domain, user)| {
        digits(year, 4) && digits(month, 2) && domain.split('.').all(is_label) && !user.is_empty()
    })
}

fn is_label(label: &str) -> bool {
    label.len() <= MAX_LABEL_LENGTH
        && label.starts_with(|c: char| c.is_ascii_alphabetic())
        && !label.ends_with('-')
        && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
}

impl FromStr for HostNqn {
    type Err = InvalidNqn;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_owned();
        if is_valid(&text) {
            Ok(Self(text))
        } else {
            Err(InvalidNqn(text))
        }
    }
}

impl TryFrom<String> for HostNqn {
    type Error = InvalidNqn;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_pass_without_their_line_ending() {
        let by_uuid = format!("{UUID_PREFIX}{}", uuid::Uuid::max());
        for text in [&by_uuid, "nqn.2026-01.com.my-site:Höst:1"] {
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
            "nqn.2026-1.com.example:a",
            "nqn.2026-01.com.example:",
            "nqn.2026-01.com.1example:a",
            "nqn.2026-01.com-.example:a",
            "nqn.2026-01.com.example:a\0b",
            &format!("{UUID_PREFIX}1234"),
            &format!("nqn.2026-01.com.example:{}", "a".repeat(200)),
        ] {
            assert!(text.parse::<HostNqn>().is_err(), "{text:?}");
        }
    }
}
