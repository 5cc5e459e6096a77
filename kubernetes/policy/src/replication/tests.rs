//! Plays a slot against two volumes of a few chunks.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use uuid::Uuid;

use super::*;
use crate::volume::Content;
use crate::{Outcome, Time};
use ReplicationAction::{Failback, Failover, Migration};

/// Each chunk holds the number of the write that made it.
type Data = [u32; 6];
/// The name of a snapshot's Volume, its round, and whether it is complete.
type Key = (String, i64, bool);

const INTERVAL: Duration = Duration::from_secs(60);
const SOURCE: &str = "source";

struct World {
    progress: SlotProgress,
    now: Time,
    volumes: BTreeMap<String, Data>,
    snapshots: BTreeMap<Key, (Data, Time)>,
    request: Option<SwitchRequest>,
    result: Option<SwitchResult>,
    is_source_down: bool,
    /// After how many chunks the next transfer fails.
    cut: Option<usize>,
    writes: u32,
}

impl World {
    fn new() -> Self {
        let mut progress = SlotProgress::default();
        progress.primary.name = SOURCE.to_owned();
        Self {
            progress,
            now: Time(Timestamp::UNIX_EPOCH),
            volumes: [(SOURCE.to_owned(), Data::default())].into(),
            snapshots: BTreeMap::new(),
            request: None,
            result: None,
            is_source_down: false,
            cut: None,
            writes: 0,
        }
    }

    fn replicating() -> Self {
        let mut world = Self::new();
        world.write(&[0, 1, 2]);
        world.run_until_idle();
        world
    }

    fn stage(&self) -> Option<SwitchStage> {
        self.progress.stage()
    }

    fn is_frozen(&self) -> bool {
        (self.stage())
            .is_some_and(|it| (SwitchStage::Freezing..SwitchStage::Confirming).contains(&it))
    }

    fn served(&self) -> Data {
        self.volumes[&self.progress.primary.name]
    }

    fn write(&mut self, chunks: &[usize]) {
        let data = self.volumes.get_mut(&self.progress.primary.name).unwrap();
        for chunk in chunks {
            self.writes += 1;
            // Some are trims.
            data[*chunk] = self.writes * u32::from(!self.writes.is_multiple_of(5));
        }
    }

    fn key(&self, snapshot: RoundSnapshot) -> Option<Key> {
        let volume = self.progress.replica(snapshot.role())?.name.clone();
        Some(match snapshot {
            RoundSnapshot::Complete(_, number) => (volume, number, true),
            RoundSnapshot::Diverged(number) => (volume, number, false),
        })
    }

    fn data(&self, snapshot: Option<RoundSnapshot>) -> Data {
        snapshot.map_or_else(Data::default, |it| self.snapshots[&self.key(it).unwrap()].0)
    }

    fn observe(&self) -> ObservedSlot {
        let side = |role, stands_by| ObservedReplica {
            health: match self.progress.replica(role) {
                Some(it) if it.name == SOURCE && self.is_source_down => {
                    Health::Unavailable("down".into())
                }
                Some(it) if self.volumes.contains_key(&it.name) => Health::Online,
                _ => Health::Absent,
            },
            stands_by,
            size: 1,
        };
        let taken = |snapshot| {
            let taken = ObservedRoundSnapshot {
                health: side(RoundSnapshot::role(snapshot), false).health,
                taken_at: self.snapshots.get(&self.key(snapshot)?)?.1,
                content: Content::Used,
                size: 1,
            };
            Some((snapshot, taken))
        };
        ObservedSlot {
            now: self.now,
            standby_stem: "replica".to_owned(),
            schedule: Ok(Schedule {
                interval: INTERVAL,
                retention: 2,
            }),
            mode: ReplicationMode::Migration,
            standby_location: Ok(Location {
                namespace: String::new(),
                cluster: Uuid::from_u128(1 - self.progress.primary.cluster.as_u128()),
                pool: String::new(),
            }),
            request: self.request.clone(),
            target_is_ahead: false,
            primary: side(Role::Primary, self.is_frozen()),
            standby: side(Role::Standby, true),
            snapshots: self
                .progress
                .desired_snapshots()
                .into_iter()
                .filter_map(taken)
                .collect(),
        }
    }

