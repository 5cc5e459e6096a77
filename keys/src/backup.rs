//! A volume's key as a backup holds it: wrapped by the host, and also by the caller's key if given.

use davit_api::backup::WrappingKey;
use davit_api::{DataKey, crypto};

use super::{KeyError, Keys, data_key, version_of};

/// The format and version of a key that is wrapped by the caller's key.
const PREFIX: &str = "caller1:";

impl Keys {
    /// A volume may be older than the host's provider, and its backup must not be tied to the old one.
    pub async fn wrap_for_backup(
        &self,
        wrapped: String,
        caller_key: Option<&WrappingKey>,
    ) -> Result<Vec<String>, KeyError> {
        let is_outdated = version_of(&wrapped).is_some_and(|it| it.provider != self.provider());
        if !is_outdated && caller_key.is_none() {
            return Ok(vec![wrapped]);
        }
        let key = self.unwrap_key(&wrapped).await?;
        let mut wrappings = vec![match is_outdated {
            true => self.wrap_key(&key).await?,
            false => wrapped,
        }];
        if let Some(WrappingKey(secret)) = caller_key {
            let ciphertext = crypto::encrypt(secret, PREFIX.as_bytes(), key.0.as_flattened())?;
            wrappings.push(format!("{PREFIX}{ciphertext}"));
        }
        Ok(wrappings)
    }

    /// `None` if the volume is plain.
    pub async fn unwrap_from_backup(
        &self,
        wrappings: &[String],
        caller_key: Option<&WrappingKey>,
    ) -> Result<Option<DataKey>, KeyError> {
        let imported = self.backups.all().into_iter().map(|it| it.secret);
        let given = caller_key.map(|it| it.0);
        let secrets = Vec::from_iter(given.into_iter().chain(imported));
        let mut failure = None;
        for wrapped in wrappings {
            let opened = match wrapped.strip_prefix(PREFIX) {
                None => self.unwrap_key(wrapped).await,
                Some(ciphertext) => {
                    let open = |secret| crypto::decrypt(secret, PREFIX.as_bytes(), ciphertext).ok();
                    match secrets.iter().find_map(open) {
                        Some(bytes) => data_key(&bytes),
                        None if caller_key.is_none() => continue,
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

    #[tokio::test(flavor = "multi_thread")]
    async fn version_1_of_the_callers_form_opens_with_that_key_alone() {
        let keys = Keys::new("/nonexistent".into(), None, None).unwrap();
        let stored = [include_str!("../tests/fixtures/caller-key-v1.txt")
            .trim()
            .to_owned()];
        let opened = keys
            .unwrap_from_backup(&stored, Some(&WrappingKey([3; 32])))
            .await;
        assert_eq!(opened.unwrap(), Some(DataKey([[1; 32], [2; 32]])));
        for other in [None, Some(&WrappingKey([4; 32]))] {
            let opened = keys.unwrap_from_backup(&stored, other).await;
            assert!(matches!(opened, Err(KeyError::OtherWrappingKey)));
        }
    }
}
