//! The simulated world, its time line and its network.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use davit_mirror::{Effect, Event, LossId, PersistedState, RegionSet, Task};
use davit_policy::failover;
use davit_policy::volume::MirrorStatus;
use davit_types::membership::{Membership, SnapshotId};
use davit_types::mirror::MirrorSpec;
use fastrand::Rng;
use jiff::Timestamp;
use uuid::Uuid;

use crate::drive::{BLOCK, Data, Drive};
use crate::host::{CONTROLLER, ENDPOINTS, Host, HostId, host_id, host_name, node_id};
use crate::oracle::Oracle;
use crate::profile::Profile;
use crate::state::{Clients, Controller};

const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

#[derive(Debug)]
pub enum Action {
    /// For whichever node runs on the host by then.
    Arrival(HostId, Event<Data>),
    /// This action and the next two are for one run of a host.
    Local(HostId, u64, Event<Data>),
    Task(HostId, u64, Task<Data>),
    Store(HostId, u64, PersistedState),
    Start(HostId),
    RepairDrive(HostId),
    /// From the controller to a host, and the next two from a host to the controller.
    Update(HostId, MirrorSpec),
    Report(HostId),
    SnapshotTaken(SnapshotId),
    /// The controller looks at every host, and reconciles.
    Poll,
    Request,
    Fault,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    pub events: u64,
    pub faults: u64,
    pub reads: u64,
    pub writes: u64,
    pub promotions: u64,
    pub joins: u64,
    pub removals: u64,
    pub snapshots: u64,
    pub restores: u64,
}

impl Stats {
    pub fn add(&mut self, other: &Self) {
        self.events += other.events;
        self.faults += other.faults;
        self.reads += other.reads;
        self.writes += other.writes;
        self.promotions += other.promotions;
        self.joins += other.joins;
        self.removals += other.removals;
        self.snapshots += other.snapshots;
        self.restores += other.restores;
    }
}

pub struct World {
    pub now: Duration,
    pub random: Rng,
    pub profile: Profile,
    pub hosts: Vec<Host>,
    pub controller: Controller,
    pub clients: Clients,
    pub oracle: Oracle,
    /// Until when messages from one endpoint to another are lost.
    pub partitioned_until: [[Duration; ENDPOINTS]; ENDPOINTS],
    pub stats: Stats,
    pub traced: bool,
    pub timeline: BTreeMap<(Duration, u64), Box<Action>>,
    scheduled: u64,
    pub effects: Vec<Effect<Data>>,
}

impl World {
    pub fn new(seed: u64, profile: Profile) -> Self {
        let legs = profile.legs;
        let others: Vec<_> = (1..legs).map(node_id).collect();
        let membership = Membership::new(node_id(0), &others, 5 * BLOCK);
        let (mut status, host) = (MirrorStatus::default(), |it| Some(host_name(host_id(it))));
        failover::adopt(&mut status, &membership, &[], host, START);
        let mut world = Self {
            now: Duration::ZERO,
            random: Rng::with_seed(seed),
            profile,
            hosts: Vec::new(),
            controller: Controller::new(status, START),
            clients: Clients::default(),
            oracle: Oracle::default(),
            partitioned_until: Default::default(),
            stats: Stats::default(),
            traced: false,
            timeline: BTreeMap::new(),
            scheduled: 0,
            effects: Vec::new(),
        };
        (0..legs).for_each(|_| world.add_host(Some(RegionSet::default())));
        for first in [Action::Poll, Action::Request, Action::Fault] {
            world.soon(world.profile.fault_interval, first);
        }
        world
    }

    pub fn add_host(&mut self, bitmap: Option<RegionSet>) {
        let (membership, joining) = (Arc::clone(&self.controller.membership), None);
        let drift = self.profile.drift;
        let rate = if self.random.bool() {
            1000 - drift
        } else {
            1000 + drift
        };
        let drive = Drive::new(
            PersistedState {
                membership,
                joining,
                loss: LossId::default(),
            },
            bitmap,
        );
        self.after(Duration::ZERO, Action::Start(self.hosts.len()));
        self.hosts.push(Host::new(drive, rate, self.oracle.stamp()));
    }

    /// The node of the next host that can get a leg, while there is one.
    pub fn spare_node(&self) -> Option<Uuid> {
        (self.hosts.len() < CONTROLLER).then(|| node_id(self.hosts.len()))
    }

    /// The hosts, and under the controller's number a witness without a leg.
    pub fn endpoints(&self) -> impl Iterator<Item = HostId> + use<> {
        (0..self.hosts.len()).chain([CONTROLLER])
    }

    /// Whether the controller can reach this endpoint.
    pub fn answers(&self, host: HostId) -> bool {
        match host {
            CONTROLLER => self.now >= self.controller.restore.witness_away_until,
            _ => self.hosts[host].is_running(self.now) && !self.is_partitioned(host, CONTROLLER),
        }
    }

    pub fn controller_is_up(&self) -> bool {
        self.now >= self.controller.down_until
    }

    /// The controller's. Each restore takes a minute, which the hosts do not have to sit through.
    pub fn wall_clock(&self) -> Timestamp {
        START + self.now + Duration::from_mins(self.stats.restores)
    }

    pub fn trace(&self, text: std::fmt::Arguments) {
        if self.traced {
            println!("    {text}");
        }
    }

    pub fn is_injecting_faults(&self) -> bool {
        self.now < self.profile.fault_phase
    }

    /// Whether a fault of this probability happens now. None does after the fault phase.
    pub fn happens(&mut self, share: f64) -> bool {
        share > 0.0 && self.is_injecting_faults() && self.random.f64() < share
    }

    pub fn up_to(&mut self, max_delay: Duration) -> Duration {
        Duration::from_micros(self.random.u64(..=max_delay.as_micros() as u64))
    }

    pub fn after(&mut self, delay: Duration, action: Action) {
        self.scheduled += 1;
        self.timeline
            .insert((self.now + delay, self.scheduled), Box::new(action));
    }

    pub fn soon(&mut self, max_delay: Duration, action: Action) {
        let delay = self.up_to(max_delay);
        self.after(delay, action);
    }

    pub fn is_partitioned(&self, from: HostId, to: HostId) -> bool {
        self.partitioned_until[from][to] > self.now
    }

    pub fn send(&mut self, from: HostId, to: HostId, arrival: Action) {
        let is_remote = from != to;
        if is_remote && (self.is_partitioned(from, to) || self.happens(self.profile.lost)) {
            return;
        }
        let max_delay = self.max_delay(is_remote.then_some(self.profile.late));
        self.soon(max_delay, arrival);
    }

    pub fn max_delay(&mut self, late_share: Option<f64>) -> Duration {
        if late_share.is_some_and(|share| self.happens(share)) {
            self.profile.timing.lease / self.random.u32(1..=4)
        } else {
            self.profile.latency
        }
    }
}
