//! Reading the files that people write. JSON is YAML too.

use davit_api::Problem;
use davit_api::request::{Lenient, field_problem};
use serde::de::DeserializeOwned;

/// A file that says nothing gives the default. A mistake is given with its field and its line.
pub fn read<T: DeserializeOwned + Default>(bytes: &[u8]) -> Result<T, Problem> {
    // Otherwise `off` would be a boolean, `010` ten, and the text around a mistake go to a log.
    let options = serde_saphyr::options! {
        strict_booleans: true,
        with_snippet: false,
        leading_zero_numbers_as_strings: true,
    };
    let mut field = ".".to_owned();
    let value = serde_saphyr::with_deserializer_from_reader_with_options(bytes, options, |yaml| {
        serde_path_to_error::deserialize::<_, Option<T>>(Lenient::yaml(yaml)).map_err(|error| {
            // A question mark stands for a key that could not be read.
            field = error.path().to_string().replace(".?", "").replace('?', ".");
            error.into_inner()
        })
    });
    value
        .map(Option::unwrap_or_default)
        .map_err(|error| field_problem(&field, &error.to_string()))
}
