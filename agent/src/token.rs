//! Bearer tokens. Only their digests stay in memory.

use std::io;

use ring::digest::{Digest, SHA256, digest};
use ring::rand::{self, SystemRandom};
use subtle::ConstantTimeEq;

/// Comparing two takes constant time, and hides even a token's length.
#[derive(Clone, Copy)]
pub struct TokenDigest(Digest);

impl TokenDigest {
    pub fn of(token: impl AsRef<[u8]>) -> Self {
        Self(digest(&SHA256, token.as_ref()))
    }

    /// That of the token in an `Authorization` header.
    pub fn in_header(header: &[u8]) -> Option<Self> {
        let (scheme, token) = header.split_at_checked("bearer ".len())?;
        (scheme.eq_ignore_ascii_case(b"bearer ")).then(|| Self::of(token.trim_ascii()))
    }
}

impl PartialEq for TokenDigest {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_ref().ct_eq(other.0.as_ref()).into()
    }
}

pub fn generate() -> io::Result<String> {
    let random = rand::generate::<[u8; 32]>(&SystemRandom::new())
        .map_err(|_| io::Error::other("the kernel gives no random bytes"))?;
    Ok(hex::encode(random.expose()))
}
