//! Which clients a volume admits, and which DH-HMAC-CHAP secrets it asks them for.

use std::collections::BTreeMap;

use davit_api::{Authentication, HostNqn, MAX_ALLOWED_HOSTS};
use uuid::Uuid;

use crate::{Cause, Reason};

/// What a Volume and its pool say about clients.
pub struct Access<'a> {
    pub allowed_hosts: &'a [String],
    /// The NQN of each worker that it is published to.
    pub attachments: &'a BTreeMap<String, String>,
    /// Whether any of those workers can authenticate.
    pub can_authenticate: bool,
    pub secret_id: Option<Uuid>,
    pub is_claimed: bool,
    pub is_standby: bool,
    /// If the pool has `allowedNodes`, the NQNs of those that exist.
    pub pool_members: Option<Vec<String>>,
    pub pool_dhchap: bool,
}

#[derive(Debug, PartialEq)]
pub enum SecretSource {
    Pool,
    /// From the root key, the volume's UUID and this id.
    Derived(Uuid),
}

impl Access<'_> {
    /// The hosts to admit, and why another was left out. A claim's volume or a standby never admits
    /// all of the pool's members, since a worker that it was taken from may have writes waiting.
    pub fn hosts(&self) -> (Vec<HostNqn>, Option<Cause>) {
        let members = self.pool_members.as_ref();
        let mut named = Vec::from_iter(self.allowed_hosts.iter().chain(self.attachments.values()));
        let is_for_all = named.is_empty() && !self.is_claimed && !self.is_standby;
        if let Some(members) = members.filter(|it| is_for_all && it.len() <= MAX_ALLOWED_HOSTS) {
            named.extend(members);
        }
        let (mut hosts, mut invalid) = (Vec::new(), None);
        for name in named {
            let refused = |why: String| Some(Reason::HostsRefused.because(why));
            match name.parse::<HostNqn>() {
                Err(error) => invalid = Some(Reason::InvalidSpec.because(error)),
                Ok(host) if hosts.contains(&host) => {}
                Ok(host) if members.is_some_and(|all| all.iter().all(|it| it != host.as_str())) => {
                    let host = host.as_str();
                    invalid = refused(format!("{host} is none of the pool's allowedNodes"));
                }
                Ok(_) if hosts.len() == MAX_ALLOWED_HOSTS => {
                    invalid = refused(format!("a volume admits at most {MAX_ALLOWED_HOSTS} hosts"));
                }
                Ok(host) => hosts.push(host),
            }
        }
        (hosts, invalid)
    }

    /// For a volume that must admit `hosts`, and now admits `admitted` with `authentication`.
    ///
    /// A kernel cannot begin to authenticate on a connection that it has, so a host that was admitted
    /// without a secret is not asked for one unless someone has asked for just that.
    pub fn secret_source(
        &self,
        hosts: &[HostNqn],
        admitted: &[String],
        authentication: Option<Authentication>,
    ) -> Option<SecretSource> {
        let is_admitted = |host: &HostNqn| admitted.iter().any(|it| it == host.as_str());
        let present = authentication.filter(|_| hosts.iter().any(is_admitted));
        let is_attached = !self.attachments.is_empty();
        let some_can = !self.allowed_hosts.is_empty() || self.can_authenticate;
        match self.secret_id.filter(|_| is_attached) {
            _ if hosts.is_empty() => None,
            Some(id) => (self.pool_dhchap || some_can).then_some(SecretSource::Derived(id)),
            None if self.pool_dhchap => {
                // A planned switch brings connections over from the other copy.
                let is_plain = present.map_or(is_attached && self.is_standby, |it| {
                    it == Authentication::None
                });
                (!is_plain || self.pool_members.is_some()).then_some(SecretSource::Pool)
            }
            // An object that was made again without its `secretId` does not open the volume.
            None => (is_attached && some_can && present == Some(Authentication::Mutual))
                .then_some(SecretSource::Derived(Uuid::nil())),
        }
    }
}
