//! TLS. Each new connection looks at the files, so a renewal needs no signal and no polling.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fs, io};

use davit_client::{read_certificates, tls_provider};
use prometheus_client::metrics::gauge::Gauge;
use ring::digest::{SHA256, digest};
use tokio::net::TcpStream;
use tokio::task::block_in_place;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{self, RootCertStore, ServerConfig};
use tokio_rustls::server::TlsStream;

use crate::http::access::Fingerprint;
use crate::sync::lock;

/// All in PEM.
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// Whoever has a certificate from this authority needs no token.
    pub client_ca: Option<PathBuf>,
}

pub struct Tls {
    files: TlsFiles,
    loaded: Mutex<Loaded>,
    reload_failed: Gauge,
}

struct Loaded {
    /// From the last files that were good.
    config: Arc<ServerConfig>,
    /// The files as they were last seen, good or bad.
    seen: FileContents,
}

type FileContents = Vec<Result<Vec<u8>, io::ErrorKind>>;

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot read a certificate in PEM from {0}: {1}")]
    Certificate(PathBuf, pem::Error),
    #[error("cannot read an unencrypted private key in PEM from {0}: {1}")]
    Key(PathBuf, pem::Error),
    #[error("the key {} does not go with the certificate {}: {}", .0.key.display(), .0.certificate.display(), .1)]
    Mismatch(Box<TlsFiles>, rustls::Error),
    #[error("cannot set TLS up: {0}")]
    Setup(#[from] rustls::Error),
    #[error("cannot use {0} as the client CA: {1}")]
    ClientCa(PathBuf, Box<dyn std::error::Error + Send + Sync>),
}

impl Tls {
    pub fn load(files: TlsFiles, reload_failed: Gauge) -> Result<Self, TlsError> {
        let seen = contents(&files);
        let config = configure(&files)?;
        Ok(Self {
            files,
            loaded: Mutex::new(Loaded { config, seen }),
            reload_failed,
        })
    }

    pub async fn accept(
        &self,
        stream: TcpStream,
    ) -> io::Result<(TlsStream<TcpStream>, Option<Fingerprint>)> {
        let config = block_in_place(|| self.current());
        let stream = TlsAcceptor::from(config).accept(stream).await?;
        let chain = stream.get_ref().1.peer_certificates().unwrap_or_default();
        let fingerprint = chain
            .first()
            .and_then(|certificate| digest(&SHA256, certificate).as_ref().try_into().ok());
        Ok((stream, fingerprint.map(Fingerprint)))
    }

    fn current(&self) -> Arc<ServerConfig> {
        let mut loaded = lock(&self.loaded);
        let seen = contents(&self.files);
        if seen != loaded.seen {
            loaded.seen = seen;
            let renewed = configure(&self.files);
            self.reload_failed.set(renewed.is_err().into());
            match renewed {
                Ok(config) => {
                    loaded.config = config;
                    tracing::info!("reloaded the TLS files");
                }
                Err(error) => tracing::error!(%error, "keeping the old TLS files"),
            }
        }
        loaded.config.clone()
    }
}

fn contents(files: &TlsFiles) -> FileContents {
    [&files.certificate, &files.key]
        .into_iter()
        .chain(&files.client_ca)
        .map(|path| fs::read(path).map_err(|error| error.kind()))
        .collect()
}

fn configure(files: &TlsFiles) -> Result<Arc<ServerConfig>, TlsError> {
    let provider = tls_provider();
    let verifier = match &files.client_ca {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(path) => {
            let unusable = |error| TlsError::ClientCa(path.clone(), error);
            let mut roots = RootCertStore::empty();
            for authority in certificates(path)? {
                roots
                    .add(authority)
                    .map_err(|error| unusable(error.into()))?;
            }
            // A client without a certificate may still have a token.
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                .allow_unauthenticated()
                .build()
                .map_err(|error| unusable(error.into()))?
        }
    };
    let key = PrivateKeyDer::from_pem_file(&files.key)
        .map_err(|error| TlsError::Key(files.key.clone(), error))?;
    ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(certificates(&files.certificate)?, key)
        .map(Arc::new)
        .map_err(|error| TlsError::Mismatch(files.clone().into(), error))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    read_certificates(path).map_err(|error| TlsError::Certificate(path.to_owned(), error))
}