    /// Says whether there was anything to do.
    fn step(&mut self) -> bool {
        let wanted = self.progress.desired_snapshots().into_iter();
        let wanted: Vec<_> = wanted.filter_map(|it| self.key(it)).collect();
        self.snapshots.retain(|key, _| wanted.contains(key));
        let (slot, before) = (self.observe(), self.progress.clone());
        let step = next(&mut self.progress, &slot);
        let is_stored = matches!(step, Step::Store | Step::Finish(_));
        assert!(is_stored || before == self.progress, "{step:?}");
        let name = |role| before.replica(role).unwrap().name.clone();
        match step {
            Step::Store => {}
            Step::Stop(_) => return false,
            Step::Finish(result) => (self.result, self.request) = (Some(result), None),
            Step::CountClients => self.progress.enter(SwitchStage::Freezing),
            Step::CreateStandby => drop(self.volumes.insert(name(Role::Standby), Data::default())),
            Step::TakeSnapshot(snapshot) => {
                let taken = (self.volumes[&name(snapshot.role())], self.now);
                self.snapshots.insert(self.key(snapshot).unwrap(), taken);
            }
            Step::Transfer(transfer) => self.transfer(transfer, &name(Role::Standby)),
        }
        true
    }

    fn transfer(&mut self, Transfer { sent, diverged }: Transfer, to: &str) {
        let both = |it: Diff| (self.data(Some(it.snapshot)), self.data(it.since));
        let ((new, old), (diverged, base)) = (both(sent), diverged.map(both).unwrap_or_default());
        let differs =
            |chunk: &usize| new[*chunk] != old[*chunk] || diverged[*chunk] != base[*chunk];
        let chunks = Vec::from_iter((0..new.len()).filter(differs));
        let cut = self.cut.take();
        for chunk in chunks.iter().take(cut.unwrap_or(usize::MAX)) {
            self.volumes.get_mut(to).unwrap()[*chunk] = new[*chunk];
        }
        let outcome = cut.map_or(Ok(chunks.len() as u64), |_| Err("cut".to_owned()));
        self.progress.record_attempt(outcome, self.now);
    }

    fn run_until_idle(&mut self) {
        assert!((0..100).any(|_| !self.step()), "the slot never stops");
    }

    fn wait(&mut self, time: Duration) {
        self.now.0 += time;
        self.run_until_idle();
    }

    fn ask(&mut self, action: ReplicationAction) {
        self.writes += 1;
        self.request = Some(SwitchRequest {
            operation: self.writes.to_string(),
            action,
            delete_source: false,
        });
    }

    fn run(&mut self, action: ReplicationAction) -> Option<SlotOutcome> {
        self.ask(action);
        self.run_until_idle();
        self.result.take().map(|it| it.outcome)
    }
}

#[test]
fn a_round_comes_each_interval_sends_what_changed_and_the_target_keeps_its_share() {
    let mut world = World::replicating();
    for _ in 0..3 {
        let before = world.progress.base.clone();
        world.write(&[1]);
        world.wait(INTERVAL / 2);
        assert_eq!(world.progress.base, before);
        world.wait(INTERVAL / 2);
        assert_eq!(world.progress.base.as_ref().unwrap().bytes, 1);
    }
    let on_source = world.snapshots.keys().filter(|it| it.0 == SOURCE);
    assert_eq!((on_source.count(), world.snapshots.len()), (1, 3));
}

#[test]
fn a_failover_takes_half_a_transfer_back() {
    let mut world = World::replicating();
    let whole = world.served();
    world.write(&[0, 1, 4]);
    world.cut = Some(2);
    world.wait(INTERVAL);
    assert!(!world.volumes.values().any(|it| *it == whole));
    world.is_source_down = true;
    assert_eq!(world.run(Failover), Some(SlotOutcome::Succeeded));
    assert_eq!(world.served(), whole);
}

#[test]
fn what_cannot_be_done_or_is_done_already_changes_nothing() {
    let mut world = World::new();
    assert_eq!(world.run(Failover), Some(SlotOutcome::Failed));
    assert_eq!(world.run(Failback), Some(SlotOutcome::Skipped));
    assert_eq!(world.progress.primary.name, SOURCE);
    assert_eq!(world.run(Migration), Some(SlotOutcome::Succeeded));
    assert_eq!(world.run(Failover), Some(SlotOutcome::Skipped));
    assert_eq!(world.progress.side, PrimarySide::CutOver);
}

