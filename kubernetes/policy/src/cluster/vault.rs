//! Which addresses a tenant may have agents call.

use std::net::IpAddr;

/// Agents run on the host's network, where such an address reaches what no tenant should.
pub fn is_local(ip: IpAddr) -> bool {
    match ip.to_canonical() {
        IpAddr::V4(ip) => ip.is_loopback() || ip.is_link_local() || ip.is_unspecified(),
        IpAddr::V6(ip) => ip.is_loopback() || ip.is_unicast_link_local() || ip.is_unspecified(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_that_mean_the_host_itself_are_known() {
        for text in [
            "127.0.0.2",
            "169.254.0.1",
            "0.0.0.0",
            "::ffff:127.0.0.1",
            "fe80::1",
        ] {
            assert!(is_local(text.parse().unwrap()), "{text}");
        }
        assert!(!is_local("192.0.2.1".parse().unwrap()));
    }
}
