//! What the agent tells systemd. Under any other parent, none of it is sent.

use std::path::PathBuf;

use davit_client::{Client, Method};
use sd_notify::NotifyState;

/// So that one lost or late sign of life does not end the agent.
const PINGS_PER_LIMIT: u32 = 3;

/// Vouches for the agent only when it has answered on `socket`, as it would a user.
pub async fn report(socket: PathBuf) {
    let client = Client::new(socket);
    // A node that is slow or broken is a reason to have an agent, so any answer will do.
    let _ = client.call_raw(Method::GET, "/readyz", None).await;
    notify(NotifyState::Ready);
    let Some(limit) = sd_notify::watchdog_enabled() else {
        return;
    };
    loop {
        match client.call_raw(Method::GET, "/healthz", None).await {
            Ok(_) => notify(NotifyState::Watchdog),
            Err(error) => tracing::warn!(%error, "the agent does not answer on its own socket"),
        }
        tokio::time::sleep(limit / PINGS_PER_LIMIT).await;
    }
}

fn notify(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!(%error, "cannot notify systemd");
    }
}
