//! The two bearer tokens, and tickets. Only their digests stay in memory.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;
use davit_api::BearerToken;
use ring::digest::{Digest, SHA256, digest};
use ring::rand::{SystemRandom, generate};
use subtle::ConstantTimeEq;

use super::Token;

/// In the state folder: the full token, then the read-only one.
pub const TOKEN_FILES: [&str; 2] = ["token", "read-only-token"];

pub struct Tokens {
    /// `None` if its file is unusable.
    full: Option<Digest>,
    read_only: Option<Digest>,
}

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error("{0} holds the full token; delete it to get a token that may only read")]
    Same(PathBuf),
}

impl Tokens {
    /// Makes those that do not exist yet. One that is damaged admits nobody, and stops no node.
    pub fn ensure(state_dir: &Path) -> Result<Self, TokenError> {
        let [full, read_only] = TOKEN_FILES.map(|name| {
            let path = state_dir.join(name);
            let unusable = |error| {
                let file = path.display();
                tracing::error!(%file, %error, "this token admits nobody; correct the file, or delete it to get a new token");
            };
            ensure(&path).map_err(unusable).ok()
        });
        if (full.zip(read_only)).is_some_and(|(full, other)| full.as_ref() == other.as_ref()) {
            return Err(TokenError::Same(state_dir.join(TOKEN_FILES[1])));
        }
        Ok(Self { full, read_only })
    }

    /// Takes an `Authorization` header. Comparing digests hides even a token's length.
    pub fn recognise(&self, header: &[u8]) -> Token {
        let Some(shown) = shown(header) else {
            return Token::Wrong;
        };
        let is_shown = |known: Digest| known.as_ref().ct_eq(shown.as_ref()).into();
        match [self.full, self.read_only].map(|known| known.is_some_and(is_shown)) {
            [true, _] => Token::Full,
            [_, true] => Token::ReadOnly,
            _ => Token::Wrong,
        }
    }
}

/// A token for one shipment.
pub struct Ticket(Digest);

impl Ticket {
    /// With the text that its bearer shows.
    pub fn issue() -> io::Result<(Self, String)> {
        let text = random()?;
        Ok((Self(digest(&SHA256, text.as_bytes())), text))
    }

    pub fn is_in(&self, header: &[u8]) -> bool {
        shown(header).is_some_and(|shown| self.0.as_ref().ct_eq(shown.as_ref()).into())
    }
}

fn shown(header: &[u8]) -> Option<Digest> {
    let (scheme, token) = header.split_at_checked("bearer ".len())?;
    (scheme.eq_ignore_ascii_case(b"bearer ")).then(|| digest(&SHA256, token.trim_ascii()))
}

fn random() -> io::Result<String> {
    let random = generate::<[u8; 32]>(&SystemRandom::new())
        .map_err(|_| io::Error::other("the kernel gives no random bytes"))?;
    Ok(hex::encode(random.expose()))
}

fn ensure(path: &Path) -> io::Result<Digest> {
    let text = match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => create(path),
        text => text,
    }?;
    let token: BearerToken = text.parse().map_err(io::Error::other)?;
    Ok(digest(&SHA256, token.expose().as_bytes()))
}

fn create(path: &Path) -> io::Result<String> {
    let token = random()?;
    let mut file = AtomicWriteFile::options().mode(0o600).open(path)?;
    file.write_all(token.as_bytes())?;
    file.commit()?;
    Ok(token)
}
