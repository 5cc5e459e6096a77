//! One volume's bdev and subsystem, and the fences that keep clients out.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use davit_format::{CHUNK_SIZE, VolumeRecord};
use davit_sidecar_protocol::{ClientCount, CommandError};
use davit_spdk::bdev::{Bdev, Geometry};
use davit_spdk::nvmf::{
    ClientQueue, ConnectDecision, Fence, Queues, Secret, Subsystem, SubsystemIdentity, Target,
};
use davit_spdk::{Errno, PooledBuffer, Result, reactor};
use davit_types::mirror::Clients;
use uuid::Uuid;

use super::acl::HostAcl;
use super::client_file;
use super::policy::VolumePolicy;
use super::sessions::Sessions;
use crate::redundancy::StopReason;
use crate::volume::VolumeIo;

/// A fence fails after this, since a drive may hang and a mirror may be waiting for its controller.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);
/// Hosts that are waiting have come back within this. Linux tries every ten seconds by default.
const RECONNECT_TIME: Duration = Duration::from_secs(15);
/// What a host gets to notice that its namespace is gone, before it loses the connection too.
const RESCAN_TIME: Duration = Duration::from_secs(1);

/// The legs of a volume take their controller ids from different ranges, of which there are this many.
pub const CNTLID_RANGES: u8 = 16;
const IDS_PER_RANGE: u16 = 4000;
const ORDINARY_IDS: u16 = CNTLID_RANGES as u16 * IDS_PER_RANGE;
/// Above all those lie the ranges of a copy in another cluster, which a client holds at the same time.
const SPARE_IDS_PER_RANGE: u16 = 94;

pub struct Export {
    volume: Uuid,
    nqn: String,
    io: Arc<VolumeIo>,
    bdev: Bdev,
    subsystem: Subsystem,
    policy: Arc<VolumePolicy>,
    /// The ACL in force: no queue or request of a host that it excludes is left.
    enforced: Option<HostAcl>,
    /// The hosts that SPDK has been given. SPDK asks them for the secrets, and answers discovery.
    hosts: BTreeSet<String>,
    secrets: [Option<Secret>; 2],
    /// The fence in force: no earlier change is still in flight.
    fence: Option<Fence>,
    /// Once started, whether clients were told that they may do I/O.
    accessible: Option<bool>,
    /// Whether hosts may be waiting that the sidecar knows nothing of.
    may_lack_hosts: bool,
    served_since: Option<Instant>,
}

/// Needs no lock of the export, which a fence may hold while it waits for a mirror.
pub struct Revoker {
    policy: Arc<VolumePolicy>,
    queues: Queues,
    may_lack_hosts: bool,
}

impl Revoker {
    /// Cuts every host off, and has each drop its queue before it is served again.
    pub async fn revoke_all(&self) -> Result<()> {
        self.policy.change_sessions(|it| it.revoke(|_| true));
        if self.may_lack_hosts {
            self.policy.revoke_unknown();
        }
        self.queues.disconnect(|_| false, DRAIN_TIMEOUT).await?;
        client_file::flush().await;
        Ok(())
    }
}

impl Export {
    /// The export is stopped and admits no one.
    pub async fn new(target: &Target, record: &VolumeRecord, io: Arc<VolumeIo>) -> Result<Self> {
        let boundary = u32::try_from(CHUNK_SIZE).map_err(|_| Errno::EINVAL)?;
        let geometry = Geometry {
            size: record.size,
            block_size: record.block_size,
            boundary,
            atomic_write: u32::try_from(PooledBuffer::MAX_LENGTH).map_err(|_| Errno::EINVAL)?,
        };
        let for_reactors = Arc::clone(&io);
        let bdev = Bdev::register(record.uuid, &geometry, move || {
            Arc::clone(&for_reactors).handler()
        })?;
        let range = record.mirror.as_ref().map_or(0, |it| it.cntlid_range);
        let identity = SubsystemIdentity {
            nqn: &record.nqn,
            serial: &record.serial,
            nsid: record.nsid,
            uuid: record.uuid,
            cntlids: cntlids((range % CNTLID_RANGES).into(), record.replica.spare_ids),
        };
        let policy = Arc::new(VolumePolicy::new(record.uuid, Arc::clone(&io)));
        client_file::set_deleted(&record.nqn, false);
        match Subsystem::new(target, &identity, &bdev, Arc::clone(&policy) as _).await {
            Ok(subsystem) => Ok(Self {
                volume: record.uuid,
                nqn: record.nqn.clone(),
                fence: io.fence(),
                io,
                bdev,
                subsystem,
                policy,
                enforced: None,
                hosts: BTreeSet::new(),
                secrets: [None, None],
                accessible: None,
                may_lack_hosts: client_file::may_lack_hosts(record.created),
                served_since: None,
            }),
            Err(errno) => bdev.unregister().await.and(Err(errno)),
        }
    }

