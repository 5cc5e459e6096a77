//! AES-256-GCM, as Base64 of the nonce and then the cipher's output.

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::agreement::{EphemeralPrivateKey, UnparsedPublicKey, X25519, agree_ephemeral};
use ring::hkdf::{HKDF_SHA256, Salt};
use ring::rand::{SecureRandom, SystemRandom};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CryptoError {
    #[error("the wrapped key is damaged, or is not of the key that it names")]
    Mismatch,
    #[error("the system gives no random bytes")]
    NoRandomness,
}

pub fn encrypt(secret: &[u8; 32], context: &[u8], plain: &[u8]) -> Result<String, CryptoError> {
    let (nonce, mut bytes) = (random()?, plain.to_vec());
    let once = Nonce::assume_unique_for_key(nonce);
    (cipher(secret)?.seal_in_place_append_tag(once, Aad::from(context), &mut bytes))
        .map_err(|_| CryptoError::Mismatch)?;
    Ok(BASE64_STANDARD.encode([&nonce[..], &bytes].concat()))
}

pub fn decrypt(secret: &[u8; 32], context: &[u8], encrypted: &str) -> Result<Vec<u8>, CryptoError> {
    let cipher = cipher(secret)?;
    let open = || {
        let mut bytes = BASE64_STANDARD.decode(encrypted).ok()?;
        let (nonce, rest) = bytes.split_first_chunk_mut()?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let plain = cipher.open_in_place(nonce, Aad::from(context), rest);
        Some(plain.ok()?.to_vec())
    };
    open().ok_or(CryptoError::Mismatch)
}

/// An X25519 key pair that decrypts one message of [`encrypt_to`].
pub struct OneTimeKey {
    private: EphemeralPrivateKey,
    /// In Base64.
    pub public: String,
}

impl OneTimeKey {
    pub fn generate() -> Result<Self, CryptoError> {
        let private = EphemeralPrivateKey::generate(&X25519, &SystemRandom::new());
        let private = private.map_err(|_| CryptoError::NoRandomness)?;
        let public = (private.compute_public_key()).map_err(|_| CryptoError::NoRandomness)?;
        let public = BASE64_STANDARD.encode(public);
        Ok(Self { private, public })
    }

    pub fn decrypt(self, message: &str) -> Result<Vec<u8>, CryptoError> {
        let parts = message
            .strip_prefix("v1:")
            .and_then(|it| it.split_once(':'));
        let (sender, encrypted) = parts.ok_or(CryptoError::Mismatch)?;
        let context = [sender, &self.public].concat();
        decrypt(&self.agree(sender)?, context.as_bytes(), encrypted)
    }

    fn agree(self, peer: &str) -> Result<[u8; 32], CryptoError> {
        let derive = |shared: &[u8]| {
            let (mut key, seed) = ([0; 32], Salt::new(HKDF_SHA256, &[]).extract(shared));
            let expanded = seed.expand(&[b"davit one-time key"], HKDF_SHA256).ok()?;
            expanded.fill(&mut key).ok().map(|()| key)
        };
        let peer = BASE64_STANDARD.decode(peer).unwrap_or_default();
        let key = agree_ephemeral(self.private, &UnparsedPublicKey::new(&X25519, peer), derive);
        key.ok().flatten().ok_or(CryptoError::Mismatch)
    }
}

/// Only the holder of that [`OneTimeKey`] can decrypt it. It does not show who sent it.
pub fn encrypt_to(public: &str, plain: &[u8]) -> Result<String, CryptoError> {
    let own = OneTimeKey::generate()?;
    let sender = own.public.clone();
    let encrypted = encrypt(
        &own.agree(public)?,
        [&sender, public].concat().as_bytes(),
        plain,
    )?;
    Ok(format!("v1:{sender}:{encrypted}"))
}

pub fn random<const N: usize>() -> Result<[u8; N], CryptoError> {
    let mut bytes = [0; N];
    let filled = SystemRandom::new().fill(&mut bytes);
    filled
        .map(|()| bytes)
        .map_err(|_| CryptoError::NoRandomness)
}

/// Tells random secrets apart, and gives away nothing of them.
pub fn fingerprint(secret: impl AsRef<[u8]>) -> String {
    let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, secret.as_ref());
    hex::encode(&ring::hmac::sign(&key, b"davit fingerprint").as_ref()[..8])
}

fn cipher(secret: &[u8; 32]) -> Result<LessSafeKey, CryptoError> {
    let key = UnboundKey::new(&AES_256_GCM, secret);
    key.map(LessSafeKey::new).map_err(|_| CryptoError::Mismatch)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_opens_only_with_the_key_that_it_was_encrypted_to() {
        let [own, other] = [(); 2].map(|()| OneTimeKey::generate().unwrap());
        let message = encrypt_to(&own.public, b"secret").unwrap();
        assert_eq!(other.decrypt(&message), Err(CryptoError::Mismatch));
        assert_eq!(own.decrypt(&message), Ok(b"secret".to_vec()));
        for bad in ["", "text", &BASE64_STANDARD.encode([0; 32])] {
            assert_eq!(encrypt_to(bad, b"secret"), Err(CryptoError::Mismatch));
        }
    }
}
