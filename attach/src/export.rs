//! What a client needs to connect to a volume.

use std::net::SocketAddr;

use davit_api::{Authentication, DhchapSecret, HostNqn, Volume};
use uuid::Uuid;

#[derive(Clone, Default)]
pub struct Credentials {
    /// By default the host's own, and failing that the kernel's.
    pub host_nqn: Option<HostNqn>,
    pub host_secret: Option<DhchapSecret>,
    pub controller_secret: Option<DhchapSecret>,
}

impl Credentials {
    pub(crate) fn authentication(&self) -> Authentication {
        match (&self.host_secret, &self.controller_secret) {
            (None, _) => Authentication::None,
            (Some(_), None) => Authentication::Host,
            (Some(_), Some(_)) => Authentication::Mutual,
        }
    }

    /// Each with the name that it has among the kernel's options, and in sysfs.
    pub(crate) fn secrets(&self) -> Vec<(&'static str, &str)> {
        let both = [
            ("dhchap_secret", &self.host_secret),
            ("dhchap_ctrl_secret", &self.controller_secret),
        ];
        (both.into_iter())
            .filter_map(|(name, secret)| Some((name, secret.as_ref()?.expose())))
            .collect()
    }
}

/// What a client must know of a volume to reach it.
pub struct Export {
    pub uuid: Uuid,
    pub size: u64,
    pub nqn: String,
    pub addresses: Vec<SocketAddr>,
    pub allowed_hosts: Vec<String>,
    pub authentication: Authentication,
}

impl From<&Volume> for Export {
    fn from(volume: &Volume) -> Self {
        let paths = volume.connections.iter();
        Self {
            uuid: volume.uuid,
            size: volume.size,
            nqn: volume.nqn.clone(),
            addresses: paths.map(|it| SocketAddr::new(it.ip, it.port)).collect(),
            allowed_hosts: volume.allowed_hosts.clone(),
            authentication: volume.authentication,
        }
    }
}
