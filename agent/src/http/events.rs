//! Events, as the difference between what a listener was told and what is so now.
//!
//! Nothing is queued: a listener that falls behind skips to the latest state.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::Duration;

use davit_api::{Event, Task};
use futures_util::stream::{self, Stream, StreamExt};

use super::overview::Overview;
use crate::Agent;
use crate::changes;

/// Lets a burst of changes be read as one.
const PAUSE: Duration = Duration::from_millis(10);

pub fn follow(agent: Agent) -> impl Stream<Item = Event> {
    let changes = changes::listen();
    let now = Overview::of(&agent);
    let mut first = between(&Overview::default(), &now);
    first.retain(|event| !matches!(event, Event::Task(task) if task.status.is_final()));
    first.push(Event::Synced {});
    let later = stream::unfold((agent, changes, now), |(agent, mut changes, sent)| async {
        changes.changed().await.ok()?;
        tokio::time::sleep(PAUSE).await;
        let (now, sent) = (Overview::of(&agent), { sent });
        Some((stream::iter(between(&sent, &now)), (agent, changes, now)))
    });
    stream::iter(first).chain(later.flatten())
}

/// A node comes before its volumes and goes after them, and a task follows what it did.
fn between(old: &Overview, new: &Overview) -> Vec<Event> {
    let (nodes, removed_nodes) = compare(&old.nodes, &new.nodes, |node| node.name.clone());
    let (volumes, removed_volumes) = compare(&old.volumes, &new.volumes, |volume| volume.uuid);
    let (tasks, _forgotten) = compare(&old.tasks, &new.tasks, |task| task.id);
    let (snapshots, removed_snapshots) = compare(&old.snapshots, &new.snapshots, |it| it.uuid);
    let (pools, removed_pools) = compare(&old.pools, &new.pools, |pool| pool.name.clone());
    let mut events = Vec::new();
    events.extend(removed_snapshots.into_iter().map(Event::SnapshotRemoved));
    events.extend(removed_volumes.into_iter().map(Event::VolumeRemoved));
    let removed_nodes = removed_nodes.into_iter().map(Box::new);
    events.extend(removed_nodes.map(Event::NodeRemoved));
    events.extend(nodes.into_iter().map(Box::new).map(Event::Node));
    events.extend(pools.into_iter().map(Event::Pool));
    events.extend(volumes.into_iter().map(Event::Volume));
    events.extend(snapshots.into_iter().map(Event::Snapshot));
    events.extend(removed_pools.into_iter().map(Event::PoolRemoved));
    events.extend((old.thresholds != new.thresholds).then_some(Event::Thresholds(new.thresholds)));
    if old.vault_error != new.vault_error {
        let error = new.vault_error.clone();
        events.push(Event::Vault { error });
    }
    events.extend(tasks.iter().map(|task| Event::Task(Task::clone(task))));
    events
}

/// Those that are new or changed, and those that are gone.
fn compare<T: Clone + PartialEq, K: Eq + Hash>(
    old: &[T],
    new: &[T],
    key: impl Fn(&T) -> K,
) -> (Vec<T>, Vec<T>) {
    let mut unmatched: HashMap<_, _> = old.iter().map(|item| (key(item), item)).collect();
    let is_changed = |item: &&T| unmatched.remove(&key(item)) != Some(item);
    let changed = new.iter().filter(is_changed).cloned().collect();
    (changed, unmatched.into_values().cloned().collect())
}
