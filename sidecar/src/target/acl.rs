//! Who may connect to a volume.

use std::collections::BTreeSet;
use std::net::IpAddr;

use davit_spdk::Result;
use davit_spdk::nvmf::ConnectDecision;

/// The default is closed for the time being, and tells no host to give up.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct HostAcl {
    allowed: Allowed,
    is_open: bool,
    pub(super) secrets: [Option<String>; 2],
}

#[derive(Clone, Default, PartialEq, Eq)]
enum Allowed {
    #[default]
    Unknown,
    /// Root and the agent's user on this host, under any NQN.
    OwnUsers,
    Hosts(BTreeSet<String>),
}

impl HostAcl {
    /// `secrets` are the host's and the controller's.
    pub fn with(hosts: &[String], secrets: [Option<String>; 2], address: IpAddr) -> Self {
        let allowed = if hosts.is_empty() && secrets[0].is_none() && address.is_loopback() {
            Allowed::OwnUsers
        } else {
            Allowed::Hosts(hosts.iter().cloned().collect())
        };
        Self {
            allowed,
            is_open: true,
            secrets,
        }
    }

    /// For a volume whose secrets are not at hand. Its hosts are refused, and may try again.
    pub fn awaiting_secrets(hosts: &[String]) -> Self {
        Self::default().allowing(Allowed::Hosts(hosts.iter().cloned().collect()))
    }

    /// The same hosts are allowed, but must try again later.
    pub(super) fn closed(self) -> Self {
        Self::default().allowing(self.allowed)
    }

    fn allowing(self, allowed: Allowed) -> Self {
        Self { allowed, ..self }
    }

    pub(super) fn allows_any_nqn(&self) -> bool {
        self.is_open && self.allowed == Allowed::OwnUsers
    }

    /// The hosts that may connect now, by NQN.
    pub(super) fn listed(&self) -> BTreeSet<String> {
        match &self.allowed {
            Allowed::Hosts(hosts) if self.is_open => hosts.clone(),
            _ => BTreeSet::new(),
        }
    }

    pub(super) fn excludes(&self, host: &str) -> bool {
        matches!(&self.allowed, Allowed::Hosts(hosts) if !hosts.contains(host))
    }

    pub(super) fn check_connect(
        &self,
        host: &str,
        is_own_user: impl FnOnce() -> Result<bool>,
    ) -> ConnectDecision {
        let is_allowed = match &self.allowed {
            Allowed::OwnUsers => is_own_user(),
            _ => Ok(!self.excludes(host)),
        };
        match is_allowed {
            Ok(false) => ConnectDecision::DoNotRetry,
            Ok(true) if self.is_open => ConnectDecision::Accept {
                with_secret: self.secrets[0].is_some(),
            },
            _ => ConnectDecision::TryLater,
        }
    }
}

#[cfg(test)]
mod tests {
    use davit_spdk::Errno;

    use super::*;

    const PLAIN: ConnectDecision = ConnectDecision::Accept { with_secret: false };

    fn acl(hosts: &[String], secret: Option<&str>, address: &str) -> HostAcl {
        let secrets = [secret.map(str::to_owned), None];
        HostAcl::with(hosts, secrets, address.parse().unwrap())
    }

    #[test]
    fn an_empty_list_admits_own_users_only_on_loopback_and_without_a_secret() {
        let for_root = |acl: HostAcl| acl.check_connect("b", || Ok(true));
        assert_eq!(for_root(acl(&[], None, "127.0.0.1")), PLAIN);
        assert_eq!(for_root(acl(&[], None, "::1")), PLAIN);
        for closed in [
            acl(&[], None, "192.0.2.1"),
            acl(&["a".into()], None, "127.0.0.1"),
            acl(&[], Some("secret"), "127.0.0.1"),
        ] {
            assert_eq!(for_root(closed), ConnectDecision::DoNotRetry);
        }
        let open = acl(&[], None, "127.0.0.1");
        assert_eq!(
            open.check_connect("b", || Ok(false)),
            ConnectDecision::DoNotRetry
        );
        assert_eq!(
            open.check_connect("b", || Err(Errno::EMFILE)),
            ConnectDecision::TryLater
        );
    }

    #[test]
    fn an_allowed_host_is_never_told_to_give_up() {
        let hosts = ["a".to_owned()];
        let decisions = |acl: HostAcl| ["a", "b"].map(|host| acl.check_connect(host, || Ok(true)));
        let later = [ConnectDecision::TryLater, ConnectDecision::DoNotRetry];
        assert_eq!(decisions(HostAcl::awaiting_secrets(&hosts)), later);
        assert_eq!(decisions(acl(&hosts, None, "::1").closed()), later);
        assert_eq!(
            decisions(HostAcl::default()),
            [ConnectDecision::TryLater; 2]
        );
    }
}
