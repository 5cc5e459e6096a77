//! A node's figures at one moment. Sampling takes no turn and changes nothing.

use std::collections::HashMap;
use std::time::Duration;

use davit_api::health::DriveHealth;
use davit_api::traffic::VolumeTraffic;
use davit_api::{self as api, Volume};
use davit_sidecar_protocol as sidecar;
use davit_sidecar_protocol::{Command, DriveState, Response, Status};
use futures_util::future::join_all;
use uuid::Uuid;

use super::Node;

/// Well within the ten seconds that Prometheus gives a scrape.
const ANSWER_LIMIT: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub struct Sample {
    pub node: api::Node,
    /// If the sidecar did not answer, the space is the last known and there is no traffic.
    pub answered: bool,
    pub volumes: Vec<Volume>,
    pub traffic: Vec<VolumeTraffic>,
    pub health: HashMap<Uuid, DriveHealth>,
}

impl Node {
    pub async fn sample(&self) -> Sample {
        let drives = self.state().view().drives;
        let (status, traffic, health) = tokio::join!(
            self.ask_briefly(Command::Status),
            self.ask_briefly(Command::Traffic),
            join_all(drives.iter().map(|drive| self.sample_health(drive.id))),
        );
        let state = self.state();
        let volumes = state.catalog.values();
        let mut sample = Sample {
            node: state.view(),
            answered: false,
            volumes: volumes.map(|volume| state.volume_view(volume)).collect(),
            traffic: Vec::new(),
            health: health.into_iter().flatten().collect(),
        };
        if let (Some(Response::Status(status)), Some(Response::Traffic(traffic))) =
            (status, traffic)
        {
            sample.refresh(&status, traffic);
        }
        sample
    }

    async fn sample_health(&self, id: Uuid) -> Option<(Uuid, DriveHealth)> {
        match self.ask_briefly(Command::DriveHealth { id }).await? {
            Response::Health(log) => Some((id, DriveHealth::parse(&log?).ok()?)),
            _ => None,
        }
    }

    async fn ask_briefly(&self, order: Command) -> Option<Response> {
        let sidecar = self.state().sidecar.clone()?;
        let answer = tokio::time::timeout(ANSWER_LIMIT, sidecar.order(&order));
        answer.await.ok()?.ok()
    }
}

impl Sample {
    fn refresh(&mut self, status: &Status, traffic: Vec<sidecar::Traffic>) {
        self.answered = true;
        for drive in &mut self.node.drives {
            let reported = status.drives.iter().find(|other| other.id == drive.id);
            if let Some(&DriveState::Online { capacity, free }) = reported.map(|drive| &drive.state)
            {
                drive.capacity = drive.capacity.and(Some(capacity));
                drive.free = drive.free.and(Some(free));
            }
        }
        let used: HashMap<_, _> = (status.volumes.iter())
            .map(|volume| (volume.desired.uuid, volume.used))
            .collect();
        let mut traffic: HashMap<_, _> = traffic.into_iter().map(|t| (t.volume, t)).collect();
        for volume in &mut self.volumes {
            volume.used = used.get(&volume.uuid).copied().unwrap_or(volume.used);
            let counted = traffic.remove(&volume.uuid);
            self.traffic.extend(counted.map(|counted| VolumeTraffic {
                name: volume.name.clone(),
                uuid: volume.uuid,
                node: volume.node.clone(),
                drive: volume.drive,
                size: volume.size,
                used: volume.used,
                reads: counted.reads,
                writes: counted.writes,
                others: counted.others,
            }));
        }
    }
}
