//! AES-256-GCM, as Base64 of the nonce and then the cipher's output.

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};

use super::{KeyError, random};

pub fn seal(secret: &[u8; 32], context: &[u8], plain: &[u8]) -> Result<String, KeyError> {
    let (nonce, mut bytes) = (random()?, plain.to_vec());
    let once = Nonce::assume_unique_for_key(nonce);
    (cipher(secret)?.seal_in_place_append_tag(once, Aad::from(context), &mut bytes))
        .map_err(|_| KeyError::Mismatch)?;
    Ok(BASE64_STANDARD.encode([&nonce[..], &bytes].concat()))
}

pub fn open(secret: &[u8; 32], context: &[u8], sealed: &str) -> Result<Vec<u8>, KeyError> {
    let cipher = cipher(secret)?;
    let open = || {
        let mut bytes = BASE64_STANDARD.decode(sealed).ok()?;
        let (nonce, rest) = bytes.split_first_chunk_mut()?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let plain = cipher.open_in_place(nonce, Aad::from(context), rest);
        Some(plain.ok()?.to_vec())
    };
    open().ok_or(KeyError::Mismatch)
}

fn cipher(secret: &[u8; 32]) -> Result<LessSafeKey, KeyError> {
    let key = UnboundKey::new(&AES_256_GCM, secret);
    key.map(LessSafeKey::new).map_err(|_| KeyError::Mismatch)
}
