//! Reading request bodies: strict about fields, and lenient about how a value is spelt.

mod lenient;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::mirror::{MirrorSecret, MirrorSpec};
use crate::{Code, Problem};
pub use lenient::Lenient;

/// A mirror's membership with all its snapshots takes less than half of it.
pub const MAX_BODY_SIZE: usize = 1 << 20;

pub trait Request: DeserializeOwned {
    /// Fields of the API that this release cannot honour, as paths with dots.
    const UNSUPPORTED: &[&str] = &[];

    fn from_json(body: &[u8]) -> Result<Self, Problem> {
        object(body)?;
        let body = without_mark(body);
        // Read from the bytes again, because a map hides a field that is given twice.
        let mut json = serde_json::Deserializer::from_slice(body);
        serde_path_to_error::deserialize(Lenient::new(&mut json)).map_err(|error| {
            let (field, error) = (error.path().to_string(), error.inner());
            let mut cause = error.to_string();
            // A body of one line was made by a program, so a place in it would mislead.
            if !body.trim_ascii().contains(&b'\n') {
                let place = format!(" at line {} column {}", error.line(), error.column());
                cause = cause.replace(&place, "");
            }
            if Self::UNSUPPORTED.contains(&field.as_str()) {
                return Code::NotSupported.because(format!(
                    "this release does not support `{field}`; leave it out"
                ));
            }
            field_problem(&field, &cause)
        })
    }
}

impl Request for MirrorSpec {}
impl Request for MirrorSecret {}

/// The fields as they were written.
pub fn object(body: &[u8]) -> Result<Map<String, Value>, Problem> {
    serde_json::from_slice(without_mark(body)).map_err(|error| {
        Code::MalformedRequest.because(format!("the body must be a JSON object: {error}"))
    })
}

fn without_mark(body: &[u8]) -> &[u8] {
    body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)
}

/// `field` is a path with dots, or a dot for the whole.
pub fn field_problem(field: &str, cause: &str) -> Problem {
    // Serde offers no other way to tell this error from the rest.
    let is_unknown = cause.starts_with("unknown field");
    let code = if is_unknown {
        Code::UnknownField
    } else {
        Code::InvalidField
    };
    if field == "." || (is_unknown && !field.contains('.')) {
        return code.because(cause);
    }
    code.because(format!("`{field}`: {cause}"))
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
    fn a_place_is_given_only_in_a_body_of_several_lines() {
        let detail = |body: &str| VolumeSpec::from_json(body.as_bytes()).unwrap_err().detail;
        assert!(!detail("{\"size\": 1, \"accessMode\": \"x\"}\n").contains("line"));
        assert!(detail("{\"size\": 1,\n\"accessMode\": \"x\"}").contains("line 2"));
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
