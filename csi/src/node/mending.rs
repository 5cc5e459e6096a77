//! Looking after the links of staged volumes: paths come and go, and the kernel retries for ever.
//!
//! A worker that was given up for dead still has writes waiting. They must fail before the volume
//! admits this worker again, or they would land on what others have written since.

use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::time::{Duration, Instant};

use davit_attach::{Drift, Link};
use davit_resources::{Volume, host_nqn};
use futures_util::StreamExt;
use kube::Api;
use kube::runtime::{WatchStreamExt, watcher};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tonic::Status;
use uuid::Uuid;

use super::staging::export_of;
use super::{blocking, trouble};
use crate::objects::Objects;

const PAUSE: Duration = Duration::from_secs(2);
/// A watch can fall silent without ending, and a move waits three minutes for its clients.
const TRUST_LIMIT: Duration = Duration::from_secs(60);

pub async fn run(objects: Objects, worker: String) {
    let mut tended = HashMap::<Uuid, JoinHandle<()>>::new();
    loop {
        let staged: HashSet<_> = Link::all().filter(is_ours).map(|it| it.volume).collect();
        (tended.extract_if(|uuid, _| !staged.contains(uuid))).for_each(|(_, task)| task.abort());
        for uuid in staged {
            let start = || tokio::spawn(tend(objects.clone(), worker.clone(), uuid));
            tended.entry(uuid).or_insert_with(start);
        }
        sleep(PAUSE).await;
    }
}

/// Those that `davit attach` made are not.
fn is_ours(link: &Link) -> bool {
    (link.credentials().host_nqn).is_some_and(|nqn| nqn.as_str().starts_with(&host_nqn("")))
}

/// The watch only says when to look. What is done rests on a fresh copy.
async fn tend(objects: Objects, worker: String, uuid: Uuid) {
    let only_it = watcher::Config::default().fields(&format!("status.uuid={uuid}"));
    let changes = watcher(Api::<Volume>::all(objects.0.clone()), only_it).default_backoff();
    let mut changes = pin!(changes.applied_objects());
    let (mut known, mut read, mut complaint) = (None, Instant::now(), None);
    loop {
        if let Ok(Some(Ok(volume))) = timeout(PAUSE, changes.next()).await {
            known = export_of(&volume).ok();
        }
        let is_in_step = known.as_ref().is_some_and(|it| Drift::of(it).is_none());
        if is_in_step && !has_dead_link(uuid) && read.elapsed() < TRUST_LIMIT {
            continue;
        }
        read = Instant::now();
        let outcome = match objects.with_uuid::<Volume>(uuid).await {
            Ok(Some(volume)) => {
                known = export_of(&volume).ok();
                mend(&volume, uuid, &worker).await
            }
            // An object that is missing may yet be restored, so it decides nothing.
            other => other.map(drop),
        };
        let news = outcome.err().map(|status| status.message().to_owned());
        if let Some(cause) = news.as_ref().filter(|_| news != complaint) {
            tracing::warn!(volume = %uuid, "cannot follow its paths: {cause}");
        }
        complaint = news;
    }
}

fn has_dead_link(volume: Uuid) -> bool {
    Link::to(volume).any(|link| !link.is_live)
}

async fn mend(volume: &Volume, uuid: Uuid, worker: &str) -> Result<(), Status> {
    if !volume.spec.attachments.contains_key(worker) && has_dead_link(uuid) {
        tracing::warn!(volume = %uuid, "it was taken from this worker, whose I/O now fails");
        return blocking(move || davit_attach::disconnect(uuid).map_err(trouble)).await;
    }
    let Ok(export) = export_of(volume) else {
        return Ok(());
    };
    blocking(move || davit_attach::follow(&export).map_err(trouble)).await
}
