//! A number of bytes.

use std::fmt;
use std::str::FromStr;

use bytesize::ByteSize;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use utoipa::openapi::RefOr;
use utoipa::openapi::schema::{ObjectBuilder, OneOfBuilder, Schema, Type};
use utoipa::{PartialSchema, ToSchema};

/// Read as bytes or as text with a unit (`G` is decimal, `Gi` binary), and written as bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Size(pub u64);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0} is not a size; give whole bytes, or text like \"512Mi\" or \"10G\"")]
pub struct InvalidSize(String);

impl FromStr for Size {
    type Err = InvalidSize;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let size = text.trim().parse::<ByteSize>();
        size.map(|size| Self(size.as_u64()))
            .map_err(|_| InvalidSize(format!("{text:?}")))
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => text.parse(),
            other => other
                .as_u64()
                .map(Self)
                .ok_or_else(|| InvalidSize(other.to_string())),
        }
        .map_err(D::Error::custom)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        ByteSize(self.0).fmt(f)
    }
}

impl ToSchema for Size {}

impl PartialSchema for Size {
    fn schema() -> RefOr<Schema> {
        let bytes = ObjectBuilder::new().schema_type(Type::Integer);
        let text = ObjectBuilder::new().schema_type(Type::String);
        Schema::OneOf(OneOfBuilder::new().item(bytes).item(text).build()).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_are_read_in_any_case() {
        for json in [
            "1073741824",
            r#""1073741824""#,
            r#""1Gi""#,
            r#"" 1 gib ""#,
            r#""1024MI""#,
        ] {
            assert_eq!(
                serde_json::from_str::<Size>(json).unwrap(),
                Size(1 << 30),
                "{json}"
            );
        }
        assert_eq!("1.5g".parse(), Ok(Size(1_500_000_000)));
    }

    #[test]
    fn other_values_are_refused() {
        for json in [
            "-1",
            "1.5",
            "null",
            r#""""#,
            r#""-1G""#,
            r#""1,5G""#,
            r#""Gi""#,
            r#""1X""#,
        ] {
            assert!(serde_json::from_str::<Size>(json).is_err(), "{json}");
        }
    }
}
