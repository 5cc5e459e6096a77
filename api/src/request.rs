//! Strict reading of request bodies.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{Code, Problem};

pub const MAX_BODY_SIZE: usize = 64 << 10;

pub trait Request: DeserializeOwned {
    /// Fields of the API that this release cannot honour, as paths with dots.
    const UNSUPPORTED: &[&str];

    fn from_json(body: &[u8]) -> Result<Self, Problem> {
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        serde_json::from_slice::<Map<String, Value>>(body).map_err(|error| {
            Code::MalformedRequest.because(format!("the body must be a JSON object: {error}"))
        })?;
        // Read from the bytes again, because a map hides a field that is given twice.
        let mut json = serde_json::Deserializer::from_slice(body);
        serde_path_to_error::deserialize(&mut json).map_err(|error| {
            let (field, cause) = (error.path().to_string(), error.inner().to_string());
            if Self::UNSUPPORTED.contains(&field.as_str()) {
                Code::NotSupported.because(format!(
                    "this release does not support `{field}`; leave it out"
                ))
            } else if cause.starts_with("unknown field") {
                // Serde offers no other way to tell this error from the rest.
                Code::UnknownField.because(cause)
            } else if field == "." {
                Code::InvalidField.because(cause)
            } else {
                Code::InvalidField.because(format!("`{field}`: {cause}"))
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Size, VolumeSpec};

    #[test]
    fn a_byte_order_mark_is_ignored() {
        let spec = VolumeSpec::from_json("\u{feff}{\"size\":\"1Ki\"}\r\n".as_bytes());
        assert_eq!(spec.unwrap().size, Size(1024));
    }

    #[test]
    fn each_mistake_has_its_code_and_names_its_field() {
        for (body, code, word) in [
            ("[1]", Code::MalformedRequest, "object"),
            ("{}", Code::InvalidField, "size"),
            (r#"{"size":1,"size":2}"#, Code::InvalidField, "duplicate"),
            (r#"{"size":1,"sise":2}"#, Code::UnknownField, "sise"),
            (r#"{"size":1,"stripe":{}}"#, Code::NotSupported, "stripe"),
        ] {
            let problem = VolumeSpec::from_json(body.as_bytes()).unwrap_err();
            assert_eq!(problem.code, code, "{body}");
            assert!(problem.detail.contains(word), "{problem}");
        }
    }
}
