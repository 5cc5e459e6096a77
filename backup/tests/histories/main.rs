//! Random histories of backups, deletions and retention that overlap, are cut off and meet damage.
//! `DAVIT_HISTORIES` says how many, and `DAVIT_SEED` gives the first one's seed.

#![allow(clippy::unwrap_used, clippy::panic)]

mod damage;
mod fixture;
mod snapshot;
mod store;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use davit_api::backup::BackupStatus;
use davit_backup::Error;
use davit_policy::backup::Retention;
use futures_util::future::join_all;
use object_store::path::Path;
use uuid::Uuid;

use damage::Harm;
use snapshot::{Content, Snapshot, restore};
use store::{Line, Server};

/// Both sides of the edges between pages.
const CHUNKS: [u64; 5] = [0, 1, 1023, 1024, 2048];
const ROUNDS: usize = 8;

#[derive(Debug)]
enum Job {
    BackUp(Snapshot, Option<Uuid>),
    Delete(Uuid),
    Verify(Uuid),
    Prune(Retention),
}

#[derive(Default)]
struct World {
    server: Server,
    harmed: BTreeMap<Path, Harm>,
    present: Snapshot,
    contents: BTreeMap<Uuid, Content>,
    /// The backups whose ids the caller chose, which it may ask for again.
    ordered: Vec<(Snapshot, Uuid)>,
    made: Mutex<BTreeSet<Uuid>>,
    deleted: Mutex<BTreeSet<Uuid>>,
}

impl World {
    fn line(&self) -> Line {
        self.server.line()
    }

    fn was_deleted(&self, id: Uuid) -> bool {
        self.deleted.lock().unwrap().contains(&id)
    }

    fn snapshot(&mut self) -> Snapshot {
        let present = &mut self.present;
        (present.earlier).insert(present.uuid(), present.chunks.clone());
        present.earlier.retain(|_, _| fastrand::u8(..4) > 0);
        present.number += 1;
        for _ in 0..fastrand::u8(..3) {
            let chunk = fastrand::choice(CHUNKS).unwrap();
            match fastrand::u8(..5) {
                4 => present.chunks.remove(&chunk),
                byte => present.chunks.insert(chunk, byte),
            };
        }
        self.contents.insert(present.uuid(), present.content());
        present.clone()
    }

    async fn plan(&mut self) -> Vec<Job> {
        let bucket = self.line().bucket();
        let mut known = bucket.backups(None, false, None).await.unwrap();
        let mut ids: Vec<_> = known.iter().map(|it| it.id).collect();
        let whole = known
            .iter()
            .filter(|it| it.status == BackupStatus::Complete);
        let whole: Vec<_> = whole.map(|it| it.id).collect();
        // The newest is the parent of what begins now.
        ids.extend(known.pop().map(|it| [it.id; 3]).into_iter().flatten());
        ids.extend(
            bucket
                .backups(None, true, None)
                .await
                .unwrap()
                .iter()
                .map(|it| it.id),
        );
        let mut jobs = Vec::new();
        if fastrand::bool() {
            jobs.push(Job::BackUp(self.snapshot(), None));
        }
        if fastrand::bool() {
            let again = fastrand::choice(&self.ordered).filter(|_| fastrand::u8(..3) == 0);
            let (snapshot, id) =
                (again.cloned()).unwrap_or_else(|| (self.snapshot(), Uuid::new_v4()));
            self.ordered.push((snapshot.clone(), id));
            ids.push(id);
            jobs.push(Job::BackUp(snapshot, Some(id)));
        }
        jobs.extend(
            (0..fastrand::u8(..3)).filter_map(|_| fastrand::choice(&ids).copied().map(Job::Delete)),
        );
        // An id that is ordered again may come to stand for an attempt that is not whole.
        let is_ordered = |id: &Uuid| {
            (jobs.iter()).any(|job| matches!(job, Job::BackUp(_, Some(again)) if again == id))
        };
        let checked = fastrand::choice(whole).filter(|id| !is_ordered(id));
        jobs.extend(checked.map(Job::Verify));
        if fastrand::u8(..4) == 0 {
            jobs.push(Job::Prune(Retention {
                schedule: fastrand::choice(["", "1m,1 3m,2"]).unwrap().parse().ok(),
                max_versions: fastrand::usize(..4),
                max_age: fastrand::choice(["", "4m"]).unwrap().parse().ok(),
            }));
        }
        jobs
    }

