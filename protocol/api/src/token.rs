//! A secret that admits its bearer.

use std::str::FromStr;

/// It shows itself only through [`BearerToken::expose`].
#[derive(Clone)]
pub struct BearerToken(String);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a token is one word of ASCII letters, digits and punctuation")]
pub struct InvalidToken;

impl BearerToken {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl FromStr for BearerToken {
    type Err = InvalidToken;

    fn from_str(text: &str) -> Result<Self, InvalidToken> {
        let word = text.trim_start_matches('\u{feff}').trim();
        let valid = !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_graphic());
        valid.then(|| Self(word.to_owned())).ok_or(InvalidToken)
    }
}

davit_types::redacted_debug!(BearerToken);
