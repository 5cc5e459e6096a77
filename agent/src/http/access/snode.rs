//! Who may speak simplyblock's protocol, whose clients send no token.

use std::net::IpAddr;

use ipnet::IpNet;

use super::Peer;

/// The `GET` routes that change something.
const CHANGING_READS: [&str; 2] = ["/snode/spdk_process_kill", "/snode/spdk_proxy_restart"];

#[derive(Clone, Debug, Default)]
pub struct SnodeAcl {
    pub networks: Vec<IpNet>,
    pub has_client_ca: bool,
}

impl SnodeAcl {
    pub fn is_open(&self) -> bool {
        self.has_client_ca || !self.networks.is_empty()
    }

    pub fn lists(&self, peer: Peer) -> bool {
        let Peer::Tcp { address, .. } = peer else {
            return false;
        };
        self.networks.iter().any(|net| net.contains(&address.ip()))
    }
}

/// A bare address is a network of one.
pub fn parse_network(text: &str) -> Result<IpNet, &'static str> {
    let text = text.trim();
    (text.parse().ok())
        .or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
        .ok_or("give a network, like 10.0.0.0/24, or one address")
}

pub fn changes(method: &axum::http::Method, path: &str) -> bool {
    let path = path.trim_end_matches('/');
    CHANGING_READS.contains(&path)
        || !(method.is_safe() || path == "/snode/recalculate_cores_distribution")
}
