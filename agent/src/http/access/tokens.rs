//! The two bearer tokens: the full one, and one that may only read.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;
use davit_api::BearerToken;

use super::Token;
use crate::token::{self, TokenDigest};

/// In the state folder: the full token, then the read-only one.
pub const TOKEN_FILES: [&str; 2] = ["token", "read-only-token"];

pub struct Tokens {
    /// `None` if its file is unusable.
    full: Option<TokenDigest>,
    read_only: Option<TokenDigest>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0} holds the full token; delete it to get a token that may only read")]
pub struct TokenError(PathBuf);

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
        if full.is_some() && full == read_only {
            return Err(TokenError(state_dir.join(TOKEN_FILES[1])));
        }
        Ok(Self { full, read_only })
    }

    /// Takes an `Authorization` header.
    pub fn recognise(&self, header: &[u8]) -> Token {
        let shown = TokenDigest::in_header(header);
        match [self.full, self.read_only].map(|known| known.is_some() && known == shown) {
            [true, _] => Token::Full,
            [_, true] => Token::ReadOnly,
            _ => Token::Wrong,
        }
    }
}

fn ensure(path: &Path) -> io::Result<TokenDigest> {
    let text = match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => create(path),
        text => text,
    }?;
    let token: BearerToken = text.parse().map_err(io::Error::other)?;
    Ok(TokenDigest::of(token.expose()))
}

fn create(path: &Path) -> io::Result<String> {
    let token = token::generate()?;
    let mut file = AtomicWriteFile::options().mode(0o600).open(path)?;
    file.write_all(token.as_bytes())?;
    file.commit()?;
    Ok(token)
}