    async fn carry_out(&self, job: &Job, line: Line) {
        let bucket = line.bucket();
        let delete = async |id| {
            self.deleted.lock().unwrap().insert(id);
            bucket.delete(id).await
        };
        let outcome = async {
            match job {
                Job::BackUp(snapshot, id) => {
                    let mut request = snapshot.request(*id);
                    (request.compress, request.full) = (fastrand::bool(), fastrand::u8(..8) == 0);
                    // A host's clock may say anything.
                    request.metadata.created += fastrand::choice([0, 0, 0, 1 << 25]).unwrap();
                    let made = bucket.back_up(&request, snapshot, &|_| Ok(())).await?;
                    self.made.lock().unwrap().insert(made.id);
                }
                Job::Delete(id) => delete(*id).await?,
                Job::Verify(id) => {
                    bucket.open(*id).await?.verify(&|_| Ok(())).await?;
                }
                Job::Prune(retention) => {
                    let backups = bucket.backups(None, false, None).await?;
                    let backups = backups.into_iter().map(|it| (it.id, it.created));
                    for id in retention.expired(backups, self.present.number * 60) {
                        delete(id).await?;
                    }
                }
            }
            Ok(())
        };
        match outcome.await {
            Ok(()) | Err(Error::NotFound(_)) => {}
            // A listing that a deletion overtakes may show only the first record.
            Err(Error::Unfinished(_)) if matches!(job, Job::Verify(id) if self.was_deleted(*id)) => {
            }
            Err(Error::Deleted(id)) if self.was_deleted(id) => {}
            Err(Error::Unreachable { .. } | Error::SpaceNotFreed { .. }) if line.is_cut() => {}
            Err(error) if !matches!(job, Job::BackUp(..)) && self.culprit(&error).is_some() => {}
            Err(error) => panic!("{job:?}: {error}"),
        }
    }

    /// The harmed object that an error names.
    fn culprit(&self, error: &Error) -> Option<(&Path, Harm)> {
        let message = error.to_string();
        let mut harmed = self.harmed.iter();
        let found = harmed.find(|(key, _)| message.contains(key.as_ref()));
        found.map(|(key, harm)| (key, *harm))
    }

    async fn harm(&mut self) {
        let mut keys = self.server.keys().await;
        keys.retain(|it| it.as_ref().contains("/data/") && !self.harmed.contains_key(it));
        for _ in 0..fastrand::u8(..3) {
            if let Some(key) = fastrand::choice(&keys).cloned() {
                let harm = fastrand::choice(Harm::ALL).unwrap();
                harm.apply(&self.server, &key).await;
                keys.remove(&key);
                self.harmed.insert(key, harm);
            }
        }
    }

    /// A backup that is not among `old` may fail only for rot that nobody had found before it began.
    async fn check_damaged_backups(&self, old: &BTreeSet<Uuid>, before: &BTreeSet<Path>) -> usize {
        let bucket = self.line().bucket();
        let listed = async || bucket.backups(None, false, None).await.unwrap();
        let mut restored = 0;
        for backup in listed().await {
            let is_new = !old.contains(&backup.id);
            // Some damage is left for a later backup to find.
            if backup.status == BackupStatus::Unreadable || !is_new && fastrand::bool() {
                continue;
            }
            let outcome = restore(&bucket, backup.id).await;
            let mut now = listed().await.into_iter();
            let status = now.find(|it| it.id == backup.id).unwrap().status;
            let Err(error) = outcome else {
                assert_eq!(outcome.unwrap(), self.contents[&backup.snapshot]);
                assert_eq!(status, BackupStatus::Complete);
                restored += 1;
                continue;
            };
            let (key, harm) = self.culprit(&error).unwrap_or_else(|| panic!("{error}"));
            if !matches!(error, Error::Archived(_)) {
                assert_eq!(status, BackupStatus::Damaged, "{error}");
            }
            let mark = Path::from(key.as_ref().replace("/data/", "/damaged/"));
            let was_hidden = harm == Harm::Rot && !before.contains(&mark);
            assert!(!is_new || was_hidden, "{harm:?} was built on: {error}");
        }
        restored
    }

    /// Returns how many there are.
    async fn check_listed_backups(&self) -> usize {
        let bucket = self.line().bucket();
        let mut listed = bucket.backups(None, false, None).await.unwrap();
        listed.retain(|it| it.status == BackupStatus::Complete);
        for backup in &listed {
            let restored = restore(&bucket, backup.id).await.unwrap();
            assert_eq!(restored, self.contents[&backup.snapshot]);
        }
        let (made, deleted) = (self.made.lock().unwrap(), self.deleted.lock().unwrap());
        for id in made.difference(&deleted) {
            assert!(listed.iter().any(|it| it.id == *id), "{id} has vanished");
        }
        listed.len()
    }

