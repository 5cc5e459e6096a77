//! Looking after links that are down, which the kernel would retry for ever.
//!
//! A worker that was given up for dead still has writes waiting. They must fail before the volume
//! admits this worker again, or they would land on what others have written since.

use std::net::SocketAddr;
use std::time::Duration;

use davit_attach::Link;
use davit_resources::{Volume, host_nqn};
use tonic::Status;

use super::staging::export_of;
use super::{blocking, trouble};
use crate::objects::Objects;

const PAUSE: Duration = Duration::from_secs(2);

pub async fn run(objects: Objects, worker: String) {
    loop {
        tokio::time::sleep(PAUSE).await;
        for link in Vec::from_iter(Link::all().filter(needs_mending)) {
            let volume = link.volume;
            if let Err(status) = mend(&objects, &worker, link).await {
                tracing::warn!(%volume, "a link is down: {}", status.message());
            }
        }
    }
}

/// Those that `davit attach` made are not ours.
fn needs_mending(link: &Link) -> bool {
    let is_a_workers = |nqn: davit_api::HostNqn| nqn.as_str().starts_with(&host_nqn(""));
    !link.is_live && link.credentials().host_nqn.is_some_and(is_a_workers)
}

async fn mend(objects: &Objects, worker: &str, link: Link) -> Result<(), Status> {
    // An object that is missing may yet be restored, so it decides nothing.
    let Some(volume) = objects.with_uuid::<Volume>(link.volume).await? else {
        return Ok(());
    };
    if !volume.spec.attachments.contains_key(worker) {
        tracing::warn!(volume = %link.volume, "it was taken from this worker, whose I/O now fails");
        return blocking(move || link.cut().map_err(trouble)).await;
    }
    let Ok(export) = export_of(&volume) else {
        return Ok(());
    };
    let mut addresses = (export.connections.iter()).map(|it| SocketAddr::new(it.ip, it.port));
    if addresses.any(|address| address == link.address) || export.connections.is_empty() {
        return Ok(());
    }
    blocking(move || {
        davit_attach::connect_to(&export, &link.credentials()).map_err(trouble)?;
        if davit_attach::is_reachable(link.volume) {
            tracing::info!(volume = %link.volume, "it has moved from {}", link.address);
            link.cut().map_err(trouble)?;
        }
        Ok(())
    })
    .await
}
