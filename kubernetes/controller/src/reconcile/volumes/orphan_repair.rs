//! Gives a snapshot whose volume is gone as many copies as the stripe asks for. The target's agent
//! fetches each, in a task that is named in the status first.

use std::time::Duration;

use davit_api::replication::{SendSession, Sender, SnapshotDiff};
use davit_api::snapshot_copy::{SnapshotCopy, SnapshotKey};
use davit_api::{self as api, Code, SnapshotIdentity, Task};
use davit_client::Method;
use davit_policy::{Cause, Reason};
use davit_resources::{ArrivingCopy, Leg, LegState, REDUNDANT, Reason as Obstacle, Snapshot};
use serde_json::json;
use uuid::Uuid;

use super::hitch::{Halt, Hitch, agent_of, hitch};
use super::orphans::{Copies, CopyState};
use super::snapshot::Pass;
use super::{snapshotting, spread};
use crate::agents::Agent;
use crate::names::AGENT_TLS_NAME;
use crate::runtime::conditions;

/// More would only share the same drives and links.
const AT_ONCE: usize = 4;
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_mins(10);

impl Pass<'_> {
    /// Says whether there is nothing left to do.
    pub async fn repair(&mut self, copies: &Copies) -> Result<bool, Halt> {
        if !copies.all.is_empty() {
            self.status.legs = copies.all.iter().map(|it| it.leg.clone()).collect();
        }
        let (uuid, targets) = (self.status.uuid.ok_or(Halt::Unknown)?, copies.targets());
        let mut trouble = None;
        match (self.status.arriving.clone(), copies.surplus()) {
            (Some(arriving), _) if arriving.failed_at.is_none() => {
                self.follow(&arriving, copies.source()).await?;
            }
            (_, Some(leg)) => match self.delete_copy(leg, uuid).await {
                Err(Halt::Hitch(Hitch(_, why))) => trouble = Some(why),
                deleted => deleted?,
            },
            _ if targets.is_empty() => self.status.arriving = None,
            (None, _) => self.announce(targets.first().copied()).await?,
            (Some(failed), _) if is_due(&failed) => {
                (self.announce(spread::next_after(targets, failed.node))).await?;
            }
            _ => {}
        }
        let shortfall = shortfall(copies, self.status.arriving.as_ref(), trouble);
        let generation = self.snapshot.metadata.generation;
        conditions::set_unless(
            &mut self.status.conditions,
            generation,
            REDUNDANT,
            shortfall.as_ref(),
        );
        Ok(shortfall.is_none() && self.status.arriving.is_none() && copies.surplus().is_none())
    }

    /// The snapshots of one volume go one after another, so that each can build on the last.
    async fn announce(&mut self, target: Option<&spread::Site>) -> Result<(), Halt> {
        let shared = self.shared;
        let _alone = shared.announcing_copy.lock().await;
        let is_arriving = |it: &Snapshot| {
            let arriving = it.status.as_ref().and_then(|it| it.arriving.as_ref());
            arriving.is_some_and(|it| it.failed_at.is_none())
        };
        let others = shared.snapshots.filter(is_arriving);
        let mut statuses = others.iter().flat_map(|it| &it.status);
        if others.len() >= AT_ONCE || statuses.any(|it| it.volume_uuid == self.status.volume_uuid) {
            return Ok(());
        }
        let failures = self.status.arriving.as_ref().and_then(|it| it.failures);
        self.status.arriving = target.map(|site| ArrivingCopy {
            host: site.host.clone(),
            node: site.node,
            task: Uuid::new_v4(),
            failed_at: None,
            message: None,
            failures,
        });
        Ok(self.save().await?)
    }

    async fn follow(&mut self, arriving: &ArrivingCopy, source: Option<&Leg>) -> Result<(), Halt> {
        match self.has_arrived(arriving, source).await {
            Ok(false) => {}
            Ok(true) => {
                self.status.arriving = None;
                let text = format!("the snapshot has been copied to {}", arriving.host);
                self.context.note(&self.snapshot, "CopyAdded", text).await;
            }
            Err(Halt::Hitch(Hitch(_, why))) => {
                self.status.arriving = Some(ArrivingCopy {
                    failed_at: Some(davit_policy::Time(conditions::now().0)),
                    message: Some(conditions::shortened(&why)),
                    failures: Some(arriving.failures.unwrap_or(0).saturating_add(1)),
                    ..arriving.clone()
                });
            }
            Err(halt) => return Err(halt),
        }
        Ok(())
    }

    async fn has_arrived(
        &self,
        arriving: &ArrivingCopy,
        source: Option<&Leg>,
    ) -> Result<bool, Halt> {
        let agent = agent_of(self.context, &leg_of(arriving))?;
        let task = match agent
            .call::<Task>(Method::GET, &task_path(arriving), None)
            .await
        {
            Err(error) if error.code() == Some(Code::NotFound) => {
                self.start(&agent, arriving, source.ok_or_else(unreadable)?)
                    .await?
            }
            found => found?,
        };
        if let Some(problem) = task.error {
            return Err(hitch(Obstacle::AgentFailed, problem).into());
        }
        if task.status.is_final() {
            self.await_report(&agent).await;
        }
        Ok(task.status.is_final())
    }

    async fn await_report(&self, agent: &Agent) {
        let uuid = self.status.uuid.unwrap_or_default();
        agent.until(|it| it.snapshots.contains_key(&uuid)).await;
    }

    async fn start(
        &self,
        target: &Agent,
        arriving: &ArrivingCopy,
        source: &Leg,
    ) -> Result<Task, Halt> {
        let (source, uuid) = (
            agent_of(self.context, source)?,
            self.status.uuid.unwrap_or_default(),
        );
        let original = source.report().snapshots.get(&uuid).cloned();
        let original = original.ok_or_else(unreadable)?;
        let is_target = |it: &&api::Node| it.uuid == arriving.node;
        let node = target
            .report()
            .nodes
            .values()
            .find(is_target)
            .map(|it| it.name.clone());
        let node = node.ok_or(Halt::Unknown)?;
        let since = base(
            &original,
            &siblings(&source, &original),
            &siblings(target, &original),
            &node,
        );

        let path = format!("/v1/volumes/{}", original.volume_uuid);
        let SnapshotKey { key } =
            (source.call(Method::POST, &format!("{path}/snapshots/{uuid}/key"), None)).await?;
        let difference = json!(SnapshotDiff {
            snapshot: uuid,
            since
        });
        let session: SendSession = (source.call(
            Method::POST,
            &format!("{path}/shipments"),
            Some(&difference),
        ))
        .await?;
        let copy = json!(SnapshotCopy {
            snapshot: SnapshotIdentity {
                uuid,
                name: original.name,
                volume: original.volume,
                volume_uuid: original.volume_uuid,
                created: original.created,
                epoch: original.epoch,
            },
            since,
            key,
            id: arriving.task,
            sender: Sender {
                address: source.address,
                name: AGENT_TLS_NAME.to_owned(),
                ca: self.context.identity.authority.certificate.clone(),
            },
            session,
        });
        let path = format!("/v1/nodes/{node}/snapshots");
        Ok(target.call(Method::POST, &path, Some(&copy)).await?)
    }

    async fn delete_copy(&self, leg: &Leg, uuid: Uuid) -> Result<(), Halt> {
        let agent = agent_of(self.context, leg)?;
        let copy = agent.report().snapshots.get(&uuid).cloned();
        Ok(snapshotting::delete_copy(&agent, &copy.ok_or(Halt::Unknown)?).await?)
    }

    /// For a snapshot that is being deleted. Gives the place of a copy that may have been made.
    pub async fn stop_copying(&self) -> Result<Option<Leg>, Halt> {
        let Some(arriving) = (self.status.arriving.as_ref()).filter(|it| it.failed_at.is_none())
        else {
            return Ok(None);
        };
        let (leg, path) = (leg_of(arriving), task_path(arriving));
        if let Ok(agent) = agent_of(self.context, &leg) {
            let _may_have_ended = agent.call::<Task>(Method::DELETE, &path, None).await;
            match agent.call::<Task>(Method::GET, &path, None).await {
                Err(error) if error.code() == Some(Code::NotFound) => {}
                Err(error) => return Err(error.into()),
                Ok(task) if !task.status.is_final() => return Err(Halt::Unknown),
                Ok(task) if task.error.is_none() => self.await_report(&agent).await,
                Ok(_) => {}
            }
        }
        Ok(Some(leg))
    }
}

