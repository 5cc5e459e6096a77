//! A volume's face on the network: its bdev, its subsystem, and who gets in.

mod client_file;
mod door;
mod policy;
mod sessions;

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use davit_format::{CLUSTER_SIZE, VolumeRecord};
use davit_sidecar_protocol::ClientCount;
use davit_spdk::bdev::{Bdev, Geometry};
use davit_spdk::nvmf::{Fence, Identity, Login, Secret, Subsystem, Target, Verdict};
use davit_spdk::{Errno, Result, reactor};
use davit_types::mirror::Clients;
use uuid::Uuid;

pub use client_file::load as load_clients;
pub use door::Door;
use policy::VolumePolicy;
use sessions::Sessions;

use crate::head::Head;
use crate::mirror::Ending;

/// A fence fails after this, since a drive may hang and a mirror may be waiting for its controller.
const LONGEST_DRAIN: Duration = Duration::from_secs(10);
/// Hosts that are waiting have come back within this. Linux tries every ten seconds by default.
const RECONNECT_TIME: Duration = Duration::from_secs(15);
/// What a host gets to notice that its namespace is gone, before it loses the connection too.
const RESCAN_TIME: Duration = Duration::from_secs(1);

/// The legs of a volume take their controller ids from different ranges, of which there are this many.
pub const LANES: u8 = 16;
const IDS_PER_LANE: u16 = 4000;
/// Above all those lie the ranges of a copy in another cluster, which a client holds at the same time.
const SPARE_IDS_PER_LANE: u16 = 94;

pub struct Export {
    volume: Uuid,
    nqn: String,
    head: Arc<Head>,
    bdev: Bdev,
    subsystem: Subsystem,
    policy: Arc<VolumePolicy>,
    /// The door that no queue and no request of a stranger has outlasted.
    enforced: Option<Door>,
    /// What SPDK has been given, which asks for the secrets and answers discovery.
    hosts: BTreeSet<String>,
    secrets: [Option<Secret>; 2],
    /// The head's fence that no change has outlasted.
    fence: Option<Fence>,
    /// Once started, whether clients were told that they may do I/O.
    accessible: Option<bool>,
    /// Whether hosts may be waiting that the sidecar knows nothing of.
    may_lack_hosts: bool,
    served_since: Option<Instant>,
}

/// Why a volume's content must not change under its clients.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InUse {
    Connected,
    /// These hosts have lost their connection without shutting down, and have not come back.
    Reconnecting(Vec<String>),
}

