//! An agent that is reached over TCP.

use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hyper::Uri;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore};

use super::Stream;
use crate::BearerToken;

/// The files are in PEM.
#[derive(Debug, Default)]
pub struct Credentials {
    pub token: Option<BearerToken>,
    /// The authority that vouches for the agent.
    pub ca: Option<PathBuf>,
    pub certificate_and_key: Option<(PathBuf, PathBuf)>,
}

#[derive(Clone, Debug)]
pub(super) struct Remote {
    pub authority: String,
    pub token: Option<BearerToken>,
    host: String,
    port: u16,
    tls: Option<Arc<ClientConfig>>,
}

#[derive(Debug, thiserror::Error)]
pub enum RemoteError {
    #[error("an agent's URL is https://HOST:PORT or http://127.0.0.1:PORT, with no user or path")]
    Url,
    #[error("http:// would show the token to the network; use https:// for {0}")]
    Unencrypted(String),
    #[error("https:// needs the certificate of the authority that signed the agent's; give --ca")]
    NoAuthority,
    #[error("cannot read PEM from {0}: {1}")]
    Pem(PathBuf, pem::Error),
    #[error("cannot use {0}: {1}")]
    Unusable(PathBuf, rustls::Error),
}

impl Remote {
    pub fn new(url: &str, credentials: Credentials) -> Result<Self, RemoteError> {
        let url: Uri = url.trim().parse().map_err(|_| RemoteError::Url)?;
        let authority = url.authority().ok_or(RemoteError::Url)?;
        let host = authority.host().trim_matches(['[', ']']).to_owned();
        // This leaves out a user, and a port that is not a number.
        let is_bare = authority.as_str() == authority.host()
            || (authority.port().is_some() && !authority.as_str().contains('@'));
        if !is_bare || url.path() != "/" || url.query().is_some() {
            return Err(RemoteError::Url);
        }
        let (tls, default_port) = match url.scheme_str() {
            Some("https") => (Some(configure(&credentials)?), 443),
            Some("http") if is_loopback(&host) => (None, 80),
            Some("http") => return Err(RemoteError::Unencrypted(host)),
            _ => return Err(RemoteError::Url),
        };
        Ok(Self {
            authority: authority.to_string(),
            token: credentials.token,
            host,
            port: authority.port_u16().unwrap_or(default_port),
            tls,
        })
    }

    pub async fn connect(&self) -> io::Result<Box<dyn Stream>> {
        let stream = TcpStream::connect((self.host.as_str(), self.port)).await?;
        stream.set_nodelay(true)?;
        let Some(config) = self.tls.clone() else {
            return Ok(Box::new(stream));
        };
        let name = ServerName::try_from(self.host.clone()).map_err(io::Error::other)?;
        Ok(Box::new(
            TlsConnector::from(config).connect(name, stream).await?,
        ))
    }
}

fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

fn configure(credentials: &Credentials) -> Result<Arc<ClientConfig>, RemoteError> {
    let certificates = |path: &PathBuf| {
        read_certificates(path).map_err(|error| RemoteError::Pem(path.clone(), error))
    };
    let ca = credentials.ca.as_ref().ok_or(RemoteError::NoAuthority)?;
    let mut roots = RootCertStore::empty();
    for authority in certificates(ca)? {
        (roots.add(authority)).map_err(|error| RemoteError::Unusable(ca.clone(), error))?;
    }
    let builder = ClientConfig::builder_with_provider(tls_provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| RemoteError::Unusable(ca.clone(), error))?
        .with_root_certificates(roots);
    let Some((certificate, key)) = &credentials.certificate_and_key else {
        return Ok(builder.with_no_client_auth().into());
    };
    let secret =
        PrivateKeyDer::from_pem_file(key).map_err(|error| RemoteError::Pem(key.clone(), error))?;
    let config = builder.with_client_auth_cert(certificates(certificate)?, secret);
    (config.map(Arc::new)).map_err(|error| RemoteError::Unusable(key.clone(), error))
}

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but is small and quick to build"
)]
pub fn tls_provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// All the certificates of a PEM file, which must have one.
pub fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, pem::Error> {
    let all: Vec<_> = CertificateDer::pem_file_iter(path)?.collect::<Result<_, _>>()?;
    if all.is_empty() {
        return Err(pem::Error::NoItemsFound);
    }
    Ok(all)
}
