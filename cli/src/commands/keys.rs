//! `davit keys`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use clap::Subcommand;
use davit_api::Request;
use davit_api::keys::{Imported, KeyExport};
use davit_client::routes;
use davit_host::doctor::{Finding, Severity};
use davit_keys::{EXPORT_KEYS, UNEXPORTED_KEYS};
use serde_json::json;

use crate::error::CliError;
use crate::session::Session;

/// This many keys fit the smallest `limits.bodySize`.
const KEYS_PER_CALL: usize = 4;

#[derive(Subcommand)]
pub enum KeysCommand {
    /// Make a new version of the key that wraps volume keys
    Rotate,
    /// Wrap the key of every volume and snapshot with the newest version
    Rewrap,
    /// Save this host's wrapping keys. Whoever has the file and the drives can read the volumes
    Export {
        /// A new file, or - for standard output
        file: PathBuf,
    },
    /// Add the keys of an export to this host's, and unlock the volumes that need them
    Import {
        /// The export, or - for standard input
        file: PathBuf,
    },
}

impl KeysCommand {
    pub fn run(self, session: &Session) -> Result<(), CliError> {
        match self {
            Self::Rotate => session.change(routes::rotate_keys(), |key| {
                let version = key.version;
                format!("Version {version} wraps new keys; `davit keys rewrap` does the others.")
            }),
            Self::Rewrap => session.change(routes::rewrap_keys(), |done| {
                format!("Keys rewrapped: {}.", done.rewrapped)
            }),
            Self::Export { file } => export(session, &file),
            Self::Import { file } => import(session, file),
        }
    }
}

/// Warns if the key folder has the only copy of a key. `None` too if no agent answers.
pub fn unexported_keys(session: &Session) -> Option<Finding> {
    let status = session.send(routes::key_status()).ok()?;
    (status.unexported > 0).then(|| Finding {
        severity: Severity::Warning,
        problem: UNEXPORTED_KEYS.to_owned(),
        remedy: EXPORT_KEYS.to_owned(),
    })
}

/// The keys count as exported only once they are stored.
fn export(session: &Session, file: &Path) -> Result<(), CliError> {
    let export = session.send(routes::export_keys().json())?;
    let text = format!("{export:#}\n");
    let is_piped = file == Path::new("-");
    let stored = match is_piped {
        true => io::stdout().write_all(text.as_bytes()),
        false => write_new(file, &text),
    };
    stored.map_err(|error| CliError::Write(file.to_owned(), error))?;
    let KeyExport { keys, .. } = serde_json::from_value(export)?;
    for keys in keys.chunks(KEYS_PER_CALL) {
        let ids = keys.iter().map(|key| key.id).collect();
        session.send(routes::confirm_export(ids))?;
    }
    if is_piped {
        return Ok(());
    }
    let (count, file) = (keys.len(), file.display());
    session.print(json!({"exported": count}), |_| {
        format!("Saved {count} keys in {file}. Keep it secret, and on another machine.")
    })
}

fn import(session: &Session, file: PathBuf) -> Result<(), CliError> {
    let text = match file == Path::new("-") {
        true => io::read_to_string(io::stdin()),
        false => fs::read_to_string(&file),
    };
    let export = (text.map_err(|error| error.to_string()))
        .and_then(|text| KeyExport::from_json(text.as_bytes()).map_err(|it| it.detail));
    let KeyExport { version, keys } = export.map_err(|cause| CliError::Read(file, cause))?;
    let mut imported = 0;
    for keys in keys.chunks(KEYS_PER_CALL).map(<[_]>::to_vec) {
        let call = routes::import_keys(&KeyExport { version, keys });
        imported += session.send(call)?.imported;
    }
    session.print(Imported { imported }, |_| {
        format!("Keys that this host lacked: {imported}.")
    })
}

/// A file that exists may be the only copy of other keys.
fn write_new(path: &Path, text: &str) -> io::Result<()> {
    let mut options = File::options();
    options.write(true).create_new(true).mode(0o600);
    let mut file = options.open(path)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    let path = std::path::absolute(path)?;
    File::open(path.parent().unwrap_or(&path))?.sync_all()
}
