//! A volume's key as a backup holds it: in the host's wrapping, and perhaps in the caller's too.

use davit_api::backup::WrappingKey;
use davit_api::seal;
use davit_api::services::DataKey;

use super::{KeyError, Keys, data_key};

/// The form of a key that the caller's wrapping key has wrapped, with its version.
const CALLERS: &str = "caller1:";

impl Keys {
    pub async fn pack(
        &self,
        wrapped: String,
        callers: Option<&WrappingKey>,
    ) -> Result<Vec<String>, KeyError> {
        let Some(WrappingKey(secret)) = callers else {
            return Ok(vec![wrapped]);
        };
        let key = self.open(&wrapped).await?;
        let sealed = seal::seal(secret, CALLERS.as_bytes(), key.0.as_flattened())?;
        Ok(vec![wrapped, format!("{CALLERS}{sealed}")])
    }

    /// `None` if the volume is plain.
    pub async fn unpack(
        &self,
        wrappings: &[String],
        callers: Option<&WrappingKey>,
    ) -> Result<Option<DataKey>, KeyError> {
        let mut failure = None;
        for wrapped in wrappings {
            let opened = match (wrapped.strip_prefix(CALLERS), callers) {
                (None, _) => self.open(wrapped).await,
                (Some(sealed), Some(WrappingKey(secret))) => {
                    seal::open(secret, CALLERS.as_bytes(), sealed)
                        .map_err(|_| KeyError::OtherWrappingKey)
                        .and_then(|bytes| data_key(&bytes))
                }
                (Some(_), None) => continue,
            };
            match opened {
                Ok(key) => return Ok(Some(key)),
                Err(error) => failure = Some(error),
            }
        }
        match wrappings {
            [] => Ok(None),
            _ => Err(failure.unwrap_or(KeyError::OtherWrappingKey)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn version_1_of_the_callers_form_opens_with_that_key_alone() {
        let keys = Keys::new("/nonexistent".into(), None, None).unwrap();
        let stored = [include_str!("../../tests/fixtures/caller-key-v1.txt")
            .trim()
            .to_owned()];
        let opened = keys.unpack(&stored, Some(&WrappingKey([3; 32]))).await;
        assert_eq!(opened.unwrap(), Some(DataKey([[1; 32], [2; 32]])));
        for other in [None, Some(&WrappingKey([4; 32]))] {
            let opened = keys.unpack(&stored, other).await;
            assert!(matches!(opened, Err(KeyError::OtherWrappingKey)));
        }
    }
}
