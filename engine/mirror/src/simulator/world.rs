//! The simulated time line, on which nodes get their events and have their effects.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::checks::Violation;
use super::clients::Clients;
use super::controller::Controller;
use super::drive::{BLOCK, Data, Drive};
use super::host::{Host, HostId, host_id, node_id};
use super::oracle::Oracle;
use super::profile::Profile;
use crate::{
    Change, Effect, Epoch, Event, Fault, LegState, Member, Message, Node, Record, Regions,
    Standing, Task, ToHead,
};

/// With those that get a leg later, and the controller's.
pub const PLACES: usize = 7;
pub const CONTROLLER: HostId = PLACES - 1;

#[derive(Debug)]
pub enum Happening {
    /// For whichever node runs on the host by then.
    Arrival(HostId, Event<Data>),
    /// These are for one run of a host.
    Local(HostId, u64, Event<Data>),
    Work(HostId, u64, Task<Data>),
    Store(HostId, u64, Standing),
    Start(HostId),
    Mend(HostId),
    Ask(Epoch, Change),
    Oversight,
    Request,
    Trouble,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub events: u64,
    pub troubles: u64,
    pub reads: u64,
    pub writes: u64,
    pub promotions: u64,
    pub joins: u64,
    pub snapshots: u64,
    pub restores: u64,
}

impl Tally {
    pub fn add(&mut self, other: &Self) {
        self.events += other.events;
        self.troubles += other.troubles;
        self.reads += other.reads;
        self.writes += other.writes;
        self.promotions += other.promotions;
        self.joins += other.joins;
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
    /// Until when messages from one place to another are lost.
    pub parted: [[Duration; PLACES]; PLACES],
    pub tally: Tally,
    pub traced: bool,
    agenda: BTreeMap<(Duration, u64), Box<Happening>>,
    planned: u64,
    effects: Vec<Effect<Data>>,
}

impl World {
    pub fn new(seed: u64, profile: Profile) -> Self {
        let (legs, state) = (profile.legs, LegState::InSync);
        let member = |host| {
            (host < legs).then_some(Member {
                node: node_id(host),
                state,
            })
        };
        let record = Record {
            epoch: Epoch(1),
            head: node_id(0),
            legs: std::array::from_fn(member),
            size: 5 * BLOCK,
            snapshots: Vec::new(),
            gaps: Vec::new(),
        };
        let mut world = Self {
            now: Duration::ZERO,
            random: Rng::with_seed(seed),
            profile,
            hosts: Vec::new(),
            controller: Controller::new(record),
            clients: Clients::default(),
            oracle: Oracle::default(),
            parted: Default::default(),
            tally: Tally::default(),
            traced: false,
            agenda: BTreeMap::new(),
            planned: 0,
            effects: Vec::new(),
        };
        (0..legs).for_each(|_| world.add_host(Some(Regions::default())));
        for first in [Happening::Oversight, Happening::Request, Happening::Trouble] {
            world.soon(world.profile.respite, first);
        }
        world
    }

    pub fn add_host(&mut self, marks: Option<Regions>) {
        let (record, joining) = (Arc::clone(&self.controller.record), None);
        let drift = self.profile.drift;
        let rate = if self.random.bool() {
            1000 - drift
        } else {
            1000 + drift
        };
        let drive = Drive::new(Standing { record, joining }, marks);
        self.after(Duration::ZERO, Happening::Start(self.hosts.len()));
        self.hosts.push(Host::new(drive, rate));
    }

    pub fn is_storming(&self) -> bool {
        self.now < self.profile.storm
    }

    /// Whether something that happens this often in a storm happens now.
    pub fn strikes(&mut self, share: f64) -> bool {
        share > 0.0 && self.is_storming() && self.random.f64() < share
    }

    pub fn up_to(&mut self, longest: Duration) -> Duration {
        Duration::from_micros(self.random.u64(..=longest.as_micros() as u64))
    }

    pub fn after(&mut self, delay: Duration, happening: Happening) {
        self.planned += 1;
        self.agenda
            .insert((self.now + delay, self.planned), Box::new(happening));
    }

    pub fn soon(&mut self, longest: Duration, happening: Happening) {
        let delay = self.up_to(longest);
        self.after(delay, happening);
    }

    pub fn is_parted(&self, from: HostId, to: HostId) -> bool {
        self.parted[from][to] > self.now
    }

    pub fn send(&mut self, from: HostId, to: HostId, arrival: Happening) {
        let is_remote = from != to;
        if is_remote && (self.is_parted(from, to) || self.strikes(self.profile.lost)) {
            return;
        }
        let longest = self.longest(is_remote.then_some(self.profile.late));
        self.soon(longest, arrival);
    }

    fn longest(&mut self, share_that_dawdles: Option<f64>) -> Duration {
        if share_that_dawdles.is_some_and(|share| self.strikes(share)) {
            self.profile.timing.lease / self.random.u32(1..=4)
        } else {
            self.profile.hop
        }
    }

