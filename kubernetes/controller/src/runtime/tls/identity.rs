//! This replica's own certificate. Its key never leaves the process.

use std::sync::{Arc, Mutex};

use davit_client::tls_provider;
use k8s_openapi::jiff::Timestamp;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};

use super::authority::{Authority, Role};
use crate::names::AUTHORITY_SECRET;
use crate::runtime::error::Error;
use crate::runtime::sync::lock;

pub struct Identity {
    pub authority: Authority,
    names: Vec<String>,
    current: Mutex<Configs>,
}

#[derive(Clone)]
pub struct Configs {
    /// For calling agents.
    pub client: Arc<ClientConfig>,
    /// For the webhook.
    pub server: Arc<ServerConfig>,
    renew_at: Timestamp,
}

impl Identity {
    pub fn new(authority: Authority, names: Vec<String>, now: Timestamp) -> Result<Self, Error> {
        Ok(Self {
            current: Mutex::new(configure(&authority, &names, now)?),
            authority,
            names,
        })
    }

    /// Renews the certificate when that is due.
    pub fn at(&self, now: Timestamp) -> Configs {
        let mut current = lock(&self.current);
        if now >= current.renew_at {
            match configure(&self.authority, &self.names, now) {
                Ok(renewed) => *current = renewed,
                Err(error) => tracing::error!("keeping the old certificate: {error}"),
            }
        }
        current.clone()
    }
}

fn configure(authority: &Authority, names: &[String], now: Timestamp) -> Result<Configs, Error> {
    let issued = authority.issue(Role::Controller, names, now)?;
    let damaged = |_| Error::DamagedSecret(AUTHORITY_SECRET.to_owned());
    let read = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).map_err(damaged);
    let chain = vec![read(&issued.certificate)?];
    let key = PrivateKeyDer::from_pem_slice(issued.key.as_bytes()).map_err(damaged)?;
    let mut roots = RootCertStore::empty();
    roots.add(read(&authority.certificate)?)?;
    let client = ClientConfig::builder_with_provider(tls_provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_client_auth_cert(chain.clone(), key.clone_key())?;
    let server = ServerConfig::builder_with_provider(tls_provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)?;
    Ok(Configs {
        client: client.into(),
        server: server.into(),
        renew_at: issued.renew_at,
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio_rustls::rustls::pki_types::UnixTime;
    use tokio_rustls::rustls::server::WebPkiClientVerifier;

    use super::*;

    const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

    fn day(number: u64) -> Timestamp {
        START + Duration::from_hours(24 * number)
    }

    fn identity() -> Identity {
        let (certificate, key) = Authority::generate(START).unwrap();
        let authority = Authority::new(certificate, &key, 90).unwrap();
        Identity::new(authority, vec!["davit".to_owned()], START).unwrap()
    }

    #[test]
    fn the_certificate_is_renewed_after_two_thirds_of_its_life() {
        let identity = identity();
        let [first, same, next] = [0, 59, 60].map(|number| identity.at(day(number)).client);
        assert!(Arc::ptr_eq(&first, &same) && !Arc::ptr_eq(&first, &next));
    }

    #[test]
    fn only_an_unexpired_controller_passes_as_a_client() {
        let Identity { authority, .. } = identity();
        let read = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(read(&authority.certificate)).unwrap();
        let agent = WebPkiClientVerifier::builder_with_provider(roots.into(), tls_provider());
        let agent = agent.build().unwrap();
        let passes = |role, number| {
            let issued = authority.issue(role, &["x".to_owned()], START).unwrap();
            let time = UnixTime::since_unix_epoch(day(number).as_duration().unsigned_abs());
            (agent.verify_client_cert(&read(&issued.certificate), &[], time)).is_ok()
        };
        assert!(passes(Role::Controller, 0) && passes(Role::Controller, 90));
        assert!(!passes(Role::Controller, 91) && !passes(Role::Agent, 0));
    }
}