    /// Whatever no check of a listed backup reads is an orphan.
    async fn check_no_orphan(&self) {
        let line = self.line();
        for backup in line.bucket().backups(None, false, None).await.unwrap() {
            let stored = line.bucket().open(backup.id).await.unwrap();
            stored.verify(&|_| Ok(())).await.unwrap();
        }
        let keys = self.server.keys().await;
        assert_eq!(keys, *line.read.lock().unwrap());
    }

    /// What a cut left goes with the volume's next deletion.
    async fn recover(&mut self) {
        let (bucket, snapshot) = (self.line().bucket(), self.snapshot());
        let (request, on_progress) = (snapshot.request(None), |_| Ok(()));
        let last = bucket
            .back_up(&request, &snapshot, &on_progress)
            .await
            .unwrap();
        let mut spare = bucket.backups(None, true, None).await.unwrap();
        let finished = bucket.backups(None, false, None).await.unwrap();
        spare.extend(
            finished
                .into_iter()
                .filter(|it| it.status != BackupStatus::Complete),
        );
        for backup in spare.into_iter().chain([last]) {
            self.carry_out(&Job::Delete(backup.id), self.line()).await;
        }
    }
}

async fn live(with_cuts: bool) -> usize {
    let (mut world, mut restored) = (World::default(), 0);
    for _ in 0..ROUNDS {
        let jobs = world.plan().await;
        let line = || match with_cuts && fastrand::bool() {
            true => Line::new(&world.server, fastrand::i64(0..90)),
            false => world.line(),
        };
        join_all(jobs.iter().map(|job| world.carry_out(job, line()))).await;
        restored += world.check_listed_backups().await;
        if !with_cuts {
            world.check_no_orphan().await;
        }
    }
    world.recover().await;
    world.check_no_orphan().await;
    restored + world.check_listed_backups().await
}

async fn live_with_damage() -> usize {
    let (mut world, mut restored) = (World::default(), 0);
    let bucket = world.line().bucket();
    let ids = async |unfinished| {
        let listed = bucket.backups(None, unfinished, None).await.unwrap();
        BTreeSet::from_iter(listed.iter().map(|it| it.id))
    };
    for _ in 0..ROUNDS {
        world.harm().await;
        let (old, before) = (ids(false).await, world.server.keys().await);
        let jobs = world.plan().await;
        let line = || match fastrand::u8(..4) {
            0 => Line::new(&world.server, fastrand::i64(0..90)),
            _ => world.line(),
        };
        join_all(jobs.iter().map(|job| world.carry_out(job, line()))).await;
        restored += world.check_damaged_backups(&old, &before).await;
    }
    // Once every backup is deleted, neither an object nor a mark is left.
    world.server.archived.lock().unwrap().clear();
    let snapshot = world.snapshot();
    (world.carry_out(&Job::BackUp(snapshot, None), world.line())).await;
    for unfinished in [false, true] {
        for id in ids(unfinished).await {
            world.carry_out(&Job::Delete(id), world.line()).await;
        }
    }
    assert_eq!(world.server.keys().await, BTreeSet::new());
    restored
}

async fn live_many(live: impl AsyncFn() -> usize) {
    let histories = std::env::var("DAVIT_HISTORIES").map_or(40, |it| it.parse().unwrap());
    let first = std::env::var("DAVIT_SEED").map_or(fastrand::u32(..), |it| it.parse().unwrap());
    let mut restored = 0;
    for seed in (u64::from(first)..).take(histories) {
        eprintln!("seed {seed}");
        fastrand::seed(seed);
        restored += live().await;
    }
    eprintln!("{histories} histories, {restored} restores");
    assert!(restored > histories);
}

#[tokio::test]
async fn when_calls_overlap_every_listed_backup_restores_and_no_object_is_orphaned() {
    live_many(async || live(false).await).await;
}

#[tokio::test]
async fn the_same_holds_when_calls_are_cut_off() {
    live_many(async || live(true).await).await;
}

#[tokio::test]
async fn no_backup_builds_on_damage_that_can_be_known_and_none_hides_it() {
    live_many(live_with_damage).await;
}