    /// Says whether the condition came to hold in time.
    pub fn run_until(
        &mut self,
        limit: Duration,
        done: impl Fn(&Self) -> bool,
    ) -> Result<bool, Violation> {
        let deadline = self.now + limit;
        while !done(self) {
            let Some(next) = self
                .agenda
                .first_entry()
                .filter(|it| it.key().0 <= deadline)
            else {
                self.now = deadline;
                return Ok(false);
            };
            let ((at, _), happening) = next.remove_entry();
            self.now = at;
            if self.traced {
                println!("{at:?} {happening:?}");
            }
            self.tally.events += 1;
            self.happen(*happening)?;
        }
        Ok(true)
    }

    fn happen(&mut self, happening: Happening) -> Result<(), Violation> {
        match happening {
            Happening::Local(host, run, _)
            | Happening::Work(host, run, _)
            | Happening::Store(host, run, _)
                if self.hosts[host].run != run => {}
            Happening::Arrival(host, _) | Happening::Local(host, ..)
                if self.hosts[host].paused_until > self.now =>
            {
                self.after(self.hosts[host].paused_until - self.now, happening);
            }
            Happening::Local(host, run, Event::Tick) if self.hosts[host].node.is_some() => {
                self.after(self.profile.tick, Happening::Local(host, run, Event::Tick));
                return self.deliver(host, Event::Tick);
            }
            Happening::Arrival(host, event) | Happening::Local(host, _, event) => {
                return self.deliver(host, event);
            }
            Happening::Work(host, _, task) => return self.work(host, task),
            Happening::Store(host, _, standing) => self.store(host, standing),
            Happening::Start(host) => self.start(host),
            Happening::Mend(host) => self.hosts[host].drive.mend(),
            Happening::Ask(seen, change) => return self.decide(seen, change),
            Happening::Oversight => return self.oversee(),
            Happening::Request => self.request(),
            Happening::Trouble => return self.trouble(),
        }
        Ok(())
    }

    pub fn start(&mut self, id: HostId) {
        let (host, timing) = (&mut self.hosts[id], self.profile.timing);
        if host.node.is_none() {
            host.run += 1;
            let (run, clock) = (host.run, host.clock(self.now));
            // A real one is random, so no two hosts share it.
            let unique = run * PLACES as u64 + id as u64;
            host.node = Some(Node::start(
                node_id(id),
                timing,
                unique,
                host.drive.found(),
                clock,
            ));
            self.after(Duration::ZERO, Happening::Local(id, run, Event::Tick));
        }
    }

    /// A step that fails may have been carried out all the same.
    fn work(&mut self, host: HostId, task: Task<Data>) -> Result<(), Violation> {
        self.hosts[host].drive.check_bounds(&task.step)?;
        let fails = self.strikes(self.profile.failing);
        let mut result = Err(Fault::Drive);
        if !fails || self.random.bool() {
            result = self.hosts[host].drive.apply(&task.step);
        }
        let result = if fails { Err(Fault::Drive) } else { result };
        self.locally(host, Event::Worked { task, result });
        Ok(())
    }

    fn store(&mut self, host: HostId, standing: Standing) {
        let dead = self.hosts[host].drive.dead;
        let fails = dead || self.strikes(self.profile.failing);
        if !fails || !dead && self.random.bool() {
            self.hosts[host].drive.store(standing);
        }
        self.locally(
            host,
            Event::Stored(if fails { Err(Fault::Drive) } else { Ok(()) }),
        );
    }

    fn locally(&mut self, host: HostId, event: Event<Data>) {
        self.soon(
            self.profile.hop / 4,
            Happening::Local(host, self.hosts[host].run, event),
        );
    }

    fn deliver(&mut self, id: HostId, event: Event<Data>) -> Result<(), Violation> {
        if let Event::Received {
            from,
            message: Message::ToHead(ToHead::Opened { attempt, session, .. }),
        } = event
            // A head ignores the answer to what it had asked before it restarted.
            && attempt.run / PLACES as u64 == self.hosts[id].run
        {
            let sender = &mut self.hosts[host_id(from)];
            sender.loss_is_unknown &= session.run / PLACES as u64 != sender.run;
        }
        self.meddle(id, &event)?;
        let host = &mut self.hosts[id];
        let (clock, mut effects) = (host.clock(self.now), std::mem::take(&mut self.effects));
        if let Some(node) = &mut host.node {
            node.handle(clock, event, &mut effects);
        }
        effects
            .drain(..)
            .try_for_each(|effect| self.effect(id, effect))?;
        self.effects = effects;
        self.check_one_head(id)
    }

    fn effect(&mut self, host: HostId, effect: Effect<Data>) -> Result<(), Violation> {
        if self.traced {
            println!("    {host}: {effect:?}");
        }
        let run = self.hosts[host].run;
        match effect {
            Effect::Send { to, message } => {
                let (from, to) = (node_id(host), host_id(to));
                self.send(
                    host,
                    to,
                    Happening::Arrival(to, Event::Received { from, message }),
                );
            }
            Effect::Work(task) => {
                let longest = self.longest(Some(self.profile.slow));
                self.soon(longest, Happening::Work(host, run, task));
            }
            Effect::Store(standing) => {
                let longest = self.longest(Some(self.profile.slow * 4.0));
                self.soon(longest, Happening::Store(host, run, standing));
            }
            Effect::Ask { seen, change } => {
                self.note_ask(seen, change);
                self.send(host, CONTROLLER, Happening::Ask(seen, change));
            }
            Effect::Complete { ticket, result } => return self.complete(host, ticket, result),
        }
        Ok(())
    }
}