fn leg_of(arriving: &ArrivingCopy) -> Leg {
    Leg::new(arriving.host.clone(), arriving.node, LegState::Syncing)
}

fn task_path(arriving: &ArrivingCopy) -> String {
    format!("/v1/tasks/{}", arriving.task)
}

fn unreadable() -> Hitch {
    hitch(Obstacle::Offline, "none of its copies can be read")
}

fn is_due(failed: &ArrivingCopy) -> bool {
    let pause = pause_after(failed.failures.unwrap_or(1));
    (failed.failed_at.as_ref())
        .is_none_or(|at| conditions::age(&at.0.into(), &conditions::now()) >= pause)
}

fn pause_after(failures: i32) -> Duration {
    (FIRST_PAUSE * (1 << (failures.clamp(1, 16) - 1))).min(LONGEST_PAUSE)
}

fn siblings(agent: &Agent, of: &api::Snapshot) -> Vec<api::Snapshot> {
    let is_sibling = |it: &&api::Snapshot| {
        it.volume_uuid == of.volume_uuid
            && it.uuid != of.uuid
            && it.status == api::VolumeStatus::Online
    };
    agent
        .report()
        .snapshots
        .values()
        .filter(is_sibling)
        .cloned()
        .collect()
}

/// The nearest in time of the snapshots that both sides have. Only what differs from it is sent.
fn base(
    original: &api::Snapshot,
    on_source: &[api::Snapshot],
    on_target: &[api::Snapshot],
    node: &api::Name,
) -> Option<Uuid> {
    let usable = on_source.iter().filter(|it| {
        it.drive == original.drive
            && it.size <= original.size
            && on_target
                .iter()
                .any(|there| there.uuid == it.uuid && there.node == *node)
    });
    let nearest = usable.min_by_key(|it| it.created.abs_diff(original.created));
    nearest.map(|it| it.uuid)
}

