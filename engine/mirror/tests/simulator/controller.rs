//! The controller's loop around the real failover policy, with simulated calls to the hosts.

use std::sync::Arc;

use davit_mirror::Change;
use davit_policy::Time;
use davit_policy::failover::{self, DesiredMirror, Plan, Step, Witnesses};
use davit_policy::volume::{Leg, LegState, Relocation, RelocationPhase};

use crate::host::{CONTROLLER, HostId, host_id, host_name, node_id};
use crate::violation::Violation;
use crate::world::{Action, World};

const STEPS_PER_RECONCILE: usize = 8;

impl World {
    pub fn reconcile(&mut self) -> Result<(), Violation> {
        if !self.controller_is_up() {
            return self.check_legs();
        }
        let desired = DesiredMirror {
            legs: self.profile.legs,
            rebuild_after: self.profile.rebuild_after,
            volume: None,
        };
        for _ in 0..STEPS_PER_RECONCILE {
            let observed = self.observe();
            match failover::plan(&self.controller.status, &desired, &observed) {
                Plan::Recover(newer) => {
                    self.trace(format_args!("the controller adopts {newer:?}"));
                    let (status, now) = (&mut self.controller.status, observed.now);
                    let host = |node| Some(host_name(host_id(node)));
                    failover::adopt(status, &newer, &observed.hosts, host, now);
                    // The memberships between the two are unknown, so no earlier one can come back.
                    self.controller.restore.past.clear();
                    self.controller.refresh_membership();
                }
                Plan::Grow(size) => drop(self.commit(Change::Grow(size))?),
                Plan::Proceed(actions) => {
                    self.inform_witnesses(actions.witnesses);
                    for (node, spec) in actions.updates {
                        let host = host_id(node);
                        self.send(CONTROLLER, host, Action::Update(host, spec));
                    }
                    if !self.take_first(actions.steps)? {
                        break;
                    }
                }
            }
        }
        self.check_legs()
    }

