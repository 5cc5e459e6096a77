//! A node's figures at one moment. Sampling takes no lock and changes nothing.

use std::collections::HashMap;
use std::time::Duration;

use davit_api::health::DriveHealth;
use davit_api::host_plan::Driver;
use davit_api::traffic::VolumeTraffic;
use davit_api::{self as api, Drive, DriveStatus, Volume};
use davit_host::nvme;
use davit_sidecar_protocol as sidecar;
use davit_sidecar_protocol::{Command, DriveState, SmartLog, Status};
use futures_util::future::join_all;
use tokio::task::block_in_place;
use uuid::Uuid;

use super::Node;
use crate::sidecar::Payload;

/// Well within the ten seconds that Prometheus gives a scrape.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(2);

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

        let mut sample = Sample {
            node: state.view(),
            answered: false,
            volumes: state.volume_views(),
            traffic: Vec::new(),
            health: health.into_iter().flatten().collect(),
        };
        if let (Some(status), Some(traffic)) = (status, traffic) {
            sample.refresh(&status, traffic);
        }
        sample
    }

    /// SMART health, from whoever drives the controller. A drive that does not answer has none.
    pub async fn drive_health(&self, drive: &Drive) -> Option<DriveHealth> {
        if drive.serial.is_none() || drive.status != DriveStatus::Online {
            return None;
        }
        if drive.driver == Driver::Kernel {
            let locator = self.state().record.config.drive(drive.id)?.locator.clone();
            return block_in_place(|| nvme::health(&locator.in_kernel().ok()?.0).ok());
        }
        let (sidecar, id) = (self.state().sidecar.clone()?, drive.id);
        let log: Option<SmartLog> = sidecar.ask(&Command::DriveHealth { id }).await.ok()?;
        DriveHealth::parse(&log?).ok()
    }

    async fn sample_health(&self, id: Uuid) -> Option<(Uuid, DriveHealth)> {
        let log: Option<SmartLog> = self.ask_briefly(Command::DriveHealth { id }).await?;
        Some((id, DriveHealth::parse(&log?).ok()?))
    }

    async fn ask_briefly<T: Payload>(&self, command: Command) -> Option<T> {
        let sidecar = self.state().sidecar.clone()?;
        let response = tokio::time::timeout(RESPONSE_TIMEOUT, sidecar.ask(&command));
        response.await.ok()?.ok()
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
