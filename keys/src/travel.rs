//! A volume's key as a backup holds it: in the host's wrapping, and perhaps in the caller's too.

use davit_api::backup::WrappingKey;
use davit_api::{DataKey, crypto};

use super::{KeyError, Keys, data_key, version_of};

/// The form of a key that the caller's wrapping key has wrapped, with its version.
const CALLERS: &str = "caller1:";

impl Keys {
    /// A volume may be older than the host's provider, and its backup must not be tied to the old one.
    pub async fn pack(
        &self,
        wrapped: String,
        callers: Option<&WrappingKey>,
    ) -> Result<Vec<String>, KeyError> {
        let is_outdated = version_of(&wrapped).is_some_and(|it| it.provider != self.provider());
        if !is_outdated && callers.is_none() {
            return Ok(vec![wrapped]);
        }
        let key = self.open(&wrapped).await?;
        let mut wrappings = vec![match is_outdated {
            true => self.wrap(&key).await?,
            false => wrapped,
        }];
        if let Some(WrappingKey(secret)) = callers {
            let sealed = crypto::encrypt(secret, CALLERS.as_bytes(), key.0.as_flattened())?;
            wrappings.push(format!("{CALLERS}{sealed}"));
        }
        Ok(wrappings)
    }

    /// `None` if the volume is plain.
    pub async fn unpack(
        &self,
        wrappings: &[String],
        callers: Option<&WrappingKey>,
    ) -> Result<Option<DataKey>, KeyError> {
        let imported = self.backups.all().into_iter().map(|it| it.secret);
        let secrets: Vec<_> = callers.map(|it| it.0).into_iter().chain(imported).collect();
        let mut failure = None;
        for wrapped in wrappings {
            let opened = match wrapped.strip_prefix(CALLERS) {
                None => self.open(wrapped).await,
                Some(sealed) => {
                    let open = |secret| crypto::decrypt(secret, CALLERS.as_bytes(), sealed).ok();
                    match secrets.iter().find_map(open) {
                        Some(bytes) => data_key(&bytes),
                        None if callers.is_none() => continue,
                        None => Err(KeyError::OtherWrappingKey),
                    }
                }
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
        let stored = [include_str!("../tests/fixtures/caller-key-v1.txt")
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
