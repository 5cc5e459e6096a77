//! Calls on volumes. Each is named by its name or by its UUID.

use std::sync::Arc;

use davit_api::sidecar::{ALLOCATION_UNIT, MAX_ALLOWED_HOSTS, MAX_VOLUME_SIZE, VolumeWish};
use davit_api::{Code, Name, Problem, Size, Volume, VolumeSpec, VolumeStatus};
use uuid::Uuid;

use super::{Agent, placement};
use crate::node::{Node, Turn};
use crate::tasks::TaskHandle;

/// A volume spec that passed every check that needs no node.
pub struct Wish {
    size: u64,
    allowed_hosts: Vec<String>,
    node: Option<Name>,
}

impl TryFrom<VolumeSpec> for Wish {
    type Error = Problem;

    fn try_from(spec: VolumeSpec) -> Result<Self, Problem> {
        if spec.encryption {
            return Err(Code::NotSupported.because(
                "this release does not support `encryption`; leave it out or set it to false",
            ));
        }
        let Size(size) = spec.size;
        if !(1..=MAX_VOLUME_SIZE).contains(&size) {
            return Err(Code::InvalidField.because(format!(
                "`size` must be between 1 byte and {}, not {size} bytes",
                Size(MAX_VOLUME_SIZE)
            )));
        }
        let mut allowed_hosts: Vec<String> = Vec::new();
        for host in &spec.allowed_hosts {
            if !allowed_hosts.iter().any(|listed| listed == host.as_str()) {
                allowed_hosts.push(host.as_str().to_owned());
            }
        }
        if allowed_hosts.len() > MAX_ALLOWED_HOSTS {
            return Err(Code::InvalidField.because(format!(
                "`allowedHosts` may list at most {MAX_ALLOWED_HOSTS} hosts"
            )));
        }
        Ok(Self {
            size: size.next_multiple_of(ALLOCATION_UNIT),
            allowed_hosts,
            node: spec.node,
        })
    }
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
        task: TaskHandle,
    ) -> Result<Volume, Problem> {
        let _name = self.volume_names.lock(&name).await;
        let Some((turn, volume)) = self.take_volume(&name).await? else {
            let (turn, drive) = self.choose_drive(wish.node.as_ref()).await?;
            task.begin()?;
            let Wish {
                size,
                allowed_hosts,
                ..
            } = wish;
            let name = name.to_string();
            return turn
                .put_volume(VolumeWish {
                    uuid: Uuid::new_v4(),
                    name,
                    drive,
                    size,
                    allowed_hosts,
                    services: Default::default(),
                })
                .await;
        };
        check_change(&volume, &wish)?;
        turn.serving_sidecar()?;
        task.begin()?;
        let (
            Volume {
                uuid, name, drive, ..
            },
            Wish {
                size,
                allowed_hosts,
                ..
            },
        ) = (volume, wish);
        turn.put_volume(VolumeWish {
            uuid,
            name,
            drive,
            size,
            allowed_hosts,
            services: Default::default(),
        })
        .await
    }

    pub async fn delete_volume(&self, name: Name, task: TaskHandle) -> Result<(), Problem> {
        let _name = self.volume_names.lock(&name).await;
        let (turn, volume) = self
            .take_volume(&name)
            .await?
            .ok_or_else(|| not_found(&name))?;
        task.begin()?;
        match volume.status {
            VolumeStatus::Lost => Ok(turn.discard_volume(&volume)?),
            VolumeStatus::Online | VolumeStatus::Offline => turn.delete_volume(volume.uuid).await,
        }
    }

    /// The volume as it is during its node's turn.
    async fn take_volume(&self, name: &Name) -> Result<Option<(Turn, Volume)>, Problem> {
        let Some((node, Volume { uuid, .. })) = self.find_volume(name).await? else {
            return Ok(None);
        };
        let turn = node.turn().await?;
        turn.mend().await;
        let state = node.state();
        Ok(state
            .catalog
            .get(&uuid)
            .map(|volume| (turn, state.volume_view(volume))))
    }

    /// A node that is loading may bring the name, so its absence counts only once all are ready.
    async fn find_volume(&self, name: &Name) -> Result<Option<(Arc<Node>, Volume)>, Problem> {
        if let Some(found) = self.look_up(name)? {
            return Ok(Some(found));
        }
        self.ready().await?;
        self.look_up(name)
    }

    fn look_up(&self, name: &Name) -> Result<Option<(Arc<Node>, Volume)>, Problem> {
        let uuid = name.as_str().parse::<Uuid>().ok();
        let mut found = Vec::new();
        for node in self.nodes() {
            let state = node.state();
            let named = state.catalog.values().filter(|volume| {
                volume.wish.name == name.as_str() || Some(volume.wish.uuid) == uuid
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

    async fn choose_drive(&self, only: Option<&Name>) -> Result<(Turn, Uuid), Problem> {
        let nodes = match only {
            Some(name) => vec![self.node(name)?],
            None => self.nodes(),
        };
        // Free space has to be fresh only where there is a choice.
        if nodes
            .iter()
            .map(|node| node.state().record.config.drives.len())
            .sum::<usize>()
            > 1
        {
            Node::glance(nodes.clone(), None).await;
        }
        self.ready().await?;
        let views: Vec<_> = nodes.iter().map(|node| node.state().view()).collect();
        let turn = self.node(placement::place(&views)?.0)?.turn().await?;
        // Other calls may have had their turn meanwhile.
        turn.mend().await;
        let view = turn.state().view();
        Ok((turn, placement::place(&[view])?.1))
    }
}

fn check_change(volume: &Volume, wish: &Wish) -> Result<(), Problem> {
    let Volume {
        name,
        node,
        size,
        drive,
        ..
    } = volume;
    if volume.status == VolumeStatus::Lost {
        Err(Code::VolumeLost.because(format!("volume {name} is lost with drive {drive}; bring the drive back, or delete the volume to give up its data")))
    } else if wish.node.as_ref().is_some_and(|wished| wished != node) {
        Err(Code::CannotMove.because(format!(
            "volume {name} is on node {node}; give that `node` or none"
        )))
    } else if wish.size < *size {
        Err(Code::CannotShrink.because(format!(
            "volume {name} has {size} bytes and cannot shrink; give at least that `size`"
        )))
    } else {
        Ok(())
    }
}

fn not_found(name: &Name) -> Problem {
    Code::NotFound.because(format!(
        "there is no volume {name}; `davit volume list` shows them"
    ))
}
