//! Calls on volumes. Each is named by its name or by its UUID.

use std::collections::BTreeSet;
use std::sync::Arc;

use davit_api::{
    Code, DataKey, Name, NodeStatus, Origin, Problem, Snapshot, Volume, VolumeChange, VolumeStatus,
};
use davit_keys::{EXPORT_KEYS, Keys, UNEXPORTED_KEYS};
use davit_sidecar_protocol::{Command, CommandError, DesiredVolume};
use uuid::Uuid;

use super::wish::{self, PoolWish, Wish};
use super::{Agent, IfExists, await_loading, identity, placement, snapshots};
use crate::node::{Node, Turn};
use crate::sidecar::SidecarError;
use crate::tasks::TaskHandle;

/// A volume as it is during its node's turn.
pub(super) struct Taken {
    pub turn: Turn,
    pub volume: Volume,
    pub current: DesiredVolume,
}

/// Where a new volume goes, and with which key, plain and wrapped.
struct Site {
    turn: Turn,
    drive: Uuid,
    origin: Option<Uuid>,
    key: Option<(DataKey, String)>,
}

impl Agent {
    pub async fn list_volumes(&self) -> Vec<Volume> {
        Node::catch_up(self.nodes()).await;
        let mut volumes = Vec::new();
        for node in self.nodes() {
            let state = node.state();
            volumes.extend(
                state
                    .catalog
                    .values()
                    .map(|volume| state.volume_view(volume)),
            );
        }
        volumes.sort_by(|a, b| a.name.cmp(&b.name));
        volumes
    }

    pub async fn get_volume(&self, name: &Name) -> Result<Volume, Problem> {
        let (node, volume) = self
            .find_volume(name)
            .await?
            .ok_or_else(|| not_found(name))?;
        Node::glance([node], Some(volume.uuid)).await;
        Ok(self.look_up(name)?.ok_or_else(|| not_found(name))?.1)
    }

    pub async fn put_volume(
        &self,
        name: Name,
        wish: Wish,
        if_exists: IfExists,
        task: TaskHandle,
    ) -> Result<Volume, Problem> {
        // A UUID is a name too. They are locked in order, since another call may give them crosswise.
        let spelt = Uuid::try_parse(name.as_str()).ok();
        let mut names = BTreeSet::from([name.clone()]);
        names.extend(wish.uuid.into_iter().chain(spelt).map(Name::from));
        let mut held = Vec::new();
        for name in &names {
            held.push(self.volume_names.lock(name).await);
        }
        let _admission = self.admission(wish.pool != PoolWish::None).await;
        let Some(Taken {
            turn,
            volume,
            current,
        }) = self.take_volume(&name).await?
        else {
            return self.create_volume(&name, &wish, &task).await;
        };
        let plan = || {
            let mut next = wish.for_existing(&volume, current.clone())?;
            if let Some(from) = &wish.from {
                check_origin(&turn, &volume, from)?;
            }
            next.services.pool = self.admit(&wish.pool, next.size, Some(&volume))?;
            Ok::<_, Problem>(next)
        };
        if if_exists == IfExists::MustMatch {
            wish::require_present(&volume)?;
            let is_same = match plan() {
                Ok(next) => is_fulfilled(&turn, next, &current).await?,
                Err(_) => false,
            };
            return is_same.then_some(volume).ok_or_else(|| {
                Code::NameExists.because(format!(
                    "volume {name} exists with other settings; choose another name, or use `davit volume set`"
                ))
            });
        }
        let next = plan()?;
        turn.serving_sidecar()?;
        task.begin()?;
        turn.put_volume(next).await
    }

    pub async fn change_volume(
        &self,
        name: Name,
        change: VolumeChange,
        task: TaskHandle,
    ) -> Result<Volume, Problem> {
        let _name = self.volume_names.lock(&name).await;
        let is_counted = change.size.is_some() || change.pool.is_some();
        let _admission = self.admission(is_counted).await;
        let Taken {
            turn,
            volume,
            current,
        } = self
            .take_volume(&name)
            .await?
            .ok_or_else(|| not_found(&name))?;
        let pool = wish::changed_pool(&volume, &change)?;
        let mut next = wish::changed(&volume, current, change)?;
        next.services.pool = self.admit(&pool, next.size, Some(&volume))?;
        turn.serving_sidecar()?;
        task.begin()?;
        turn.put_volume(next).await
    }

