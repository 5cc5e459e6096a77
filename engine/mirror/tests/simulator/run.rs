//! The event loop, and the two phases of a history: under faults, and recovering from them.

use std::time::Duration;

use davit_mirror::{
    Change, DriveError, Effect, Event, Extent, Message, Node, PersistedState, Reporter, Request,
    RequestError, Task, ToHead,
};

use crate::drive::{BLOCK, BLOCKS, Data, Drive};
use crate::host::{CONTROLLER, ENDPOINTS, HostId, host_id, node_id};
use crate::violation::Violation;
use crate::world::{Action, World};

/// Far more than any recovery takes.
const RECOVERY_LIMIT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(250);

impl World {
    pub fn run_faults(&mut self) -> Result<(), Violation> {
        self.run_until(self.profile.fault_phase, |_| false)
            .map(drop)
    }

    /// Once faults end, I/O resumes, all legs become equal, and they hold what they should.
    pub fn recover(&mut self) -> Result<(), Violation> {
        let since = self.now;
        self.profile.blocks = self.profile.blocks.min(5);
        // A head may otherwise give up on a new leg before that can answer.
        self.profile.latency = self.profile.latency.min(self.profile.timing.drop_after / 5);
        self.expect("writes", |world| world.clients.last_success > since)?;
        self.clients.is_paused = true;
        self.expect("rest", Self::is_converged)?;
        self.clients.failures.clear();
        for block in 0..self.controller.membership.size / BLOCK {
            self.expect("service", |world| world.serving().is_some())?;
            self.submit(Request::Read(
                Extent::new(block * BLOCK..(block + 1) * BLOCK).unwrap(),
            ));
            self.expect("reads", |world| world.clients.pending.is_empty())?;
        }
        let is_unexplained = |it: &&RequestError| matches!(it, RequestError::Drive(_));
        if let Some(failure) = self.clients.failures.iter().find(is_unexplained) {
            return Err(Violation::FailedWithoutFault(*failure));
        }
        let now = self.oracle.stamp();
        let check = |drive: &Drive| self.check_values((0..BLOCKS).zip(drive.content), now, None);
        self.drives().try_for_each(check)?;
        self.check_legs()
    }