#[test]
fn a_freeze_that_is_blocked_is_given_up() {
    let mut world = World::replicating();
    world.ask(Migration);
    while world.stage() != Some(SwitchStage::Finishing) {
        world.step();
    }
    world.is_source_down = true;
    world.wait(Duration::ZERO);
    assert!(world.is_frozen());
    world.wait(Duration::from_secs(31));
    assert_eq!(world.result.take().unwrap().outcome, SlotOutcome::Failed);
    assert!(!world.is_frozen() && world.progress.primary.name == SOURCE);
}

#[test]
fn in_any_history_a_planned_switch_loses_nothing_and_a_failover_serves_a_whole_snapshot() {
    let mut swaps = BTreeMap::new();
    for seed in 0..200_u64 {
        let (mut world, mut state) = (World::new(), seed);
        let mut random = |below: usize| {
            state = (state.wrapping_mul(6_364_136_223_846_793_005)).wrapping_add(1);
            (state >> 33) as usize % below
        };
        let mut whole = None;
        for _ in 0..600 {
            match random(24) {
                0..4 if !world.is_frozen() => world.write(&[random(6)]),
                4 | 5 => world.now.0 += Duration::from_secs(20),
                6 => world.cut = Some(random(3)),
                7 => world.is_source_down = random(4) == 0,
                8 if world.request.is_none() => {
                    world.ask([Failover, Failback, Migration][random(3)])
                }
                9 if random(8) == 0 => world.request = None,
                // A user deletes one of the primary's snapshots.
                10 if random(8) == 0 => {
                    let number = world.progress.serial - random(2) as i64;
                    let key = world.key(RoundSnapshot::Complete(Role::Primary, number));
                    world.snapshots.remove(&key.unwrap());
                }
                _ => {}
            }
            let (before, served) = (world.progress.clone(), world.served());
            world.step();
            let base = world.progress.base.as_ref().map(|it| it.number);
            if base != before.base.map(|it| it.number) {
                let [sent, kept] = [Role::Primary, Role::Standby]
                    .map(|role| world.data(base.map(|it| RoundSnapshot::Complete(role, it))));
                assert_eq!(sent, kept, "seed {seed}");
                whole = Some(kept);
            }
            if world.progress.primary != before.primary {
                let action = before.switch.unwrap().action;
                let expected = if action == Failover {
                    whole
                } else {
                    Some(served)
                };
                assert_eq!(Some(world.served()), expected, "seed {seed}: {action:?}");
                *swaps.entry(format!("{action:?}")).or_insert(0) += 1;
            }
        }
    }
    assert!(
        swaps.len() == 3 && swaps.values().all(|count| *count > 50),
        "{swaps:?}"
    );
}

#[test]
fn a_freeze_is_given_up_also_if_nothing_says_why_it_does_not_advance() {
    let mut world = World::replicating();
    world.ask(Migration);
    while world.stage() != Some(SwitchStage::Finishing) {
        world.step();
    }
    let mut slot = world.observe();
    slot.standby.health = Health::Pending;
    assert_eq!(next(&mut world.progress, &slot), Step::Store);
    assert_eq!(next(&mut world.progress, &slot), rounds::wait());
    slot.now.0 += Duration::from_secs(91);
    let step = next(&mut world.progress, &slot);
    assert!(matches!(step, Step::Finish(it) if it.outcome == SlotOutcome::Failed));
    assert!(!world.is_frozen());
}

#[test]
fn a_failback_waits_until_the_old_source_serves_no_one() {
    let mut world = World::replicating();
    world.run(Failover);
    world.ask(Failback);
    world.step();
    let mut slot = world.observe();
    slot.standby.stands_by = false;
    next(&mut world.progress, &slot);
    let step = next(&mut world.progress, &slot);
    assert!(matches!(step, Step::Stop(Outcome::Blocked(_))), "{step:?}");
    assert_eq!(world.progress.round, None);
}
