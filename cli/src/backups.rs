//! `davit backup`.

use std::env;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Subcommand;
use davit_api::backup::{Backup, Store, StoreKind, StoreUrl};
use davit_api::{HostNqn, Name, Size, wire_name};
use davit_client::{Method, read_certificates};
use rustls_native_certs::load_certs_from_paths;
use serde_json::json;
use tokio_rustls::rustls::pki_types::CertificateDer;
use uuid::Uuid;

use super::render::{self, table};
use super::{CliError, Session};

const MOST_AUTHORITIES: usize = 16;
const SYSTEM_AUTHORITIES: &str = "/etc/ssl/certs";

#[derive(clap::Args)]
#[command(after_help = "\
S3's credentials come from AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN.
Without them the agent uses its own, such as its host's role.
AWS_ENDPOINT_URL names a server other than Amazon's, AWS_REGION the region, and AWS_CA_BUNDLE a
file with the authority that vouches for the server.")]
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
    /// Delete a backup. Every other one stays whole
    Delete { id: Uuid },
}

impl Session {
    pub(super) fn backup(&self, BackupArgs { store, command }: BackupArgs) -> Result<(), CliError> {
        let store = store_at(store.ok_or(CliError::Lacks("--store s3://BUCKET"))?)?;
        let one = |backup| backups(vec![backup]);
        match command {
            BackupCommand::Create {
                volume,
                snapshot,
                compress,
                full,
            } => {
                let spec = json!({
                    "store": store, "volume": volume, "snapshot": snapshot,
                    "compress": compress, "full": full,
                });
                self.follow("/v1/backups", &spec, one)
            }
            BackupCommand::List { volume, unfinished } => {
                let query = json!({"store": store, "volume": volume, "unfinished": unfinished});
                let listed = self.call(Method::POST, "/v1/backups/list", Some(&query))?;
                self.print(listed, backups)
            }
            BackupCommand::Verify { id } => {
                let sound = |it: Backup| format!("Backup {id} is sound: {} read.", Size(it.used));
                let path = format!("/v1/backups/{id}/verify");
                self.follow(&path, &json!({"store": store}), sound)
            }
            BackupCommand::Restore {
                id,
                name,
                size,
                node,
                pool,
                allowed_hosts,
            } => {
                let spec = json!({
                    "store": store, "name": name, "size": size,
                    "node": node, "pool": pool, "allowedHosts": allowed_hosts,
                });
                self.follow(&format!("/v1/backups/{id}/restore"), &spec, render::volume)
            }
            BackupCommand::Delete { id } => {
                let removed = |()| format!("Removed backup {id}.");
                let path = format!("/v1/backups/{id}/delete");
                self.follow(&path, &json!({"store": store}), removed)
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
        (Some(_), None) => return Err(CliError::Lacks(secret)),
        (None, Some(_)) => return Err(CliError::Lacks(key)),
        (key, secret) => (key.unwrap_or_default(), secret.unwrap_or_default()),
    };
    Ok(Store {
        url,
        endpoint: variable("AWS_ENDPOINT_URL_S3").or_else(|| variable("AWS_ENDPOINT_URL")),
        region: variable("AWS_REGION").or_else(|| variable("AWS_DEFAULT_REGION")),
        access_key_id,
        secret_access_key,
        session_token: variable("AWS_SESSION_TOKEN"),
        ca: (variable("AWS_CA_BUNDLE").map(|path| authorities(path.into()))).transpose()?,
    })
}

/// A bundle that holds all the public authorities would not fit a request. The agent has those.
fn authorities(bundle: PathBuf) -> Result<String, CliError> {
    let read = read_certificates(&bundle);
    let mut certificates = read.map_err(|error| CliError::Spec(bundle, error.to_string()))?;
    if certificates.len() > MOST_AUTHORITIES {
        let public = load_certs_from_paths(None, Some(SYSTEM_AUTHORITIES.as_ref())).certs;
        certificates.retain(|it| !public.contains(it));
    }
    let pem = |der: &CertificateDer| {
        let text = BASE64_STANDARD.encode(der);
        format!("-----BEGIN CERTIFICATE-----\n{text}\n-----END CERTIFICATE-----\n")
    };
    Ok(certificates.iter().map(pem).collect())
}

fn backups(backups: Vec<Backup>) -> String {
    let row = |it: Backup| {
        [
            it.id.to_string(),
            it.volume,
            wire_name(it.status),
            render::time(it.created),
            Size(it.size).to_string(),
            Size(it.used).to_string(),
            Size(it.sent).to_string(),
            if it.encryption { "yes" } else { "no" }.to_owned(),
        ]
    };
    let header = [
        "ID",
        "VOLUME",
        "STATUS",
        "TAKEN",
        "SIZE",
        "USED",
        "SENT",
        "ENCRYPTED",
    ];
    table(header, backups.into_iter().map(row))
}