    pub async fn delete_volume(
        &self,
        name: Name,
        force: bool,
        task: TaskHandle,
    ) -> Result<(), Problem> {
        let _name = self.volume_names.lock(&name).await;
        let Taken { turn, volume, .. } = self
            .take_volume(&name)
            .await?
            .ok_or_else(|| not_found(&name))?;
        task.begin()?;
        match volume.status {
            VolumeStatus::Lost => Ok(turn.discard(volume.uuid, volume.drive)?),
            _ => turn.delete_volume(volume.uuid, force).await,
        }
    }

    async fn create_volume(
        &self,
        name: &Name,
        wish: &Wish,
        task: &TaskHandle,
    ) -> Result<Volume, Problem> {
        let mut new = wish.for_new(name)?;
        if self.policy().thresholds.critical_threshold.capacity > 0 {
            Node::glance(self.nodes(), None).await;
        }
        let _wrapping = match wish.encryption.unwrap_or(wish.from.is_some()) {
            true => Some(self.wrapping.read().await),
            false => None,
        };
        let Site {
            turn,
            drive,
            origin,
            key,
        } = match &wish.from {
            Some(from) => self.site_of_clone(wish, from).await?,
            None => self.site_of_blank(wish).await?,
        };
        let (key, wrapped_key) = key.unzip();
        new.drive = drive;
        if wish.uuid.is_some() {
            identity::require_unknown(new.uuid, &self.nodes())?;
        }
        new.services.pool = self.admit(&wish.pool, new.size, None)?;
        (new.services.origin, new.services.wrapped_key) = (origin, wrapped_key);
        task.begin()?;
        let volume = match wish.leg.clone() {
            Some(leg) => turn.put_leg(new, leg).await?,
            None => turn.put_volume(new).await?,
        };
        let Some(key) = key else {
            return Ok(volume);
        };
        if self.key_status().unexported > 0 {
            tracing::warn!(volume = volume.name, "{UNEXPORTED_KEYS}; {EXPORT_KEYS}");
        }
        turn.unlock(volume.uuid, key).await
    }

    async fn site_of_blank(&self, wish: &Wish) -> Result<Site, Problem> {
        let nodes = match &wish.node {
            Some(name) => vec![self.node(name)?],
            None => self.nodes(),
        };
        // Free space has to be fresh only where there is a choice.
        let drives = nodes
            .iter()
            .map(|node| node.state().record.config.drives.len());
        if drives.sum::<usize>() > 1 {
            Node::glance(nodes.clone(), None).await;
        }
        if !(nodes.iter()).any(|node| node.state().view().status == NodeStatus::Online) {
            await_loading(nodes.clone()).await?;
        }
        let views: Vec<_> = nodes.iter().map(|node| node.state().view()).collect();
        let node = self.node(placement::place(&views, &self.bars())?.0)?;
        // Before the turn, since Vault may be slow.
        let mut key = None;
        if wish.encryption == Some(true) {
            self.check_key_folder()?;
            let plain = wish.key.clone().map_or_else(Keys::generate, Ok)?;
            let wrapped = self.keys.wrap(&plain).await?;
            key = Some((plain, wrapped));
        }
        let turn = node.turn().await?;
        // Other calls may have had their turn meanwhile.
        turn.mend().await;
        let view = turn.state().view();
        let drive = placement::place(&[view], &self.bars())?.1;
        Ok(Site {
            turn,
            drive,
            origin: None,
            key,
        })
    }

