//! The keys that wrap secrets on the drives. The agent stores them, and hands them over.

use std::cell::RefCell;

use davit_format::{Access, Secret, VolumeRecord};
use davit_sidecar_protocol::{CommandError, SecretsKey, SecretsState};
use davit_types::crypto;

use super::error::CommandResult;

/// The last key wraps new secrets.
#[derive(Default)]
pub struct Keyring(RefCell<Vec<SecretsKey>>);

/// What a [`Secret`] can hold.
pub trait Plaintext: AsRef<[u8]> + TryFrom<Vec<u8>> + Clone + PartialEq {
    /// Keeps one kind from being passed off as another.
    const CONTEXT: &[u8];
}

impl Plaintext for String {
    const CONTEXT: &[u8] = b"dhchap";
}

impl Plaintext for [u8; 32] {
    const CONTEXT: &[u8] = b"mirror";
}

impl Keyring {
    /// No key is forgotten, so a key folder that is lost meanwhile locks nothing.
    pub fn add(&self, keys: Vec<SecretsKey>) {
        let mut all = self.0.borrow_mut();
        all.retain(|known| keys.iter().all(|key| key.id != known.id));
        all.extend(keys);
    }

    pub fn wrap<T: Plaintext>(&self, plain: &T) -> CommandResult<Secret<T>> {
        let keys = self.0.borrow();
        let key = keys.last().ok_or(CommandError::NoSecretsKey)?;
        let ciphertext = crypto::encrypt(&key.secret, T::CONTEXT, plain.as_ref());
        Ok(Secret::Wrapped {
            key: key.id,
            ciphertext: ciphertext.map_err(|error| CommandError::Failed(error.to_string()))?,
        })
    }

    pub fn open<T: Plaintext>(&self, secret: &Secret<T>) -> Option<T> {
        match secret {
            Secret::Plain(plain) => Some(plain.clone()),
            Secret::Wrapped { key, ciphertext } => {
                let keys = self.0.borrow();
                let key = keys.iter().find(|it| it.id == *key)?;
                let bytes = crypto::decrypt(&key.secret, T::CONTEXT, ciphertext).ok()?;
                bytes.try_into().ok()
            }
        }
    }

    /// Keeps `stored` if it holds the same secret, so that a repeated command writes nothing.
    pub fn replace<T: Plaintext>(
        &self,
        stored: Option<&Secret<T>>,
        plain: &T,
    ) -> CommandResult<Secret<T>> {
        match stored.filter(|it| self.open(it).as_ref() == Some(plain)) {
            Some(same) => Ok(same.clone()),
            None => self.wrap(plain),
        }
    }

    /// The host's secret and the controller's, unless one cannot be unwrapped.
    pub fn open_dhchap(&self, access: &Access) -> Option<[Option<String>; 2]> {
        let open = |stored: &Option<Secret<String>>| match stored {
            Some(secret) => self.open(secret).map(Some),
            None => Some(None),
        };
        Some([open(&access.host_secret)?, open(&access.controller_secret)?])
    }

    pub fn open_mirror(&self, record: &VolumeRecord) -> Option<[u8; 32]> {
        self.open(&record.mirror.as_ref()?.secret)
    }

    pub fn wrap_plain_dhchap(&self, access: &mut Access) -> CommandResult<()> {
        let secrets = [&mut access.host_secret, &mut access.controller_secret];
        (secrets.into_iter().flatten()).try_for_each(|secret| self.wrap_if_plain(secret))
    }

    pub fn wrap_if_plain<T: Plaintext>(&self, secret: &mut Secret<T>) -> CommandResult<()> {
        if let Secret::Plain(plain) = secret {
            *secret = self.wrap(plain)?;
        }
        Ok(())
    }

    pub fn state(&self, VolumeRecord { access, mirror, .. }: &VolumeRecord) -> SecretsState {
        let dhchap = access.host_secret.iter().chain(&access.controller_secret);
        let of_mirror = mirror.as_ref().map(|it| self.state_of(&it.secret));
        let states = dhchap.map(|it| self.state_of(it)).chain(of_mirror);
        states.max().unwrap_or_default()
    }

    fn state_of<T: Plaintext>(&self, secret: &Secret<T>) -> SecretsState {
        match secret {
            Secret::Plain(_) => SecretsState::Plain,
            _ if self.open(secret).is_some() => SecretsState::Wrapped,
            _ => SecretsState::Unreadable,
        }
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;

    fn key(number: u8) -> SecretsKey {
        SecretsKey {
            id: Uuid::from_u128(number.into()),
            secret: [number; 32],
        }
    }

    #[test]
    fn version_1_opens_only_with_its_key_and_as_its_kind() {
        let stored = include_str!("../../fixtures/secret-v1.json");
        let (keyring, secret) = (Keyring::default(), serde_json::from_str(stored).unwrap());
        keyring.add(vec![key(2)]);
        assert_eq!(keyring.open::<[u8; 32]>(&secret), None);
        keyring.add(vec![key(1)]);
        assert_eq!(keyring.open(&secret), Some([b'm'; 32]));
        let as_dhchap: Secret<String> = serde_json::from_str(stored).unwrap();
        assert_eq!(keyring.open(&as_dhchap), None);
    }

    #[test]
    fn the_last_key_wraps_and_the_others_still_open() {
        let (keyring, text) = (Keyring::default(), "secret".to_owned());
        assert_eq!(keyring.wrap(&text), Err(CommandError::NoSecretsKey));
        keyring.add(vec![key(1)]);
        let old = keyring.wrap(&text).unwrap();
        keyring.add(vec![key(2)]);
        let new = keyring.wrap(&text).unwrap();
        assert!(matches!(new, Secret::Wrapped { key: id, .. } if id == key(2).id));
        assert_eq!(keyring.replace(Some(&old), &text), Ok(old));
    }
}