fn shortfall(
    copies: &Copies,
    arriving: Option<&ArrivingCopy>,
    trouble: Option<String>,
) -> Option<Cause> {
    let (count, wanted) = (copies.nodes(&[CopyState::Online]).len(), copies.desired);
    let away = copies.all.iter().find(|it| it.state == CopyState::Away);
    let (reason, detail) = match (arriving, away) {
        _ if count >= wanted => return None,
        (Some(ArrivingCopy { host, message, .. }), _) => match message {
            Some(why) => (
                Reason::CopyFailed,
                format!("copying to {host} has failed: {why}"),
            ),
            None => (Reason::Syncing, format!("it is being copied to {host}")),
        },
        (None, Some(copy)) => (
            Reason::LegOut,
            format!("the one on {} is out", copy.leg.host),
        ),
        _ if copies.source().is_none() => (Reason::LegMissing, unreadable().1),
        _ if copies.targets().is_empty() => (
            Reason::LegMissing,
            trouble.unwrap_or_else(|| "no node can take another".to_owned()),
        ),
        _ => (Reason::LegMissing, "it waits for its turn".to_owned()),
    };
    let message = format!("{count} of {wanted} copies are online and staying; {detail}");
    Some(reason.because(message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_doubles_up_to_ten_minutes() {
        let pauses = [1, 2, 7, 8, i32::MAX].map(|it| pause_after(it).as_secs());
        assert_eq!(pauses, [5, 10, 320, 600, 600]);
    }
}
