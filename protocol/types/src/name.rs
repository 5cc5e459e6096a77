//! The names that users give to nodes and volumes.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

const MAX_LENGTH: usize = 63;

/// A name that needs no escaping in a URL, a file name or a shell command.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "String")]
#[schema(pattern = "^[a-z0-9][a-z0-9._-]{0,62}$")]
pub struct Name(String);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is not a valid name; use 1 to {MAX_LENGTH} lower-case letters, digits, '-', '_' and \
     '.', and start with a letter or digit"
)]
pub struct InvalidName(String);

impl Name {
    /// A name that the program itself spells out.
    pub fn literal(text: &'static str) -> Self {
        debug_assert!(text.parse::<Self>().is_ok());
        Self(text.to_owned())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Name {
    type Error = InvalidName;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let valid = text.len() <= MAX_LENGTH
            && text.starts_with(plain)
            && text.chars().all(|c| plain(c) || "-_.".contains(c));
        if valid {
            Ok(Self(text))
        } else {
            Err(InvalidName(text))
        }
    }
}

impl From<Uuid> for Name {
    fn from(uuid: Uuid) -> Self {
        Self(uuid.to_string())
    }
}

impl FromStr for Name {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_that_need_no_escaping_pass() {
        for text in ["a", "0", "pvc-1_b.c", &"x".repeat(63)] {
            assert_eq!(text.parse::<Name>().unwrap().as_str(), text);
        }
        for text in [
            "",
            "..",
            "-f",
            "a/b",
            "a b",
            "A",
            "é",
            "a\n",
            &"x".repeat(64),
        ] {
            assert!(text.parse::<Name>().is_err(), "{text:?}");
        }
    }
}
