//! An agent that is reached over TCP.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hyper::Uri;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::WantsClientCert;
use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{self, ClientConfig, ConfigBuilder, RootCertStore};

use crate::{Client, Stream, Target};
use davit_api::BearerToken;

/// A host that vanishes closes nothing, so a quiet stream would wait for it for ever.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(2))
    .with_interval(Duration::from_secs(1))
    .with_retries(3);

/// The files are in PEM.
#[derive(Debug, Default)]
pub struct Credentials {
    pub token: Option<BearerToken>,
    /// The authority that signed the agent's certificate.
    pub ca: Option<PathBuf>,
    pub certificate_and_key: Option<(PathBuf, PathBuf)>,
}

#[derive(Clone, Debug)]
pub(crate) struct Remote {
    pub authority: String,
    pub token: Option<BearerToken>,
    host: String,
    port: u16,
    /// For a server that is known by a name that its address does not give.
    expected: Option<String>,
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

impl Client {
    pub fn remote(url: &str, credentials: Credentials) -> Result<Self, RemoteError> {
        let remote = Remote::parse(url, credentials.token.clone(), || configure(&credentials))?;
        Ok(Self(Target::Remote(remote)))
    }

    /// Like [`Self::remote`], with the authority's PEM as text.
    pub fn trusting(url: &str, token: BearerToken, ca: &str) -> Result<Self, RemoteError> {
        let remote = Remote::parse(url, Some(token), || configure_from_pem(ca))?;
        Ok(Self(Target::Remote(remote)))
    }

    /// Like [`Self::trusting`], for an agent whose certificate is for `name`.
    pub fn of_peer(
        address: SocketAddr,
        name: &str,
        token: BearerToken,
        ca: &str,
    ) -> Result<Self, RemoteError> {
        let url = format!("https://{address}");
        let mut remote = Remote::parse(&url, Some(token), || configure_from_pem(ca))?;
        remote.expected = Some(name.to_owned());
        Ok(Self(Target::Remote(remote)))
    }

    /// The agent's certificate must be for `name`, whatever its address.
    pub fn with_tls(address: SocketAddr, name: &str, tls: Arc<ClientConfig>) -> Self {
        Self(Target::Remote(Remote {
            authority: address.to_string(),
            token: None,
            host: address.ip().to_string(),
            port: address.port(),
            expected: Some(name.to_owned()),
            tls: Some(tls),
        }))
    }
}

impl Remote {
    fn parse(
        url: &str,
        token: Option<BearerToken>,
        configure: impl FnOnce() -> Result<Arc<ClientConfig>, RemoteError>,
    ) -> Result<Self, RemoteError> {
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
            Some("https") => (Some(configure()?), 443),
            Some("http") if is_loopback(&host) => (None, 80),
            Some("http") => return Err(RemoteError::Unencrypted(host)),
            _ => return Err(RemoteError::Url),
        };
        Ok(Self {
            authority: authority.to_string(),
            token,
            host,
            port: authority.port_u16().unwrap_or(default_port),
            expected: None,
            tls,
        })
    }

    pub async fn connect(&self) -> io::Result<Box<dyn Stream>> {
        let stream = TcpStream::connect((self.host.as_str(), self.port)).await?;
        stream.set_nodelay(true)?;
        if self.expected.is_some() {
            SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE)?;
        }
        let Some(config) = self.tls.clone() else {
            return Ok(Box::new(stream));
        };
        let name = self.expected.as_ref().unwrap_or(&self.host);
        let name = ServerName::try_from(name.clone()).map_err(io::Error::other)?;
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
    let builder = trust(certificates(ca)?, ca)?;
    let Some((certificate, key)) = &credentials.certificate_and_key else {
        return Ok(builder.with_no_client_auth().into());
    };
    let secret =
        PrivateKeyDer::from_pem_file(key).map_err(|error| RemoteError::Pem(key.clone(), error))?;
    let config = builder.with_client_auth_cert(certificates(certificate)?, secret);
    (config.map(Arc::new)).map_err(|error| RemoteError::Unusable(key.clone(), error))
}

fn configure_from_pem(ca: &str) -> Result<Arc<ClientConfig>, RemoteError> {
    let origin = Path::new("the given text");
    let authorities = at_least_one(CertificateDer::pem_slice_iter(ca.as_bytes()));
    let authorities = authorities.map_err(|it| RemoteError::Pem(origin.into(), it))?;
    Ok(trust(authorities, origin)?.with_no_client_auth().into())
}

fn trust(
    authorities: Vec<CertificateDer<'static>>,
    origin: &Path,
) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, RemoteError> {
    let unusable = |error| RemoteError::Unusable(origin.to_owned(), error);
    let mut roots = RootCertStore::empty();
    for authority in authorities {
        roots.add(authority).map_err(unusable)?;
    }
    let builder = ClientConfig::builder_with_provider(tls_provider());
    let builder = builder.with_safe_default_protocol_versions();
    Ok(builder.map_err(unusable)?.with_root_certificates(roots))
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
    at_least_one(CertificateDer::pem_file_iter(path)?)
}

fn at_least_one<T>(
    items: impl Iterator<Item = Result<T, pem::Error>>,
) -> Result<Vec<T>, pem::Error> {
    let all: Vec<_> = items.collect::<Result<_, _>>()?;
    if all.is_empty() {
        return Err(pem::Error::NoItemsFound);
    }
    Ok(all)
}
