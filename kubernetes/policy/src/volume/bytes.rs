//! A size as users write it.

use std::borrow::Cow;

use davit_api::{InvalidSize, Size};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::{Cause, Reason};

/// A number with perhaps a unit, as `davit_api::Size` reads it.
pub const SIZE_PATTERN: &str = "[0-9]+([.][0-9]+)? *([kmgtp]i?)?b?";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Bytes {
    Number(i64),
    Text(String),
}

impl Bytes {
    /// For a field of a spec.
    pub fn or_zero(given: Option<&Self>) -> Result<Size, Cause> {
        (given.map_or(Ok(Size(0)), Self::parse)).map_err(|error| Reason::InvalidSpec.because(error))
    }

    pub fn parse(&self) -> Result<Size, InvalidSize> {
        match self {
            Self::Number(number) => number.to_string().parse(),
            Self::Text(text) => text.parse(),
        }
    }
}

impl Default for Bytes {
    fn default() -> Self {
        Self::Number(0)
    }
}

impl From<u64> for Bytes {
    fn from(bytes: u64) -> Self {
        const GIB: u64 = 1 << 30;
        match i64::try_from(bytes) {
            Ok(number) if bytes == 0 || !bytes.is_multiple_of(GIB) => Self::Number(number),
            _ => Self::Text(format!("{}Gi", bytes / GIB)),
        }
    }
}

impl JsonSchema for Bytes {
    fn schema_name() -> Cow<'static, str> {
        "Bytes".into()
    }

    // No CEL, whose cost the API server cannot bound inside a list.
    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "minimum": 0,
            "pattern": format!("(?i)^ *{SIZE_PATTERN} *$"),
        })
    }
}