    pub fn expect(
        &mut self,
        what: &'static str,
        done: impl Fn(&Self) -> bool,
    ) -> Result<(), Violation> {
        self.run_until(RECOVERY_LIMIT, done)?
            .then_some(())
            .ok_or(Violation::NoRecovery(what))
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
                .timeline
                .first_entry()
                .filter(|it| it.key().0 <= deadline)
            else {
                self.now = deadline;
                return Ok(false);
            };
            let ((at, _), action) = next.remove_entry();
            self.now = at;
            if self.traced {
                println!("{at:?} {action:?}");
            }
            self.stats.events += 1;
            self.perform(*action)?;
        }
        Ok(true)
    }

    fn perform(&mut self, action: Action) -> Result<(), Violation> {
        match action {
            Action::Local(host, run, _)
            | Action::Task(host, run, _)
            | Action::Store(host, run, _)
                if self.hosts[host].run != run => {}
            Action::Arrival(host, _) | Action::Local(host, ..) | Action::Update(host, _)
                if self.hosts[host].paused_until > self.now =>
            {
                self.after(self.hosts[host].paused_until - self.now, action);
            }
            Action::Local(host, run, Event::Tick) if self.hosts[host].node.is_some() => {
                self.after(self.profile.tick, Action::Local(host, run, Event::Tick));
                if let Some(node) = self.hosts[host].reporter.retiring {
                    self.deliver(host, Event::Retire(node))?;
                }
                return self.deliver(host, Event::Tick);
            }
            Action::Arrival(host, event) | Action::Local(host, _, event) => {
                return self.deliver(host, event);
            }
            Action::Task(host, _, task) => return self.work(host, task),
            Action::Store(host, _, state) => self.store(host, state),
            Action::Start(host) => self.start(host),
            Action::RepairDrive(host) => {
                self.hosts[host].drive.repair();
                if std::mem::take(&mut self.hosts[host].is_offline) {
                    self.start(host);
                }
            }
            Action::Update(host, spec) => {
                self.hosts[host].reporter.retiring = spec.retire;
                return self.deliver(host, Event::NewMembership(spec.membership.into()));
            }
            Action::Report(host) => {
                self.hear(host);
                return self.reconcile();
            }
            Action::SnapshotTaken(id) => return self.command(Change::AddSnapshot(id)),
            Action::Poll => {
                self.after(POLL, Action::Poll);
                self.endpoints().for_each(|host| self.hear(host));
                return self.reconcile();
            }
            Action::Request => self.request(),
            Action::Fault => return self.inject_random_fault(),
        }
        Ok(())
    }

    pub fn start(&mut self, id: HostId) {
        let (host, timing) = (&mut self.hosts[id], self.profile.timing);
        if host.node.is_none() && !host.is_offline {
            host.run += 1;
            let (run, clock) = (host.run, host.clock(self.now));
            (host.reporter, host.report) = (Reporter::new(clock), None);
            // A real run number is random, so no two hosts share it.
            let unique = run * ENDPOINTS as u64 + id as u64;
            host.node = Some(Node::start(
                node_id(id),
                timing,
                unique,
                host.drive.startup_state(),
                clock,
            ));
            self.after(Duration::ZERO, Action::Local(id, run, Event::Tick));
        }
    }

    /// A step that fails may have been carried out all the same.
    fn work(&mut self, host: HostId, task: Task<Data>) -> Result<(), Violation> {
        self.hosts[host].drive.check_bounds(&task.step)?;
        let fails = self.happens(self.profile.failing);
        let mut result = Err(DriveError::Io);
        if !fails || self.random.bool() {
            result = self.hosts[host].drive.apply(&task.step);
        }
        let result = if fails { Err(DriveError::Io) } else { result };
        self.locally(host, Event::TaskDone { task, result });
        Ok(())
    }

    fn store(&mut self, host: HostId, state: PersistedState) {
        if self.hosts[host].drive.dead {
            self.hosts[host].is_offline = true;
            return self.crash(host, Duration::ZERO);
        }
        let fails = self.happens(self.profile.failing);
        if !fails || self.random.bool() {
            if state.loss != self.hosts[host].drive.state.loss {
                self.hosts[host].revoked_at = self.oracle.stamp();
            }
            self.hosts[host].drive.store(state);
        }
        self.locally(
            host,
            Event::Stored(if fails { Err(DriveError::Io) } else { Ok(()) }),
        );
    }

    fn locally(&mut self, host: HostId, event: Event<Data>) {
        self.soon(
            self.profile.latency / 4,
            Action::Local(host, self.hosts[host].run, event),
        );
    }

    fn deliver(&mut self, id: HostId, event: Event<Data>) -> Result<(), Violation> {
        if let Event::Received {
            from,
            message: Message::ToHead(ToHead::Opened { attempt, session, .. }),
        } = event
            // A head ignores the answer to what it had asked before it restarted.
            && attempt.run / ENDPOINTS as u64 == self.hosts[id].run
        {
            let sender = &mut self.hosts[host_id(from)];
            sender.loss_is_unknown &= session.run / ENDPOINTS as u64 != sender.run;
        }
        self.act_as_sidecar(id, &event)?;
        let host = &mut self.hosts[id];
        let (clock, mut effects) = (host.clock(self.now), std::mem::take(&mut self.effects));
        if let Some(node) = &mut host.node {
            node.handle(clock, event, &mut effects);
        }
        effects
            .drain(..)
            .try_for_each(|effect| self.effect(id, effect))?;
        self.effects = effects;
        let host = &mut self.hosts[id];
        let news = (host.node.as_ref()).and_then(|it| host.reporter.next_report(it, 0, clock));
        if news.is_some() {
            host.report = news;
            self.send(id, CONTROLLER, Action::Report(id));
        }
        self.check_one_head(id)
    }

    fn effect(&mut self, host: HostId, effect: Effect<Data>) -> Result<(), Violation> {
        self.trace(format_args!("{host}: {effect:?}"));
        let (run, clock) = (self.hosts[host].run, self.hosts[host].clock(self.now));
        match effect {
            Effect::Send { to, message } => {
                if let Message::ToHead(ToHead::Renewed { .. }) = message {
                    self.hosts[host].reporter.note_renewal(clock);
                }
                let (from, to) = (node_id(host), host_id(to));
                self.send(
                    host,
                    to,
                    Action::Arrival(to, Event::Received { from, message }),
                );
            }
            Effect::Run(task) => {
                let max_delay = self.max_delay(Some(self.profile.slow));
                self.soon(max_delay, Action::Task(host, run, task));
            }
            Effect::Store(state) => {
                let max_delay = self.max_delay(Some(self.profile.slow * 4.0));
                self.soon(max_delay, Action::Store(host, run, state));
            }
            Effect::RequestChange { seen, change } => {
                self.note_change_request(seen, change);
                self.hosts[host].reporter.request(seen, change, clock);
            }
            Effect::Complete { request_id, result } => {
                return self.complete(host, request_id, result);
            }
        }
        Ok(())
    }
}
