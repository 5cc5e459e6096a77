//! Keeps each volume's export in line with its record.

use std::rc::Rc;
use std::time::Duration;

use davit_format::VolumeRecord;
use davit_sidecar_protocol::CommandError;
use davit_spdk::{Result, reactor};
use davit_types::mirror::Clients;
use futures_util::future::join_all;
use tokio::sync::OwnedMutexGuard;
use uuid::Uuid;

use crate::node::{CommandResult, ExportGuard, Node, Volume, failed};
use crate::target::{Export, HostAcl, client_count};

impl Node {
    pub(super) async fn lock_export(&self, uuid: Uuid) -> CommandResult<ExportGuard> {
        let slot = self.volume(uuid)?.export.lock().await;
        OwnedMutexGuard::try_map(slot, Option::as_mut).map_err(|_| CommandError::NotFound(uuid))
    }

    /// Brings a volume's limits, fences and export in line with its record.
    pub(super) async fn publish(&self, export: &mut Export, uuid: Uuid) -> Result<()> {
        let Ok(volume) = self.volume(uuid) else {
            return Ok(());
        };
        let Volume { record, io, .. } = &volume;
        io.configure(record, record.pool.as_deref().map(|name| self.pool(name)));
        export.set_acl(self.acl(record)).await?;
        if self.serving.get() {
            export.serve(&self.target, record.size).await?;
        }
        if volume.export.in_force.take().is_some() {
            self.changed();
        }
        Ok(())
    }

    /// For a change that is not in the record: a key has come, or the mirror's state is new.
    pub(super) async fn republish(&self, uuid: Uuid) -> Result<()> {
        let Ok(mut export) = self.lock_export(uuid).await else {
            return Ok(());
        };
        let published = self.publish(&mut export, uuid).await;
        self.changed();
        published
    }

    fn acl(&self, record: &VolumeRecord) -> HostAcl {
        // One ACL serves all addresses, so the most exposed address decides.
        let exposed = self.launch.addresses().find(|it| !it.ip().is_loopback());
        let address = exposed.unwrap_or(self.launch.address).ip();
        match self.keyring.open_dhchap(&record.access) {
            Some(secrets) => HostAcl::with(&record.allowed_hosts, secrets, address),
            None => HostAcl::awaiting_secrets(&record.allowed_hosts),
        }
    }

    pub(super) async fn count_clients(&self, uuid: Uuid) -> CommandResult<Clients> {
        Ok(self.lock_export(uuid).await?.clients())
    }

    /// Tells the agent of refused clients, at most once a second.
    async fn report_refusals(self: Rc<Self>) {
        let mut reported = 0;
        loop {
            reactor::sleep(Duration::from_secs(1)).await;
            let refused = client_count().refused;
            if std::mem::replace(&mut reported, refused) != refused {
                self.changed();
            }
        }
    }

    pub(super) async fn serve(&self) -> CommandResult<()> {
        let _drives = self.lock_drive_set().await;
        if self.serving.get() {
            return Ok(());
        }
        let mut exports = Vec::new();
        for uuid in self.volumes.uuids() {
            exports.extend(self.lock_export(uuid).await.map(|export| (uuid, export)));
        }
        let start = async {
            let size = |uuid| self.volume(uuid).map_or(0, |volume| volume.record.size);
            let each = exports.iter_mut();
            let started = each.map(|(uuid, export)| export.serve(&self.target, size(*uuid)));
            let started = join_all(started).await.into_iter().collect();
            self.discovery.start(&self.target, true).await.and(started)
        };
        let listening = self.target.listen::<Result<()>>(start).await;
        listening
            .map_err(|_| CommandError::CannotListen(self.launch.address))?
            .map_err(failed("start the exports"))?;
        let (count, address) = (exports.len(), self.launch.address);
        tracing::info!("serving {count} volumes on {address}");
        self.serving.set(true);
        if let Some(node) = self.this.upgrade() {
            reactor::spawn(node.report_refusals());
        }
        self.changed();
        Ok(())
    }
}
