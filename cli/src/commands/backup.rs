//! `davit backup`.

use std::env;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Subcommand;
use davit_api::backup::{
    Backup, BackupLocation, BackupQuery, BackupSpec, RestoreSpec, Store, StoreKind, StoreUrl,
};
use davit_api::{HostNqn, Name, Size, wire_name};
use davit_client::{read_certificates, routes};
use rustls_native_certs::load_certs_from_paths;
use tokio_rustls::rustls::pki_types::CertificateDer;
use uuid::Uuid;

use crate::error::CliError;
use crate::render::{self, Column, table};
use crate::session::Session;

const MAX_CA_CERTIFICATES: usize = 16;
const SYSTEM_CA_FOLDER: &str = "/etc/ssl/certs";

#[derive(clap::Args)]
#[command(after_help = "\
S3's credentials come from AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN.
Without them the agent uses its own, such as its host's role.
AWS_ENDPOINT_URL names a server other than Amazon's, AWS_REGION the region, and AWS_CA_BUNDLE a
file with the CA that signed the server's certificate.")]
pub struct BackupArgs {
    /// s3://BUCKET, or folder://BUCKET in the agent's backupFolder. A /FOLDER may follow
    #[arg(long, global = true, env = "DAVIT_STORE", value_name = "URL")]
    store: Option<StoreUrl>,
    #[command(subcommand)]
    command: BackupCommand,
}

#[derive(Subcommand)]
enum BackupCommand {
    /// Back a volume up. It sends only what the volume's earlier backup lacks
    Create {
        volume: Name,
        /// Back this snapshot up, in place of the volume as it is now
        #[arg(long, value_name = "NAME")]
        snapshot: Option<Name>,
        /// Compress with zstd
        #[arg(long)]
        compress: bool,
        /// Send everything, and share nothing with earlier backups
        #[arg(long)]
        full: bool,
    },
    /// List the backups of one volume or of all, oldest first
    List {
        volume: Option<Name>,
        /// List those that are being made or deleted, or whose making or deletion was interrupted
        #[arg(long)]
        unfinished: bool,
    },
    /// Read a backup and check every object of it. No later backup shares a bad one
    Verify { id: Uuid },
    /// Make a new volume from a backup
    Restore {
        id: Uuid,
        /// The name of the new volume
        #[arg(long = "as", value_name = "NAME")]
        name: Name,
        /// A size above that of the backup
        #[arg(long)]
        size: Option<Size>,
        /// The node to hold it [default: any]
        #[arg(long)]
        node: Option<Name>,
        /// The pool to put it in
        #[arg(long)]
        pool: Option<Name>,
        /// Admit this client; may be repeated
        #[arg(long = "allow-host", value_name = "NQN")]
        allowed_hosts: Vec<HostNqn>,
    },
    /// Delete a backup. Every other backup stays complete
    Delete { id: Uuid },
}

impl BackupArgs {
    pub fn run(self, session: &Session) -> Result<(), CliError> {
        let store = store_at(self.store.ok_or(CliError::Missing("--store s3://BUCKET"))?)?;
        let location = |store| BackupLocation {
            store,
            task_id: None,
        };
        match self.command {
            BackupCommand::Create {
                volume,
                snapshot,
                compress,
                full,
            } => {
                let call = routes::create_backup(&BackupSpec {
                    store,
                    volume,
                    snapshot,
                    compress,
                    full,
                    id: None,
                    create_bucket: false,
                    wrapping_key: None,
                    labels: Default::default(),
                });
                session.change_with_progress(call, |backup| backups(vec![backup]))
            }
            BackupCommand::List { volume, unfinished } => {
                let query = BackupQuery {
                    store,
                    volume,
                    unfinished,
                    describe: None,
                };
                session.show(routes::list_backups(&query), backups)
            }
            BackupCommand::Verify { id } => {
                let text = |it: Backup| format!("Backup {id} is sound: {} read.", Size(it.used));
                session.change_with_progress(routes::verify_backup(id, &location(store)), text)
            }
            BackupCommand::Restore {
                id,
                name,
                size,
                node,
                pool,
                allowed_hosts,
            } => {
                let spec = RestoreSpec {
                    store,
                    name,
                    size,
                    node,
                    pool,
                    allowed_hosts,
                    uuid: None,
                    wrapping_key: None,
                };
                session.change_with_progress(routes::restore_backup(id, &spec), render::volume)
            }
            BackupCommand::Delete { id } => {
                let call = routes::delete_backup(id, &location(store));
                session.change_with_progress(call, |()| format!("Removed backup {id}."))
            }
        }
    }
}

fn store_at(url: StoreUrl) -> Result<Store, CliError> {
    if url.kind == StoreKind::Folder {
        return Ok(Store::at(url));
    }
    let variable = |name| env::var(name).ok().filter(|it| !it.trim().is_empty());
    let [key, secret] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"];
    // With neither, the agent uses its own.
    let (access_key_id, secret_access_key) = match (variable(key), variable(secret)) {
        (Some(_), None) => return Err(CliError::Missing(secret)),
        (None, Some(_)) => return Err(CliError::Missing(key)),
        (key, secret) => (key.unwrap_or_default(), secret.unwrap_or_default()),
    };
    Ok(Store {
        url,
        endpoint: variable("AWS_ENDPOINT_URL_S3").or_else(|| variable("AWS_ENDPOINT_URL")),
        region: variable("AWS_REGION").or_else(|| variable("AWS_DEFAULT_REGION")),
        access_key_id,
        secret_access_key,
        session_token: variable("AWS_SESSION_TOKEN"),
        ca: (variable("AWS_CA_BUNDLE").map(|path| read_ca_bundle(path.into()))).transpose()?,
    })
}

/// A bundle that holds all the public authorities would not fit a request. The agent has those.
fn read_ca_bundle(bundle: PathBuf) -> Result<String, CliError> {
    let read = read_certificates(&bundle);
    let mut certificates = read.map_err(|error| CliError::Read(bundle, error.to_string()))?;
    if certificates.len() > MAX_CA_CERTIFICATES {
        let public = load_certs_from_paths(None, Some(SYSTEM_CA_FOLDER.as_ref())).certs;
        certificates.retain(|it| !public.contains(it));
    }
    let pem = |der: &CertificateDer| {
        let text = BASE64_STANDARD.encode(der);
        format!("-----BEGIN CERTIFICATE-----\n{text}\n-----END CERTIFICATE-----\n")
    };
    Ok(certificates.iter().map(pem).collect())
}

fn backups(backups: Vec<Backup>) -> String {
    let columns: &[Column<Backup>] = &[
        ("ID", |it| it.id.to_string()),
        ("VOLUME", |it| it.volume.clone()),
        ("STATUS", |it| wire_name(it.status)),
        ("TAKEN", |it| render::time(it.created)),
        ("SIZE", |it| Size(it.size).to_string()),
        ("USED", |it| Size(it.used).to_string()),
        ("SENT", |it| Size(it.sent).to_string()),
        ("ENCRYPTED", |it| {
            if it.encryption { "yes" } else { "no" }.into()
        }),
    ];
    table(&backups, columns)
}
