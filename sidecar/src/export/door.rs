//! Who may connect to a volume.

use std::collections::BTreeSet;
use std::net::IpAddr;

use davit_spdk::Result;
use davit_spdk::nvmf::Verdict;

/// By default it is shut for the time being, and nobody is told to give up.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Door {
    entitled: Entitled,
    is_open: bool,
    pub(super) secrets: [Option<String>; 2],
}

#[derive(Clone, Default, PartialEq, Eq)]
enum Entitled {
    #[default]
    Unknown,
    /// Root and the agent's user on this host, under any NQN.
    OwnUsers,
    Hosts(BTreeSet<String>),
}

impl Door {
    /// `secrets` are the host's and the controller's.
    pub fn with(hosts: &[String], secrets: [Option<String>; 2], address: IpAddr) -> Self {
        let entitled = if hosts.is_empty() && secrets[0].is_none() && address.is_loopback() {
            Entitled::OwnUsers
        } else {
            Entitled::Hosts(hosts.iter().cloned().collect())
        };
        Self {
            entitled,
            is_open: true,
            secrets,
        }
    }

    /// For a volume whose secrets are not at hand. Its hosts are refused, and may try again.
    pub fn awaiting_secrets(hosts: &[String]) -> Self {
        Self::default().entitling(Entitled::Hosts(hosts.iter().cloned().collect()))
    }

    /// The same hosts are entitled, but must try again later.
    pub(super) fn shut(self) -> Self {
        Self::default().entitling(self.entitled)
    }

    fn entitling(self, entitled: Entitled) -> Self {
        Self { entitled, ..self }
    }

    pub(super) fn takes_any_name(&self) -> bool {
        self.is_open && self.entitled == Entitled::OwnUsers
    }

    /// The hosts that get in now by their name.
    pub(super) fn listed(&self) -> BTreeSet<String> {
        match &self.entitled {
            Entitled::Hosts(hosts) if self.is_open => hosts.clone(),
            _ => BTreeSet::new(),
        }
    }

    pub(super) fn excludes(&self, host: &str) -> bool {
        matches!(&self.entitled, Entitled::Hosts(hosts) if !hosts.contains(host))
    }

    pub(super) fn judge(&self, host: &str, is_own_user: impl FnOnce() -> Result<bool>) -> Verdict {
        let is_entitled = match &self.entitled {
            Entitled::OwnUsers => is_own_user(),
            _ => Ok(!self.excludes(host)),
        };
        match is_entitled {
            Ok(false) => Verdict::DoNotRetry,
            Ok(true) if self.is_open => Verdict::Admit {
                with_secret: self.secrets[0].is_some(),
            },
            _ => Verdict::TryLater,
        }
    }
}

#[cfg(test)]
mod tests {
    use davit_spdk::Errno;

    use super::*;

    const PLAIN: Verdict = Verdict::Admit { with_secret: false };

    fn door(hosts: &[String], secret: Option<&str>, address: &str) -> Door {
        let secrets = [secret.map(str::to_owned), None];
        Door::with(hosts, secrets, address.parse().unwrap())
    }

    #[test]
    fn an_empty_list_admits_own_users_only_on_loopback_and_without_a_secret() {
        let for_root = |door: Door| door.judge("b", || Ok(true));
        assert_eq!(for_root(door(&[], None, "127.0.0.1")), PLAIN);
        assert_eq!(for_root(door(&[], None, "::1")), PLAIN);
        for closed in [
            door(&[], None, "192.0.2.1"),
            door(&["a".into()], None, "127.0.0.1"),
            door(&[], Some("secret"), "127.0.0.1"),
        ] {
            assert_eq!(for_root(closed), Verdict::DoNotRetry);
        }
        let open = door(&[], None, "127.0.0.1");
        assert_eq!(open.judge("b", || Ok(false)), Verdict::DoNotRetry);
        assert_eq!(open.judge("b", || Err(Errno::EMFILE)), Verdict::TryLater);
    }

    #[test]
    fn an_entitled_host_is_never_told_to_give_up() {
        let hosts = ["a".to_owned()];
        let verdicts = |door: Door| ["a", "b"].map(|host| door.judge(host, || Ok(true)));
        let later = [Verdict::TryLater, Verdict::DoNotRetry];
        assert_eq!(verdicts(Door::awaiting_secrets(&hosts)), later);
        assert_eq!(verdicts(door(&hosts, None, "::1").shut()), later);
        assert_eq!(verdicts(Door::default()), [Verdict::TryLater; 2]);
    }
}
