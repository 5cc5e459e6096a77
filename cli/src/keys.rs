//! `davit keys`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use clap::Subcommand;
use davit_api::Request;
use davit_api::keys::{ExportReceipt, Imported, KeyExport, KeyStatus, KeyVersion, Rewrapped};
use davit_client::Method;
use davit_host::doctor::{Finding, Severity};
use davit_keys::{EXPORT_KEYS, UNEXPORTED_KEYS};
use serde_json::json;

use crate::{CliError, Session};

/// So many fit the smallest body that an agent may be set to take.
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

impl Session {
    pub(super) fn keys(&self, command: KeysCommand) -> Result<(), CliError> {
        match command {
            KeysCommand::Rotate => {
                self.change(Method::POST, "/v1/keys/rotate", None, |key: KeyVersion| {
                    format!(
                        "Version {} wraps new keys; `davit keys rewrap` does the others.",
                        key.version
                    )
                })
            }
            KeysCommand::Rewrap => {
                self.change(Method::POST, "/v1/keys/rewrap", None, |done: Rewrapped| {
                    format!("Keys rewrapped: {}.", done.rewrapped)
                })
            }
            KeysCommand::Export { file } => self.export_keys(&file),
            KeysCommand::Import { file } => self.import_keys(file),
        }
    }

    /// `None` too if no agent answers.
    pub(super) fn unexported_keys(&self) -> Option<Finding> {
        let status = self.call(Method::GET, "/v1/keys", None).ok()?;
        let status: KeyStatus = serde_json::from_value(status).ok()?;
        (status.unexported > 0).then(|| Finding {
            severity: Severity::Warning,
            problem: UNEXPORTED_KEYS.to_owned(),
            remedy: EXPORT_KEYS.to_owned(),
        })
    }

    /// The keys count as exported only once they are stored.
    fn export_keys(&self, file: &Path) -> Result<(), CliError> {
        let export = self.call(Method::POST, "/v1/keys/export", None)?;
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
            let receipt = json!(ExportReceipt { ids });
            self.call(Method::POST, "/v1/keys/exported", Some(&receipt))?;
        }
        if is_piped {
            return Ok(());
        }
        self.print(json!({"exported": keys.len()}), |_: serde_json::Value| {
            let (count, file) = (keys.len(), file.display());
            format!("Saved {count} keys in {file}. Keep it secret, and on another machine.")
        })
    }

    fn import_keys(&self, file: PathBuf) -> Result<(), CliError> {
        let text = match file == Path::new("-") {
            true => io::read_to_string(io::stdin()),
            false => fs::read_to_string(&file),
        };
        let export = (text.map_err(|error| error.to_string()))
            .and_then(|text| KeyExport::from_json(text.as_bytes()).map_err(|it| it.detail));
        let KeyExport { version, keys } = export.map_err(|cause| CliError::Spec(file, cause))?;
        let mut imported = 0;
        for keys in keys.chunks(KEYS_PER_CALL).map(<[_]>::to_vec) {
            let part = json!(KeyExport { version, keys });
            let answer = self.call(Method::POST, "/v1/keys/import", Some(&part))?;
            imported += serde_json::from_value::<Imported>(answer)?.imported;
        }
        self.print(json!(Imported { imported }), |done: Imported| {
            format!("Keys that this host lacked: {}.", done.imported)
        })
    }
}

/// A file that exists may be the only copy of other keys.
fn write_new(path: &Path, text: &str) -> io::Result<()> {
    let mut options = File::options();
    let mut file = options
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    let path = std::path::absolute(path)?;
    File::open(path.parent().unwrap_or(&path))?.sync_all()
}
