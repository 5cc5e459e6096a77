//! SMART health, from whoever drives the controller.

use davit_api::health::DriveHealth;
use davit_api::host_plan::Driver;
use davit_api::{Drive, DriveStatus};
use davit_host::nvme;
use davit_sidecar_protocol::{Command, Response};
use tokio::task::block_in_place;

use super::Node;

impl Node {
    /// It changes nothing, so it needs no turn. A drive that does not answer has no health.
    pub async fn health(&self, drive: &Drive) -> Option<DriveHealth> {
        if drive.serial.is_none() || drive.status != DriveStatus::Online {
            return None;
        }
        if drive.driver == Driver::Kernel {
            let place = self.state().record.config.drive(drive.id)?.place.clone();
            return block_in_place(|| nvme::health(&place.in_kernel().ok()?.0).ok());
        }
        let sidecar = self.state().sidecar.clone()?;
        match sidecar.order(&Command::DriveHealth { id: drive.id }).await {
            Ok(Response::Health(log)) => DriveHealth::parse(&log?).ok(),
            _ => None,
        }
    }
}
