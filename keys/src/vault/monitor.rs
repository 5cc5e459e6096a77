//! Renewing Vault's token before it expires, and noticing when Vault no longer serves this host.

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::Vault;
use crate::error::VaultError;
use crate::lock;

const PROBE_INTERVAL: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(2);
/// A token file may get a token with a shorter life at any time.
const LONGEST_PAUSE: Duration = Duration::from_mins(5);
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);

impl Vault {
    pub fn last_error(&self) -> Option<String> {
        lock(&self.error).clone()
    }

    /// Probes only if Vault `wraps`, since unwrapping cannot be tried without a volume's key.
    pub async fn monitor(&self, wraps: bool, on_change: fn()) {
        let mut refusal = None;
        loop {
            let renewal = self.renew().await;
            let due = Instant::now() + pause_after(&renewal);
            let outcome = renewal.err().map(|it| it.to_string());
            if let Some(error) = outcome.as_ref().filter(|_| outcome != refusal) {
                tracing::info!("Vault's token was not renewed: {error}");
            }
            refusal = outcome;
            loop {
                let works = !wraps || self.check(on_change).await;
                let left = due.saturating_duration_since(Instant::now());
                let pause = if works { PROBE_INTERVAL } else { RETRY * 5 };
                sleep(pause.min(left)).await;
                if left <= pause {
                    break;
                }
            }
        }
    }

    /// Returns how long the token lasts from now.
    async fn renew(&self) -> Result<Duration, VaultError> {
        let response = self.post("auth/token/renew-self", json!({})).await?;
        let seconds = response["auth"]["lease_duration"].as_u64();
        seconds
            .map(Duration::from_secs)
            .ok_or(VaultError::BadResponse)
    }

    async fn check(&self, on_change: fn()) -> bool {
        let error = self.probe().await.err().map(|it| it.to_string());
        if std::mem::replace(&mut *lock(&self.error), error.clone()) != error {
            match &error {
                Some(error) => tracing::warn!("Vault does not serve this host: {error}"),
                None => tracing::info!("Vault serves this host again"),
            }
            on_change();
        }
        error.is_none()
    }
}

fn pause_after(renewal: &Result<Duration, VaultError>) -> Duration {
    match renewal {
        Ok(life) => (*life / 3).clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
        // It is of a kind that cannot be renewed, such as a root token.
        Err(VaultError::Refused(400, _)) => LONGEST_PAUSE,
        Err(VaultError::Refused(403, _)) => PROBE_INTERVAL,
        Err(_) => RETRY,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_renewed_after_a_third_of_its_life_and_soon_after_a_failure() {
        let pauses = [0, 60, 900, 903].map(|it| pause_after(&Ok(Duration::from_secs(it))));
        assert_eq!(
            pauses.map(|it| it.as_millis()),
            [500, 20_000, 300_000, 300_000]
        );
        assert_eq!(
            pause_after(&Err(VaultError::Refused(503, "sealed".into()))),
            RETRY
        );
    }
}
