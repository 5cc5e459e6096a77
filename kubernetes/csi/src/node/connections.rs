//! Maintaining the NVMe controllers of staged volumes: paths come and go, secrets change, and the
//! kernel retries for ever.
//!
//! A worker that was given up for dead still has writes waiting. They must fail before the volume
//! admits this worker again, or they would land on what others have written since.

use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::time::{Duration, Instant};

use davit_api::Secrets;
use davit_attach::{Drift, Export, NvmeController};
use davit_resources::{Volume, host_nqn};
use futures_util::StreamExt;
use kube::Api;
use kube::runtime::{WatchStreamExt, watcher};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tonic::Result;
use uuid::Uuid;

use super::staging::export_of;
use super::{attach_error, blocking, secrets};
use crate::objects::Objects;

const PAUSE: Duration = Duration::from_secs(2);
/// A watch can fall silent without ending, and a move waits three minutes for its clients.
const RESYNC_INTERVAL: Duration = Duration::from_secs(60);

pub async fn run(objects: Objects, worker: String) {
    let mut watchers = HashMap::<Uuid, JoinHandle<()>>::new();
    loop {
        let staged: HashSet<_> = NvmeController::all()
            .filter(is_ours)
            .map(|it| it.volume)
            .collect();
        (watchers.extract_if(|uuid, _| !staged.contains(uuid))).for_each(|(_, task)| task.abort());
        for uuid in staged {
            let start = || tokio::spawn(watch_volume(objects.clone(), worker.clone(), uuid));
            watchers.entry(uuid).or_insert_with(start);
        }
        sleep(PAUSE).await;
    }
}

/// Those that `davit attach` made are not.
fn is_ours(ctrl: &NvmeController) -> bool {
    (ctrl.credentials().host_nqn).is_some_and(|nqn| nqn.as_str().starts_with(&host_nqn("")))
}

/// The watch only says when to look. What is done rests on a fresh copy.
async fn watch_volume(objects: Objects, worker: String, uuid: Uuid) {
    let only_it = watcher::Config::default().fields(&format!("status.uuid={uuid}"));
    let changes = watcher(Api::<Volume>::all(objects.0.clone()), only_it).default_backoff();
    let mut changes = pin!(changes.applied_objects());
    let (mut copies, mut read, mut last_error) = (Vec::<Volume>::new(), Instant::now(), None);
    let mut fetched = None;
    loop {
        if let Ok(Some(Ok(volume))) = timeout(PAUSE, changes.next()).await {
            copies.retain(|it| it.metadata.uid != volume.metadata.uid);
            copies.push(volume);
        }
        let is_in_sync = paths(&copies, &worker).is_some_and(|it| Drift::of(&it).is_none())
            && with_new_secrets(&copies, &worker).is_none();
        if is_in_sync && !has_dead_path(uuid) && read.elapsed() < RESYNC_INTERVAL {
            continue;
        }
        read = Instant::now();
        let outcome = match objects.copies(uuid).await {
            // An object that is missing may yet be restored, so it decides nothing.
            Ok(fresh) if fresh.is_empty() => Ok(()),
            Ok(fresh) => {
                copies = fresh;
                let renewed = renew(&objects, &copies, &worker, &mut fetched).await;
                repair(&copies, uuid, &worker).await.and(renewed)
            }
            Err(status) => Err(status),
        };
        let error = outcome.err().map(|status| status.message().to_owned());
        if let Some(cause) = error.as_ref().filter(|_| error != last_error) {
            tracing::warn!(volume = %uuid, "cannot follow its paths: {cause}");
        }
        last_error = error;
    }
}

fn with_new_secrets<'a>(copies: &'a [Volume], worker: &str) -> Option<&'a Volume> {
    let is_served = |it: &&Volume| is_published(it, worker) && !it.is_standby();
    (copies.iter().find(is_served)).filter(|it| secrets::are_outdated(it))
}

/// `fetched` spares the controller a request with each try, while a node is down.
async fn renew(
    objects: &Objects,
    copies: &[Volume],
    worker: &str,
    fetched: &mut Option<Secrets>,
) -> Result<()> {
    let Some(mut volume) = with_new_secrets(copies, worker).cloned() else {
        return Ok(());
    };
    if !fetched
        .as_ref()
        .is_some_and(|it| secrets::are_current(&volume, it))
    {
        (volume, *fetched) = secrets::obtain(objects, worker, volume).await?;
    }
    let (export, wanted) = (
        export_of(&volume)?,
        secrets::credentials(None, fetched.as_ref())?,
    );
    blocking(move || davit_attach::renew_secrets(&export, &wanted).map_err(attach_error)).await
}

fn has_dead_path(volume: Uuid) -> bool {
    NvmeController::to(volume).any(|ctrl| !ctrl.is_live)
}

async fn repair(copies: &[Volume], uuid: Uuid, worker: &str) -> Result<()> {
    if !copies.iter().any(|it| is_published(it, worker)) && has_dead_path(uuid) {
        tracing::warn!(volume = %uuid, "it was taken from this worker, whose I/O now fails");
        return blocking(move || davit_attach::disconnect(uuid).map_err(attach_error)).await;
    }
    let Some(export) = paths(copies, worker) else {
        return Ok(());
    };
    blocking(move || davit_attach::sync_paths(&export).map_err(attach_error)).await
}

fn is_published(volume: &Volume, worker: &str) -> bool {
    volume.spec.attachments.contains_key(worker)
}

/// During a planned switch both copies of a replicated volume are published, and the worker holds
/// the paths of both. A failover publishes nothing, so no mount is led on to older data.
fn paths(copies: &[Volume], worker: &str) -> Option<Export> {
    let mut held: Vec<_> = (copies.iter())
        .filter(|it| is_published(it, worker) || it.spec.counterpart.is_none() && !it.is_standby())
        .collect();
    held.sort_by_key(|it| it.is_standby());
    let (first, rest) = held.split_first()?;
    let mut export = export_of(first).ok()?;
    for other in rest {
        export.addresses.extend(export_of(other).ok()?.addresses);
    }
    Some(export)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_worker_holds_the_paths_of_each_copy_that_is_published_to_it() {
        let copy = |(port, standby, worker): (u16, bool, &str)| {
            let spec = json!({"pool": "p", "size": 1, "standby": standby, "counterpart": "n/v",
                "attachments": {worker: "nqn.w"}});
            let path = json!({"transport": "tcp", "ip": "192.0.2.1", "port": port});
            from_value(json!({"metadata": {}, "spec": spec, "status": {"connections": [path]}}))
        };
        let ports = |copies: [_; 2]| {
            let export = paths(&copies.map(|it| copy(it).unwrap()), "w")?;
            Some(Vec::from_iter(export.addresses.iter().map(|it| it.port())))
        };
        assert_eq!(ports([(2, true, "x"), (1, false, "w")]), Some(vec![1]));
        assert_eq!(ports([(2, true, "w"), (1, false, "w")]), Some(vec![1, 2]));
        assert_eq!(ports([(2, false, "x"), (1, true, "x")]), None);
    }
}
