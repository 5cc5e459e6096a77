//! Giving a volume a further leg. It is named in the status, then made, and then recorded.

use davit_api::membership::MAX_SNAPSHOTS;
use davit_api::mirror::{Introduction, NewLeg};
use davit_api::{self as api, Code};
use davit_client::Method;
use davit_mirror::Change;
use davit_resources::{
    KeptSnapshot, Leg, LegState, Placement, Reason as Obstacle, RelocationPhase,
};
use uuid::Uuid;

use super::hitch::{Halt, Hitch, agent_of, hitch};
use super::mirroring::briefly;
use super::record;
use super::sight::{Presence, Sight};
use super::volume::Pass;
use super::{moving, placement, spread};
use crate::agents::Agent;
use crate::runtime::sync::lock;

impl Pass<'_> {
    /// Finds a place for one more leg, on `pin` if that is given, beside all but the one `leaving`.
    pub fn recruit(&self, pin: Option<Uuid>, leaving: Option<Uuid>) -> Result<Leg, Hitch> {
        let (status, pool) = (&self.status, self.pool()?);
        let cluster = self.cluster(&pool)?;
        let (_, mut nodes) = self.survey(&lock(&self.shared.ledger), &pool, &cluster)?;
        let sites = spread::sites(self.context, &cluster);
        let staying = status
            .legs
            .iter()
            .map(|leg| leg.node)
            .filter(|it| Some(*it) != leaving);
        let staying: Vec<_> = staying.collect();
        nodes.retain(|it| {
            let mut taken = status.legs.iter().chain(&status.leftovers);
            placement::is_apart(&sites, it.node, &staying) && taken.all(|leg| leg.host != it.host)
        });
        if nodes.iter().all(|it| pin.is_some_and(|pin| pin != it.node)) {
            let which = pin.map_or("no node".to_owned(), |it| {
                format!("node {it} is not one that")
            });
            let why = format!("{which} can be reached and lies apart from the volume's other legs");
            return Err(hitch(Obstacle::NoCapacity, why));
        }
        let wish = Placement {
            node: pin,
            ..Placement::default()
        };
        let best = placement::choose(&nodes, &wish, None, status.size.unwrap_or_default())?;
        Ok(Leg {
            seat: record::vacant_seat(status),
            ..Leg::new(best.host.clone(), best.node, LegState::Syncing)
        })
    }

    pub fn announce_leg(&mut self, pin: Option<Uuid>) -> bool {
        let leaving = moving::underway(&self.status).and_then(|it| it.from);
        match self.recruit(pin, leaving) {
            Ok(leg) => self.status.arriving = Some(leg).filter(|it| it.seat.is_some()),
            Err(Hitch(_, why)) => self.note_vacancy(why),
        }
        // Others that choose meanwhile must see this one.
        let mut claimed = self.volume.clone();
        claimed.status = Some(self.status.clone());
        lock(&self.shared.ledger).note(&claimed);
        self.status.arriving.is_some()
    }

    pub async fn build_leg(&mut self) -> Result<bool, Halt> {
        let (Some(leg), Some(head)) = (self.status.arriving.clone(), self.head_sight()) else {
            return Ok(false);
        };
        let Some((source, original)) = head.running() else {
            return Ok(false);
        };
        let build = async {
            let introduction = introduction(source, original.uuid).await?;
            let order = self.leg_order(&leg, original, introduction).await?;
            self.make_leg(&leg, &order).await
        };
        match build.await {
            Ok(Ok(())) => return Ok(true),
            Ok(Err(why)) => {
                self.note_vacancy(why.1.clone());
                if moving::underway(&self.status).is_some_and(|it| it.to == leg.node) {
                    self.enter(RelocationPhase::Undoing, Some(why.1.clone()));
                }
                lock(&self.shared.ledger).note_refusal(&self.volume, leg.node, why);
                return Ok(self.dismiss_leg());
            }
            Err(Halt::Hitch(Hitch(_, why))) => self.note_vacancy(why),
            Err(Halt::Unknown) => {}
            Err(halt) => return Err(halt),
        }
        Ok(false)
    }

    /// The body of the `PUT` that makes a leg like `original`.
    pub async fn leg_order(
        &self,
        leg: &Leg,
        original: &api::Volume,
        introduction: Introduction,
    ) -> Result<api::VolumeSpec, Halt> {
        let (pool, mirror) = (
            self.pool()?,
            record::spec(&self.status, None).ok_or(Halt::Unknown)?,
        );
        let mut order = self
            .order(&pool, &self.wish(&pool), mirror.membership.size)
            .await?;
        (order.uuid, order.encryption) = (Some(original.uuid), Some(original.encryption));
        let slot = record::seat_of(leg);
        order.leg = Some(Box::new(NewLeg {
            mirror,
            slot,
            introduction,
        }));
        Ok(order)
    }

    /// The inner error is the target's refusal, after which another node is to be tried.
    async fn make_leg(
        &self,
        leg: &Leg,
        order: &api::VolumeSpec,
    ) -> Result<Result<(), Hitch>, Halt> {
        let agent = agent_of(self.context, leg)?;
        // A move has named its target, and so sits out what will pass.
        let is_patient = moving::underway(&self.status).is_some_and(|it| it.to == leg.node);
        let made = match briefly(&agent, self.put_new(&agent, leg, order.clone())?).await {
            Ok(made) => made,
            Err(error) => {
                return match error.code() {
                    None => Err(error.into()),
                    Some(Code::Busy | Code::Interrupted) if is_patient => Err(error.into()),
                    Some(_) => Ok(Err((&error).into())),
                };
            }
        };
        agent
            .until(|report| report.volumes.contains_key(&made.uuid))
            .await;
        Ok(Ok(()))
    }

    pub async fn admit_leg(&mut self) -> Result<bool, Halt> {
        let (Some(leg), Some(head)) = (self.status.arriving.clone(), self.head_sight()) else {
            return Ok(false);
        };
        if let (Some((agent, found)), 1) = (head.running(), self.status.legs.len()) {
            let path = format!("/v1/volumes/{}/snapshots", found.uuid);
            let Ok(held) = briefly(agent, agent.call(Method::GET, &path, None)).await else {
                return Ok(false);
            };
            let snapshots = to_copy(&self.status.snapshots, held, found.uuid);
            if snapshots.len() > MAX_SNAPSHOTS {
                let why =
                    format!("a volume with over {MAX_SNAPSHOTS} snapshots cannot get another leg");
                self.note_vacancy(why.clone());
                return Ok(moving::underway(&self.status).is_some()
                    && self.enter(RelocationPhase::Undoing, Some(why)));
            }
            self.status.snapshots = snapshots;
        }
        self.commit(Change::Add(leg.node)).await
    }

    pub fn dismiss_leg(&mut self) -> bool {
        let leg = self.status.arriving.take();
        if leg
            .as_ref()
            .is_some_and(|it| self.sight(it).presence != Presence::Missing)
        {
            self.retire_secret();
        }
        self.status.leftovers.extend(leg.map(record::leftover));
        true
    }

    pub fn head_sight(&self) -> Option<Sight> {
        record::head(&self.status).map(|leg| self.sight(leg))
    }

    fn note_vacancy(&mut self, why: String) {
        self.explain(&why);
        self.vacancy = Some(why);
    }
}

pub async fn introduction(agent: &Agent, volume: Uuid) -> Result<Introduction, Halt> {
    let path = format!("/v1/volumes/{volume}/introduction");
    let given = briefly(agent, agent.call(Method::POST, &path, None)).await;
    // It is no fault of the node that was to get the leg.
    given.map_err(|error| hitch(Obstacle::AgentFailed, error).into())
}

/// A volume with one leg takes and deletes snapshots without its record.
fn to_copy(
    listed: &[KeptSnapshot],
    mut held: Vec<api::Snapshot>,
    volume: Uuid,
) -> Vec<KeptSnapshot> {
    held.retain(|it| it.volume_uuid == volume);
    held.sort_by_key(|it| it.created);
    let older = listed
        .iter()
        .filter(|kept| held.iter().any(|it| it.uuid == kept.uuid));
    let is_new =
        |it: &&api::Snapshot| it.epoch.is_none() && listed.iter().all(|kept| kept.uuid != it.uuid);
    let newer = held.iter().filter(is_new).map(|it| KeptSnapshot {
        uuid: it.uuid,
        epoch: 0,
        size: it.size,
    });
    older.copied().chain(newer).collect()
}
