//! A volume's face on the network: its bdev, its subsystem, and who gets in.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use davit_format::{CLUSTER_SIZE, VolumeRecord};
use davit_spdk::bdev::{Bdev, Geometry};
use davit_spdk::nvmf::{Identity, Secret, Subsystem, Target};
use davit_spdk::{Errno, Result};

use crate::head::Head;
use crate::mirror::Ending;

/// The legs of a volume take their controller ids from different ranges, of which there are this many.
pub const LANES: u8 = 16;
const IDS_PER_LANE: u16 = 4000;
/// Above all those lie the ranges of a copy in another cluster, which a client holds at the same time.
const SPARE_IDS_PER_LANE: u16 = 94;

pub struct Export {
    head: Arc<Head>,
    bdev: Bdev,
    subsystem: Subsystem,
    door: Door,
    secrets: [Option<Secret>; 2],
    /// Once started, whether clients were told that they may do I/O.
    accessible: Option<bool>,
}

/// Who gets in.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Door {
    anyone: bool,
    hosts: BTreeSet<String>,
    secrets: [Option<String>; 2],
}

impl Door {
    /// For a volume whose secrets are not at hand. Its hosts are refused, and may try again.
    pub fn awaiting_secrets(_hosts: &[String]) -> Self {
        Self::default()
    }

    /// `secrets` are the host's and the controller's.
    pub fn with(hosts: &[String], secrets: [Option<String>; 2], address: IpAddr) -> Self {
        let anyone = hosts.is_empty() && secrets[0].is_none() && address.is_loopback();
        Self {
            anyone,
            hosts: hosts.iter().cloned().collect(),
            secrets,
        }
    }

    /// Whether someone may be connected who did not show what `next` asks of everyone.
    fn is_laxer_than(&self, next: &Self) -> bool {
        self.anyone && !next.anyone || self.secrets[0].is_none() && next.secrets[0].is_some()
    }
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
        match Subsystem::new(target, &identity, &bdev).await {
            Ok(subsystem) => Ok(Self {
                head,
                bdev,
                subsystem,
                door: Door::default(),
                secrets: [None, None],
                accessible: None,
            }),
            Err(errno) => bdev.unregister().await.and(Err(errno)),
        }
    }

    /// Starts it, or tells its clients that it has grown or changed its state.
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
        self.subsystem.grow(&self.bdev, size).await
    }

    pub async fn clients(&self) -> Result<usize> {
        self.subsystem.clients().await
    }

    /// Calls `change` while no request is in flight.
    pub async fn at_rest(&self, change: impl FnOnce()) -> Result<()> {
        if self.accessible.is_some() {
            return self.head.hurrying(self.subsystem.at_rest(change)).await;
        }
        change();
        Ok(())
    }

    /// A host that loses its right is disconnected at once. New secrets count from the next
    /// connection.
    pub async fn admit(&mut self, door: Door, target: &Target) -> Result<()> {
        if door.secrets != self.door.secrets {
            let [host, controller] = door
                .secrets
                .each_ref()
                .map(|text| text.as_deref().map(Secret::new).transpose());
            let secrets = [host?, controller?];
            for host in &self.door.hosts {
                self.subsystem
                    .set_secrets(host, secrets.each_ref().map(Option::as_ref))?;
            }
            self.secrets = secrets;
        }
        for host in door.hosts.difference(&self.door.hosts) {
            self.subsystem
                .admit(host, self.secrets.each_ref().map(Option::as_ref))?;
        }
        self.subsystem.admit_anyone(door.anyone)?;
        let before = std::mem::replace(&mut self.door, door);
        for host in before.hosts.difference(&self.door.hosts) {
            self.head.hurrying(self.subsystem.expel(host)).await?;
        }
        // SPDK does not say who is connected, so all go and those who are entitled come back.
        if let Some(accessible) = self.accessible.filter(|_| before.is_laxer_than(&self.door)) {
            self.head.hurrying(self.subsystem.stop()).await?;
            self.subsystem.start(target, accessible).await?;
        }
        Ok(())
    }

    /// Afterwards no I/O of the volume is in flight.
    pub async fn withdraw(self) -> Result<()> {
        if let Some(mirror) = self.head.mirror() {
            mirror.stop(Ending::Gone).await;
        }
        self.head.hurrying(self.subsystem.destroy()).await?;
        self.bdev.unregister().await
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

    #[test]
    fn an_empty_list_admits_anyone_only_on_loopback_and_without_a_secret() {
        let anyone = |hosts: &[String], secret: Option<&str>, address: &str| {
            Door::with(
                hosts,
                [secret.map(str::to_owned), None],
                address.parse().unwrap(),
            )
            .anyone
        };
        assert!(anyone(&[], None, "127.0.0.1") && anyone(&[], None, "::1"));
        assert!(!anyone(&[], None, "192.0.2.1"));
        assert!(!anyone(&["a".into()], None, "127.0.0.1"));
        assert!(!anyone(&[], Some("secret"), "127.0.0.1"));
    }
}