    async fn site_of_clone(&self, wish: &Wish, from: &Origin) -> Result<Site, Problem> {
        let (turn, snapshot) = self.take_snapshot(from).await?;
        let Snapshot {
            name, uuid, size, ..
        } = &snapshot;
        snapshots::require_present(&snapshot)?;
        turn.serving_sidecar()?;
        wish.check_place(
            &format!("snapshot {name}"),
            &snapshot.node,
            snapshot.encryption,
        )?;
        if wish.size() < *size {
            return Err(Code::CannotShrink.because(format!(
                "snapshot {name} has {size} bytes; give its clone at least that `size`"
            )));
        }
        let wrapped = turn
            .state()
            .snapshots
            .get(uuid)
            .and_then(|it| it.wrapped_key.clone());
        let node = turn.node();
        drop(turn);
        let mut key = None;
        if let Some(wrapped) = wrapped {
            key = Some((self.keys.open(&wrapped).await?, wrapped));
        }
        let turn = node.turn().await?;
        turn.mend().await;
        let mut view = turn.state().view();
        view.drives.retain(|drive| drive.id == snapshot.drive);
        let drive = placement::place(&[view], &self.bars())?.1;
        Ok(Site {
            turn,
            drive,
            origin: Some(*uuid),
            key,
        })
    }

    pub(super) async fn take_volume(&self, name: &Name) -> Result<Option<Taken>, Problem> {
        let Some((node, Volume { uuid, .. })) = self.find_volume(name).await? else {
            return Ok(None);
        };
        let turn = node.turn().await?;
        turn.mend().await;
        let state = node.state();
        Ok(state.catalog.get(&uuid).map(|volume| Taken {
            turn,
            volume: state.volume_view(volume),
            current: volume.desired.clone(),
        }))
    }

    /// A node that is loading may bring the name, so its absence counts only once all are ready.
    pub(super) async fn find_volume(
        &self,
        name: &Name,
    ) -> Result<Option<(Arc<Node>, Volume)>, Problem> {
        if let Some(found) = self.look_up(name)? {
            return Ok(Some(found));
        }
        self.names_known().await?;
        self.look_up(name)
    }

    fn look_up(&self, name: &Name) -> Result<Option<(Arc<Node>, Volume)>, Problem> {
        let uuid = name.as_str().parse::<Uuid>().ok();
        let mut found = Vec::new();
        for node in self.nodes() {
            let state = node.state();
            let named = state.catalog.values().filter(|volume| {
                volume.desired.name == name.as_str() || Some(volume.desired.uuid) == uuid
            });
            found.extend(named.map(|volume| (node.clone(), state.volume_view(volume))));
        }
        if found.len() > 1 {
            let each: Vec<_> = found
                .iter()
                .map(|(_, volume)| format!("{} on node {}", volume.uuid, volume.node))
                .collect();
            return Err(Code::AmbiguousName.because(format!(
                "several volumes are named {name}: {}; use a UUID in place of the name",
                each.join(", ")
            )));
        }
        Ok(found.pop())
    }
}

/// Only the sidecar can compare secrets.
async fn is_fulfilled(
    turn: &Turn,
    mut next: DesiredVolume,
    current: &DesiredVolume,
) -> Result<bool, Problem> {
    let (volume, secrets) = (next.uuid, next.services.secrets.take());
    next.services.keep_secrets |= secrets.is_some();
    let Some(secrets) = secrets.filter(|_| next == *current) else {
        return Ok(next == *current);
    };
    let order = Command::CompareSecrets { volume, secrets };
    match turn.serving_sidecar()?.order(&order).await {
        Err(SidecarError::Refused(CommandError::Differs)) => Ok(false),
        compared => Ok(compared.map(|_| true)?),
    }
}

/// Once a clone's snapshot is gone its name is unknown, so any `from` passes.
fn check_origin(turn: &Turn, volume: &Volume, from: &Origin) -> Result<(), Problem> {
    let state = turn.state();
    let may_be_named = |uuid| {
        state
            .snapshots
            .get(&uuid)
            .is_none_or(|it| snapshots::is_named(it, from))
    };
    if volume.origin.is_some_and(may_be_named) {
        return Ok(());
    }
    Err(Code::CannotChange.because(format!(
        "volume {} exists and is no clone of that snapshot; choose another name, or revert it",
        volume.name
    )))
}

pub(super) fn not_found(name: &Name) -> Problem {
    Code::NotFound.because(format!(
        "there is no volume {name}; `davit volume list` shows them"
    ))
}