    /// Starts the export, or tells its clients that the volume has grown or changed its state.
    /// Afterwards no earlier change lands in a volume that is read-only or a standby.
    pub async fn serve(&mut self, target: &Target, size: u64) -> Result<()> {
        let accessible = self.io.is_accessible();
        match self.accessible {
            None => self.subsystem.start(target, accessible).await?,
            Some(announced) if announced != accessible => {
                self.subsystem.set_accessible(target, accessible).await?
            }
            Some(_) => {}
        }
        self.accessible = Some(accessible);
        self.served_since.get_or_insert_with(Instant::now);
        self.subsystem.grow(&self.bdev, size).await?;
        let fence = self.io.fence();
        if let Some(fence) = fence.filter(|_| fence != self.fence) {
            self.subsystem.fence(fence);
            self.io.drain_changes(DRAIN_TIMEOUT).await?;
        }
        self.fence = fence;
        Ok(())
    }

    pub fn revoker(&self) -> Revoker {
        Revoker {
            policy: Arc::clone(&self.policy),
            queues: self.subsystem.queues(),
            may_lack_hosts: self.may_lack_hosts,
        }
    }

    pub fn clients(&self) -> Clients {
        Clients {
            connected: self.subsystem.clients() as usize,
            hosts: self.policy.sessions().hosts(),
        }
    }

    /// Why the volume's content must not change under its clients. A host that has lost its
    /// connection without shutting down may still come back.
    fn in_use(&self) -> Option<CommandError> {
        let Clients { connected, hosts } = self.clients();
        if connected > 0 {
            return Some(CommandError::Connected);
        }
        let absent: Vec<_> = hosts.into_iter().map(|host| host.nqn).collect();
        (!absent.is_empty()).then(|| CommandError::Reconnecting(absent.join(", ")))
    }

    /// Has each host that has lost its connection drop its queue, before it is served again.
    pub async fn revoke_absent_hosts(&self) {
        self.policy.change_sessions(Sessions::revoke_absent);
        client_file::flush().await;
    }

    /// Calls `change` while no request is in flight.
    pub async fn while_paused(&self, change: impl FnOnce()) -> Result<()> {
        if self.accessible.is_some() {
            return self.subsystem.while_paused(change).await;
        }
        change();
        Ok(())
    }

    /// Afterwards no request of a host that has lost its right lands, even if it gets the right
    /// back. New secrets count from the next connection.
    pub async fn set_acl(&mut self, acl: HostAcl) -> Result<()> {
        // A host without multipath waits for a connection, but fails I/O on a path that is closed.
        let acl = if self.io.is_locked() {
            acl.closed()
        } else {
            acl
        };
        self.enforce(acl).await
    }

    /// Keeps all hosts out, so that the volume's content can be replaced, unless the volume is in
    /// use. With `force` its hosts are cut off, and each is told at its next connection to drop its
    /// queue.
    pub async fn close(&mut self, force: bool) -> Result<Option<CommandError>> {
        if let Some(since) = self.served_since.filter(|_| self.may_lack_hosts) {
            let is_refused = || !force && self.subsystem.clients() > 0;
            reactor::poll_until(RECONNECT_TIME.saturating_sub(since.elapsed()), is_refused).await;
        }
        if !force && let Some(in_use) = self.in_use() {
            return Ok(Some(in_use));
        }
        let acl = HostAcl::clone(&self.policy.acl.load());
        let closed = self.enforce(acl.clone().closed()).await;
        if force && closed.is_ok() {
            self.policy.change_sessions(|it| it.revoke(|_| true));
            client_file::flush().await;
        }
        // A host may have connected just before the ACL closed.
        let outcome = closed.and(Ok(self.in_use()));
        if outcome != Ok(None) {
            self.enforce(acl).await?;
        }
        outcome
    }