    fn take_first(&mut self, steps: Vec<Step>) -> Result<bool, Violation> {
        for step in steps {
            self.trace(format_args!("the policy asks for {step:?}"));
            if self.take(step)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Says whether the step was possible. Clients have every path, and no leg is ever missing.
    fn take(&mut self, step: Step) -> Result<bool, Violation> {
        let (head, spare) = (host_id(self.controller.membership.head), self.spare_node());
        let head_answers = self.answers(head) && !self.hosts[head].drive.dead;
        let now = self.wall_clock();
        let status = &mut self.controller.status;
        Ok(match step {
            Step::Change(change) | Step::ChangeIfMissing(_, change) => self.commit(change)?,
            Step::FailOver(_) if head_answers => false,
            Step::FailOver(node) | Step::HandOver(node) => self.commit(Change::Promote(node))?,
            Step::Replace(node) => spare.is_some() && self.commit(Change::Remove(node))?,
            // The real move would wait for its time limit first.
            Step::PlaceLeg(Some(node)) if Some(node) != spare || status.vacant_slot().is_none() => {
                self.take(Step::Enter(RelocationPhase::Undoing, None))?
            }
            Step::PlaceLeg(_) => {
                status.arriving = spare.zip(status.vacant_slot()).map(|(node, slot)| Leg {
                    slot: Some(slot),
                    ..Leg::new(host_name(host_id(node)), node, LegState::Syncing)
                });
                status.arriving.is_some()
            }
            Step::CreateLeg => {
                self.add_host(None);
                true
            }
            Step::AddLeg => match status.arriving.as_ref().map(|it| it.node) {
                Some(node) => self.commit(Change::Add(node))?,
                None => false,
            },
            Step::CancelLeg => status.arriving.take().is_some(),
            Step::Validate(_) => self.take(Step::Enter(RelocationPhase::Copying, None))?,
            Step::Enter(phase, message) => {
                status.enter_phase(phase, message, now);
                true
            }
        })
    }

    /// Says whether the policy has allowed the change.
    pub fn commit(&mut self, change: Change) -> Result<bool, Violation> {
        if !self.controller_is_up() {
            return Ok(false);
        }
        let (before, observed) = (self.controller.status.clone(), self.observe());
        let is_everyone_heard = self.is_everyone_heard();
        if failover::commit(
            &mut self.controller.status,
            change,
            is_everyone_heard,
            &observed,
        )
        .is_err()
        {
            return Ok(false);
        }
        self.controller.refresh_membership();
        self.trace(format_args!(
            "{change:?} makes {:?}",
            self.controller.membership
        ));
        self.controller.leaving.clear();
        self.controller.restore.lost = None;
        self.controller.restore.past.push(before);
        match change {
            Change::Promote(_) => self.stats.promotions += 1,
            Change::Join(_) => self.stats.joins += 1,
            Change::Remove(_) => self.stats.removals += 1,
            Change::AddSnapshot(_) => self.stats.snapshots += 1,
            // A restore may list it again.
            Change::RemoveSnapshot(id) => self.controller.snapshots.retain(|it| it.0 != id),
            _ => {}
        }
        self.check_legs().map(|()| true)
    }

    /// A change that a user asks for. A forced one need not be one that the policy would choose.
    pub fn command(&mut self, change: Change) -> Result<(), Violation> {
        self.commit(change)?;
        self.reconcile()
    }

    /// Begins to move this host's leg to a new host, or else aborts the move that is under way.
    pub fn begin_or_abort_move(&mut self, from: HostId) {
        let (spare, now) = (self.spare_node(), Time::new(self.wall_clock()));
        let (status, from) = (&mut self.controller.status, node_id(from));
        if let Some(active) = status.relocation.as_mut().filter(|it| !it.has_ended()) {
            active.abort = active.abort.or((self.random.u8(..4) == 0).then_some(true));
        } else if let Some(to) = spare.filter(|_| status.leg(from).is_some()) {
            status.relocation = Some(Relocation {
                by: String::new(),
                from: Some(from),
                to,
                lead: self.random.bool(),
                abort: None,
                phase: RelocationPhase::Preparing,
                since: now,
                message: None,
            });
        }
    }

    /// A note that is not awaited may never arrive.
    fn inform_witnesses(&mut self, witnesses: Witnesses) {
        if witnesses == Witnesses::Skip {
            return;
        }
        self.controller.restore.lost = None;
        if !self.profile.restores {
            return;
        }
        for host in self.endpoints() {
            let membership = &self.controller.membership;
            if self.controller.restore.witnessed[host].as_ref() != Some(membership)
                && self.answers(host)
                && (witnesses == Witnesses::InformAndWait || self.random.u8(..4) == 0)
            {
                self.controller.restore.witnessed[host] = Some(Arc::clone(membership));
            }
        }
    }

    /// A head is right to trust a leg whose power cut it has not heard of.
    pub fn note_change_request(&mut self, seen: u64, change: Change) {
        // The head may never have heard of a membership that was lost.
        let epochs = [
            self.controller.newest().epoch,
            self.controller.membership.epoch,
        ];
        let (true, Change::Drop(node)) = (epochs.contains(&seen), change) else {
            return;
        };
        self.controller.leaving.push(host_id(node));
        let mut others = self
            .controller
            .newest()
            .in_sync()
            .filter(|other| *other != node);
        if others.any(|other| self.hosts[host_id(other)].loss_is_unknown) {
            self.oracle
                .allow_loss(self.controller.in_sync() & !(1 << host_id(node)));
        }
    }

    pub fn note_power_cut(&mut self, host: HostId) {
        self.oracle.power_cut(host);
        let in_sync = self.controller.in_sync();
        self.oracle.allow_loss(in_sync);
        for leaving in &self.controller.leaving {
            self.oracle.allow_loss(in_sync & !(1 << leaving));
        }
    }
}
