//! A volume's face on the network: its bdev, its subsystem, and who gets in.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use davit_format::{CLUSTER_SIZE, VolumeRecord};
use davit_spdk::bdev::{Bdev, Geometry};
use davit_spdk::nvmf::{Identity, Subsystem, Target};
use davit_spdk::{Errno, Result};

use crate::drive::Leg;
use crate::head::Head;

pub struct Export {
    bdev: Bdev,
    subsystem: Subsystem,
    admitted: Admitted,
    started: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Admitted {
    Anyone,
    Hosts(BTreeSet<String>),
}

impl Admitted {
    pub fn new(allowed_hosts: &[String], address: IpAddr) -> Self {
        if allowed_hosts.is_empty() && address.is_loopback() {
            Self::Anyone
        } else {
            Self::Hosts(allowed_hosts.iter().cloned().collect())
        }
    }

    fn listed(&self) -> BTreeSet<String> {
        match self {
            Self::Anyone => BTreeSet::new(),
            Self::Hosts(hosts) => hosts.clone(),
        }
    }
}

impl Export {
    /// The export is stopped and admits no one.
    pub async fn new(target: &Target, record: &VolumeRecord, leg: Arc<Leg>) -> Result<Self> {
        let boundary = u32::try_from(CLUSTER_SIZE).map_err(|_| Errno::EINVAL)?;
        let geometry = Geometry {
            size: record.size,
            block_size: record.block_size,
            boundary,
        };
        let bdev = Bdev::register(record.uuid, &geometry, move || {
            Head::handler(Arc::clone(&leg))
        })?;
        let identity = Identity {
            nqn: &record.nqn,
            serial: &record.serial,
            nsid: record.nsid,
            uuid: record.uuid,
        };
        match Subsystem::new(target, &identity, &bdev).await {
            Ok(subsystem) => Ok(Self {
                bdev,
                subsystem,
                admitted: Admitted::Hosts(BTreeSet::new()),
                started: false,
            }),
            Err(errno) => bdev.unregister().await.and(Err(errno)),
        }
    }

    pub async fn start(&mut self, target: &Target) -> Result<()> {
        if !self.started {
            self.subsystem.start(target).await?;
            self.started = true;
        }
        Ok(())
    }

    pub fn grow(&self, size: u64) -> Result<()> {
        self.bdev.grow(size)
    }

    /// A host that loses its right is disconnected at once.
    pub async fn admit(&mut self, wanted: Admitted, target: &Target) -> Result<()> {
        let (before, after) = (self.admitted.listed(), wanted.listed());
        after
            .difference(&before)
            .try_for_each(|host| self.subsystem.admit(host))?;
        self.subsystem.admit_anyone(wanted == Admitted::Anyone)?;
        for host in before.difference(&after) {
            self.subsystem.expel(host).await?;
        }
        // SPDK does not say who is connected, so all go and those who are listed come back.
        if self.started && self.admitted == Admitted::Anyone && wanted != Admitted::Anyone {
            self.subsystem.stop().await?;
            self.subsystem.start(target).await?;
        }
        self.admitted = wanted;
        Ok(())
    }

    /// Afterwards no I/O of the volume is in flight.
    pub async fn withdraw(self) -> Result<()> {
        self.subsystem.destroy().await?;
        self.bdev.unregister().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_list_admits_anyone_only_on_loopback() {
        let admitted =
            |hosts: &[String], address: &str| Admitted::new(hosts, address.parse().unwrap());
        assert_eq!(admitted(&[], "127.0.0.1"), Admitted::Anyone);
        assert_eq!(admitted(&[], "::1"), Admitted::Anyone);
        assert_eq!(admitted(&[], "192.0.2.1"), Admitted::Hosts(BTreeSet::new()));
        assert_eq!(
            admitted(&["a".into()], "127.0.0.1"),
            Admitted::Hosts(["a".into()].into())
        );
    }
}