    async fn enforce(&mut self, acl: HostAcl) -> Result<()> {
        if self.enforced.as_ref() == Some(&acl) {
            return Ok(());
        }
        self.enforced = None;
        let acl = Arc::new(acl);
        self.policy.acl.store(Arc::clone(&acl));
        // No Connect gets as far as its secret while the main reactor is here.
        if let Err(errno) = self.configure_subsystem(&acl) {
            let closed = HostAcl::clone(&acl).closed();
            self.policy.acl.store(Arc::new(closed));
            return Err(errno);
        }
        self.policy
            .change_sessions(|it| it.revoke(|host| acl.excludes(host)));
        let rule = Arc::clone(&acl);
        let stays = move |client: &ClientQueue| match rule
            .check_connect(&client.host, || client.is_from_own_user())
        {
            ConnectDecision::Accept { with_secret } => client.with_secret || !with_secret,
            ConnectDecision::TryLater | ConnectDecision::DoNotRetry => false,
        };
        self.subsystem
            .queues()
            .disconnect(stays, DRAIN_TIMEOUT)
            .await?;
        for host in &self.hosts - &acl.listed() {
            self.subsystem.remove_host(&host)?;
            self.hosts.remove(&host);
        }
        client_file::flush().await;
        self.enforced = Some(HostAcl::clone(&acl));
        Ok(())
    }

    /// Hosts that are leaving keep their entry, whose secret is void from here on.
    fn configure_subsystem(&mut self, acl: &HostAcl) -> Result<()> {
        self.subsystem.allow_any_host(acl.allows_any_nqn())?;
        let [host, controller] =
            (acl.secrets.each_ref()).map(|text| text.as_deref().map(Secret::new).transpose());
        let secrets = [host?, controller?];
        let borrowed = secrets.each_ref().map(Option::as_ref);
        for host in acl.listed() {
            if self.hosts.contains(&host) {
                self.subsystem.set_secrets(&host, borrowed)?;
            } else {
                self.subsystem.add_host(&host, borrowed)?;
                self.hosts.insert(host);
            }
        }
        self.secrets = secrets;
        Ok(())
    }

    /// Afterwards no I/O of the volume is in flight. Its clients wait for it to come back.
    pub async fn withdraw(self) -> Result<()> {
        if let Some(mirror) = self.io.backing.mirror() {
            mirror.stop(StopReason::Unloaded).await;
        }
        self.subsystem.destroy().await?;
        self.bdev.unregister().await
    }

    /// Withdraws the export for good. Its clients are told to give this path up.
    pub async fn delete(self) -> Result<()> {
        client_file::set_deleted(&self.nqn, true);
        // Linux before 6.10 goes on reconnecting whatever it is told, but drops a namespace.
        // That fails I/O without a try on another path, so it is only for a volume that has none.
        let is_only_path = self.io.backing.mirror().is_none() && self.accessible == Some(true);
        let is_unused = || self.subsystem.clients() == 0;
        if is_only_path && !is_unused() && self.subsystem.remove_namespace().await.is_ok() {
            reactor::poll_until(RESCAN_TIME, is_unused).await;
        }
        let volume = self.volume;
        self.withdraw().await?;
        client_file::set_sessions(volume, Vec::new());
        client_file::flush().await;
        Ok(())
    }
}

pub fn nqn_of(volume: Uuid) -> String {
    format!("nqn.2026-12.internal.davit:{volume}")
}

/// Tells the clients of a volume that was deleted while its drive was away to give up.
pub fn note_deleted(volume: Uuid) {
    client_file::set_deleted(&nqn_of(volume), true);
    client_file::set_sessions(volume, Vec::new());
}

pub fn client_count() -> ClientCount {
    let count = davit_spdk::nvmf::client_count();
    ClientCount {
        connected: count.connected,
        limit: count.limit,
        refused: count.refused,
    }
}

fn cntlids(range: u16, is_spare: bool) -> RangeInclusive<u16> {
    let (below, width) = match is_spare {
        false => (0, IDS_PER_RANGE),
        true => (ORDINARY_IDS, SPARE_IDS_PER_RANGE),
    };
    below + range * width + 1..=below + (range + 1) * width
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_paths_of_a_volume_share_a_controller_id() {
        const HIGHEST_VALID: u16 = 0xffef;
        let mut highest = 0;
        for is_spare in [false, true] {
            for range in 0..CNTLID_RANGES.into() {
                let ids = cntlids(range, is_spare);
                assert!(*ids.start() > highest && *ids.end() <= HIGHEST_VALID);
                highest = *ids.end();
            }
        }
    }
}
