//! What a client may cost: the `limits` section of the config.

use std::num::NonZeroU16;
use std::time::Duration;

use davit_api::{MAX_BODY_SIZE, Size};
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Limits {
    pub body_size: Size,
    /// Over TCP. The Unix socket has no share in this limit, so it cannot be crowded out.
    pub connections: NonZeroU16,
    client_timeout_seconds: NonZeroU16,
}

impl Limits {
    /// How long a client may take over a handshake, its headers, its body or reading an answer.
    pub fn client_timeout(&self) -> Duration {
        Duration::from_secs(self.client_timeout_seconds.get().into())
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            body_size: Size(MAX_BODY_SIZE as u64),
            connections: const { NonZeroU16::new(128).unwrap() },
            client_timeout_seconds: const { NonZeroU16::new(10).unwrap() },
        }
    }
}