impl Export {
    /// The export is stopped and admits no one.
    pub async fn new(target: &Target, record: &VolumeRecord, head: Arc<Head>) -> Result<Self> {
        let boundary = u32::try_from(CLUSTER_SIZE).map_err(|_| Errno::EINVAL)?;
        let geometry = Geometry {
            size: record.size,
            block_size: record.block_size,
            boundary,
        };
        let for_reactors = Arc::clone(&head);
        let bdev = Bdev::register(record.uuid, &geometry, move || {
            Arc::clone(&for_reactors).handler()
        })?;
        let lane = u16::from(record.mirror.as_ref().map_or(0, |it| it.lane % LANES));
        let identity = Identity {
            nqn: &record.nqn,
            serial: &record.serial,
            nsid: record.nsid,
            uuid: record.uuid,
            controller_ids: controller_ids(lane, record.replica.spare_ids),
        };
        let policy = Arc::new(VolumePolicy::new(record.uuid, Arc::clone(&head)));
        client_file::set_deleted(&record.nqn, false);
        match Subsystem::new(target, &identity, &bdev, Arc::clone(&policy) as _).await {
            Ok(subsystem) => Ok(Self {
                volume: record.uuid,
                nqn: record.nqn.clone(),
                fence: head.fence(),
                head,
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

    /// Starts it, or tells its clients that it has grown or changed its state. Afterwards no earlier
    /// change lands in a volume that is read-only or stands by.
    pub async fn serve(&mut self, target: &Target, size: u64) -> Result<()> {
        let accessible = self.head.is_accessible();
        match self.accessible {
            None => self.subsystem.start(target, accessible).await?,
            Some(told) if told != accessible => {
                self.subsystem.set_accessible(target, accessible).await?
            }
            Some(_) => {}
        }
        self.accessible = Some(accessible);
        self.served_since.get_or_insert_with(Instant::now);
        self.subsystem.grow(&self.bdev, size).await?;
        let fence = self.head.fence();
        if let Some(fence) = fence.filter(|_| fence != self.fence) {
            self.subsystem.fence(fence);
            self.head.drain_changes(LONGEST_DRAIN).await?;
        }
        self.fence = fence;
        Ok(())
    }

    pub fn clients(&self) -> Clients {
        Clients {
            connected: self.subsystem.clients() as usize,
            hosts: self.policy.sessions().hosts(),
        }
    }

    fn in_use(&self) -> Option<InUse> {
        let Clients { connected, hosts } = self.clients();
        if connected > 0 {
            return Some(InUse::Connected);
        }
        let absent: Vec<_> = hosts.into_iter().map(|host| host.nqn).collect();
        (!absent.is_empty()).then_some(InUse::Reconnecting(absent))
    }

    /// Has each host that has lost its connection drop its queue, before it is served again.
    pub async fn revoke_absent_hosts(&self) {
        self.policy.change_sessions(Sessions::revoke_absent);
        client_file::flush().await;
    }

    /// Calls `change` while no request is in flight.
    pub async fn at_rest(&self, change: impl FnOnce()) -> Result<()> {
        if self.accessible.is_some() {
            return self.subsystem.at_rest(change).await;
        }
        change();
        Ok(())
    }

    /// Afterwards no request of a host that has lost its right lands, even if it gets the right
    /// back. New secrets count from the next connection.
    pub async fn admit(&mut self, door: Door) -> Result<()> {
        // A host without multipath waits for a connection, but fails I/O on a path that is closed.
        let door = if self.head.is_locked() {
            door.shut()
        } else {
            door
        };
        self.enforce(door).await
    }

    /// Shuts the door, so that the volume's content can be replaced, unless it is in use. With
    /// `force` its hosts are cut off, and each is told at its next connection to drop its queue.
    pub async fn close(&mut self, force: bool) -> Result<Option<InUse>> {
        if let Some(since) = self.served_since.filter(|_| self.may_lack_hosts) {
            let is_refused = || !force && self.subsystem.clients() > 0;
            reactor::poll_until(RECONNECT_TIME.saturating_sub(since.elapsed()), is_refused).await;
        }
        if !force && let Some(in_use) = self.in_use() {
            return Ok(Some(in_use));
        }
        let door = Door::clone(&self.policy.door.load());
        let shut = self.enforce(door.clone().shut()).await;
        if force && shut.is_ok() {
            self.policy.change_sessions(|it| it.revoke(|_| true));
            client_file::flush().await;
        }
        // A host may have come in just before the door shut.
        let outcome = shut.and(Ok(self.in_use()));
        if outcome != Ok(None) {
            self.enforce(door).await?;
        }
        outcome
    }

    async fn enforce(&mut self, door: Door) -> Result<()> {
        if self.enforced.as_ref() == Some(&door) {
            return Ok(());
        }
        self.enforced = None;
        let door = Arc::new(door);
        self.policy.door.store(Arc::clone(&door));
        // No Connect gets as far as its secret while the main reactor is here.
        if let Err(errno) = self.configure_subsystem(&door) {
            self.policy.door.store(Arc::new(Door::clone(&door).shut()));
            return Err(errno);
        }
        self.policy
            .change_sessions(|it| it.revoke(|host| door.excludes(host)));
        let rule = Arc::clone(&door);
        let stays = move |login: &Login| match rule.judge(&login.host, || login.is_from_own_user())
        {
            Verdict::Admit { with_secret } => login.with_secret || !with_secret,
            Verdict::TryLater | Verdict::DoNotRetry => false,
        };
        self.subsystem.disconnect(stays, LONGEST_DRAIN).await?;
        for host in &self.hosts - &door.listed() {
            self.subsystem.remove_host(&host)?;
            self.hosts.remove(&host);
        }
        client_file::flush().await;
        self.enforced = Some(Door::clone(&door));
        Ok(())
    }

    /// Hosts that are leaving keep their entry, whose secret is void from here on.
    fn configure_subsystem(&mut self, door: &Door) -> Result<()> {
        self.subsystem.admit_anyone(door.takes_any_name())?;
        let [host, controller] =
            (door.secrets.each_ref()).map(|text| text.as_deref().map(Secret::new).transpose());
        let secrets = [host?, controller?];
        let lent = secrets.each_ref().map(Option::as_ref);
        for host in door.listed() {
            if self.hosts.contains(&host) {
                self.subsystem.set_secrets(&host, lent)?;
            } else {
                self.subsystem.admit(&host, lent)?;
                self.hosts.insert(host);
            }
        }
        self.secrets = secrets;
        Ok(())
    }

    /// Afterwards no I/O of the volume is in flight. Its clients wait for it to come back.
    pub async fn withdraw(self) -> Result<()> {
        if let Some(mirror) = self.head.mirror() {
            mirror.stop(Ending::Gone).await;
        }
        self.subsystem.destroy().await?;
        self.bdev.unregister().await
    }

    /// Withdraws it for good. Its clients are told to give this path up.
    pub async fn delete(self) -> Result<()> {
        client_file::set_deleted(&self.nqn, true);
        // Linux before 6.10 goes on reconnecting whatever it is told, but drops a namespace.
        // That fails I/O without a try on another path, so it is only for a volume that has none.
        let is_only_path = self.head.mirror().is_none() && self.accessible == Some(true);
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

fn controller_ids(lane: u16, is_spare: bool) -> RangeInclusive<u16> {
    let (below, width) = match is_spare {
        false => (0, IDS_PER_LANE),
        true => (u16::from(LANES) * IDS_PER_LANE, SPARE_IDS_PER_LANE),
    };
    below + lane * width + 1..=below + (lane + 1) * width
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_paths_of_a_volume_share_a_controller_id() {
        const HIGHEST_VALID: u16 = 0xffef;
        let mut highest = 0;
        for is_spare in [false, true] {
            for lane in 0..LANES.into() {
                let ids = controller_ids(lane, is_spare);
                assert!(*ids.start() > highest && *ids.end() <= HIGHEST_VALID);
                highest = *ids.end();
            }
        }
    }
}
