//! AES-256-GCM, as Base64 of the nonce and then the cipher's output.

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::rand::{SecureRandom, SystemRandom};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SealError {
    #[error("the wrapped key is damaged, or is not of the key that it names")]
    Mismatch,
    #[error("the system gives no random bytes")]
    NoRandomness,
}

pub fn seal(secret: &[u8; 32], context: &[u8], plain: &[u8]) -> Result<String, SealError> {
    let (nonce, mut bytes) = (random()?, plain.to_vec());
    let once = Nonce::assume_unique_for_key(nonce);
    (cipher(secret)?.seal_in_place_append_tag(once, Aad::from(context), &mut bytes))
        .map_err(|_| SealError::Mismatch)?;
    Ok(BASE64_STANDARD.encode([&nonce[..], &bytes].concat()))
}

pub fn open(secret: &[u8; 32], context: &[u8], sealed: &str) -> Result<Vec<u8>, SealError> {
    let cipher = cipher(secret)?;
    let open = || {
        let mut bytes = BASE64_STANDARD.decode(sealed).ok()?;
        let (nonce, rest) = bytes.split_first_chunk_mut()?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let plain = cipher.open_in_place(nonce, Aad::from(context), rest);
        Some(plain.ok()?.to_vec())
    };
    open().ok_or(SealError::Mismatch)
}

pub fn random<const N: usize>() -> Result<[u8; N], SealError> {
    let mut bytes = [0; N];
    let filled = SystemRandom::new().fill(&mut bytes);
    filled.map(|()| bytes).map_err(|_| SealError::NoRandomness)
}

/// Tells random secrets apart, and gives away nothing of them.
pub fn fingerprint(secret: &[u8; 32]) -> String {
    let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, secret);
    hex::encode(&ring::hmac::sign(&key, b"davit fingerprint").as_ref()[..8])
}

fn cipher(secret: &[u8; 32]) -> Result<LessSafeKey, SealError> {
    let key = UnboundKey::new(&AES_256_GCM, secret);
    key.map(LessSafeKey::new).map_err(|_| SealError::Mismatch)
}
