//! Random histories of backups, deletions and retention that overlap and are cut off.
//! `DAVIT_HISTORIES` says how many.

#![allow(clippy::unwrap_used, clippy::panic)]

mod fixture;
mod snapshot;
mod store;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use davit_api::backup::BackupStatus;
use davit_backup::Error;
use davit_backup::retention::Retention;
use futures_util::TryStreamExt;
use futures_util::future::join_all;
use object_store::ObjectStore;
use object_store::memory::InMemory;
use uuid::Uuid;

use snapshot::{Content, Snapshot, restore};
use store::Line;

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
    objects: Arc<InMemory>,
    present: Snapshot,
    contents: BTreeMap<Uuid, Content>,
    /// The backups whose ids the caller chose, which it may ask for again.
    ordered: Vec<(Snapshot, Uuid)>,
    made: Mutex<BTreeSet<Uuid>>,
    doomed: Mutex<BTreeSet<Uuid>>,
}

impl World {
    fn line(&self) -> Line {
        Line::new(&self.objects, i64::MAX)
    }

    fn is_doomed(&self, id: Uuid) -> bool {
        self.doomed.lock().unwrap().contains(&id)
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
        let mut known = bucket.backups(None, false).await.unwrap();
        let mut ids: Vec<_> = known.iter().map(|it| it.id).collect();
        let whole = known.iter().filter(|it| it.status == BackupStatus::Whole);
        let whole: Vec<_> = whole.map(|it| it.id).collect();
        // The newest is the parent of what begins now.
        ids.extend(known.pop().map(|it| [it.id; 3]).into_iter().flatten());
        ids.extend(
            bucket
                .backups(None, true)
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
            self.doomed.lock().unwrap().insert(id);
            bucket.delete(id).await
        };
        let outcome = async {
            match job {
                Job::BackUp(snapshot, id) => {
                    let mut wish = snapshot.wish(*id);
                    (wish.compress, wish.full) = (fastrand::bool(), fastrand::u8(..8) == 0);
                    let made = bucket.back_up(&wish, snapshot, &|_| Ok(())).await?;
                    self.made.lock().unwrap().insert(made.id);
                }
                Job::Delete(id) => delete(*id).await?,
                Job::Verify(id) => {
                    bucket.open(*id).await?.verify(&|_| Ok(())).await?;
                }
                Job::Prune(retention) => {
                    let backups = bucket.backups(None, false).await?;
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
            Err(Error::Unfinished(_)) if matches!(job, Job::Verify(id) if self.is_doomed(*id)) => {}
            Err(Error::Deleted(id)) if self.is_doomed(id) => {}
            Err(Error::Unreachable { .. } | Error::SpaceKept { .. }) if line.is_cut() => {}
            Err(error) => panic!("{job:?}: {error}"),
        }
    }

    /// Returns how many there are.
    async fn check_listed_backups(&self) -> usize {
        let bucket = self.line().bucket();
        let mut listed = bucket.backups(None, false).await.unwrap();
        listed.retain(|it| it.status == BackupStatus::Whole);
        for backup in &listed {
            let restored = restore(&bucket, backup.id).await.unwrap();
            assert_eq!(restored, self.contents[&backup.snapshot]);
        }
        let (made, doomed) = (self.made.lock().unwrap(), self.doomed.lock().unwrap());
        for id in made.difference(&doomed) {
            assert!(listed.iter().any(|it| it.id == *id), "{id} has vanished");
        }
        listed.len()
    }

    /// Whatever no check of a listed backup reads is an orphan.
    async fn check_no_orphan(&self) {
        let line = self.line();
        for backup in line.bucket().backups(None, false).await.unwrap() {
            let stored = line.bucket().open(backup.id).await.unwrap();
            stored.verify(&|_| Ok(())).await.unwrap();
        }
        let keys = self.objects.list(None).map_ok(|it| it.location);
        let keys: BTreeSet<_> = keys.try_collect().await.unwrap();
        assert_eq!(keys, *line.read.lock().unwrap());
    }

    /// What a cut left goes with the volume's next deletion.
    async fn recover(&mut self) {
        let (bucket, snapshot) = (self.line().bucket(), self.snapshot());
        let (wish, watcher) = (snapshot.wish(None), |_| Ok(()));
        let last = bucket.back_up(&wish, &snapshot, &watcher).await.unwrap();
        let mut spare = bucket.backups(None, true).await.unwrap();
        let finished = bucket.backups(None, false).await.unwrap();
        spare.extend(
            finished
                .into_iter()
                .filter(|it| it.status != BackupStatus::Whole),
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
            true => Line::new(&world.objects, fastrand::i64(0..90)),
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

async fn live_many(with_cuts: bool) {
    let histories = std::env::var("DAVIT_HISTORIES").map_or(40, |it| it.parse().unwrap());
    let mut restored = 0;
    for _ in 0..histories {
        restored += live(with_cuts).await;
    }
    eprintln!("{histories} histories, {restored} restores");
    assert!(restored > histories);
}

#[tokio::test]
async fn when_calls_overlap_every_listed_backup_restores_and_no_object_is_orphaned() {
    live_many(false).await;
}

#[tokio::test]
async fn the_same_holds_when_calls_are_cut_off() {
    live_many(true).await;
}
