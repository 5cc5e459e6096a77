//! What every leg's agent is asked for.

use davit_api::{
    self as api, Authentication, Dhchap, HostNqn, Limits, Name, Replica, Secrets, Size,
};

use crate::Cause;

/// All that can be changed in a volume, but its size. A new field must be compared in
/// [`Self::needs_update`] and [`has_same_settings`], and sent in [`Self::request`].
#[derive(Debug, Default)]
pub struct DesiredVolume {
    pub hosts: Vec<HostNqn>,
    pub secrets: ClientSecrets,
    pub qos: Limits,
    pub replica: Replica,
    pub pool: Option<Name>,
    /// What is wrong with the parts of the spec that were left out. The rest still applies, so a
    /// bad part never keeps a client from being cut off.
    pub invalid: Option<Cause>,
}

#[derive(Debug, Default)]
pub enum ClientSecrets {
    #[default]
    None,
    Known(Secrets),
    /// The Secret of this name is missing or damaged. Legs keep what they have.
    Missing(String),
}

/// Whether two reports of a leg agree in all that an update can change.
pub fn has_same_settings(a: &api::Volume, b: &api::Volume) -> bool {
    (a.size, a.qos, a.formatted, a.replica) == (b.size, b.qos, b.formatted, b.replica)
        && (&a.allowed_hosts, a.authentication) == (&b.allowed_hosts, b.authentication)
        && (&a.dhchap_id, a.secrets_unreadable) == (&b.dhchap_id, b.secrets_unreadable)
}

impl ClientSecrets {
    pub fn fingerprint(&self) -> Option<String> {
        match self {
            Self::Known(secrets) => Some(secrets.fingerprint()),
            _ => None,
        }
    }
}

impl DesiredVolume {
    /// A leg becomes head only if this holds.
    pub fn is_met_by(&self, volume: &api::Volume) -> bool {
        let is_plain = matches!(self.secrets, ClientSecrets::None);
        let fingerprints = self.secrets.fingerprint().zip(volume.dhchap_id.as_ref());
        (self.hosts.iter().map(HostNqn::as_str)).eq(&volume.allowed_hosts)
            && is_plain == (volume.authentication == Authentication::None)
            && fingerprints.is_none_or(|(desired, found)| desired == *found)
            && self.qos == volume.qos
            && self.replica == volume.replica
    }

    pub fn needs_update(&self, volume: &api::Volume, has_spec_changed: bool) -> bool {
        // A sidecar that awaits its upgrade shows no fingerprint, and gets the secrets with every change.
        let is_opaque = volume.authentication != Authentication::None && volume.dhchap_id.is_none();
        !self.is_met_by(volume)
            || volume.pool.as_deref() != self.pool.as_ref().map(Name::as_str)
            || is_opaque && has_spec_changed
            || volume.secrets_unreadable
    }

    /// The body of a `PUT`, without what only a new volume needs. The error names a missing Secret.
    pub fn request(&self, size: u64) -> Result<api::VolumeSpec, String> {
        Ok(api::VolumeSpec {
            size: Size(size),
            allowed_hosts: Some(self.hosts.clone()),
            access_mode: Some(Default::default()),
            dhchap: match &self.secrets {
                ClientSecrets::None => None,
                ClientSecrets::Known(secrets) => Some(Dhchap::Secrets(secrets.clone())),
                ClientSecrets::Missing(secret) => return Err(secret.clone()),
            },
            qos: self.qos,
            pool: self.pool.clone(),
            replica: Some(self.replica),
            ..api::VolumeSpec::default()
        })
    }
}
