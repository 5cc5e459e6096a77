//! What the agent tells systemd. Under any other parent, none of it is sent.

use std::path::PathBuf;

use davit_client::{Client, routes};
use sd_notify::NotifyState;

/// So that one lost or late ping does not end the agent.
const PINGS_PER_TIMEOUT: u32 = 3;

/// Reports the agent as ready, and then as alive, only after it has answered on `socket`.
pub async fn report(socket: PathBuf) {
    let client = Client::new(socket);
    // Any response will do, since the agent is needed most when a node is slow or broken.
    let _ = client.send_raw(routes::ready()).await;
    notify(NotifyState::Ready);
    let Some(timeout) = sd_notify::watchdog_enabled() else {
        return;
    };
    loop {
        match client.send_raw(routes::health()).await {
            Ok(_) => notify(NotifyState::Watchdog),
            Err(error) => tracing::warn!(%error, "the agent does not answer on its own socket"),
        }
        tokio::time::sleep(timeout / PINGS_PER_TIMEOUT).await;
    }
}

fn notify(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!(%error, "cannot notify systemd");
    }
}
