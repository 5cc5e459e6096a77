//! The agent's config file, in YAML or JSON. It is read once, at start.

use std::path::{Path, PathBuf};
use std::{fs, io};

use davit_agent::hooks::Hook;
use davit_agent::http::server::{Limits, TlsFiles};
use davit_api::keys::KeyProvider;
use davit_api::{Problem, Size};
use davit_keys::VaultSettings;
use serde::Deserialize;

use crate::yaml;

const BODY_SIZES: std::ops::RangeInclusive<Size> = Size(1 << 10)..=Size(16 << 20);

/// A section whose lines are all commented out reads as null.
type OrDefault = serde_with::As<serde_with::DefaultOnNull>;

#[derive(Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Config {
    pub tls: Option<TlsFiles>,
    /// A caller over TCP may name `deviceFiles` only below these.
    #[serde(with = "OrDefault")]
    pub device_file_folders: Vec<PathBuf>,
    /// Each folder in it is a bucket, `folder://NAME`.
    pub backup_folder: Option<PathBuf>,
    #[serde(with = "OrDefault")]
    pub limits: Limits,
    pub log_format: LogFormat,
    #[serde(with = "OrDefault")]
    pub snode: davit_snode::Settings,
    pub hashicorp_vault_settings: Option<VaultSettings>,
    /// What wraps keys from now on: by default Vault if it is set, and else the key folder.
    pub key_provider: Option<KeyProvider>,
    #[serde(with = "OrDefault")]
    pub hooks: Vec<Hook>,
    /// With it, each sidecar runs in a pod of its own.
    pub kubernetes: Option<davit_agent::pods::Worker>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot use the config {}: {cause}", path.display())]
pub struct ConfigError {
    path: PathBuf,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Syntax(#[from] Problem),
    #[error("`limits.bodySize` must be between {} and {}", BODY_SIZES.start(), BODY_SIZES.end())]
    BodySize,
    #[error("`deviceFileFolders` must hold absolute paths, not {0:?}")]
    RelativeFolder(PathBuf),
    #[error("`backupFolder` must be an absolute path, not {0:?}")]
    RelativeBackupFolder(PathBuf),
    #[error(transparent)]
    Snode(#[from] davit_snode::SettingsError),
}

impl Config {
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let read = || Self::parse(&fs::read(path)?, path.parent().unwrap_or(path));
        read().map_err(|cause| ConfigError {
            path: path.to_owned(),
            cause,
        })
    }

    /// Relative paths of TLS and Vault files are resolved against `folder`.
    fn parse(bytes: &[u8], folder: &Path) -> Result<Self, Cause> {
        let mut config: Self = yaml::read(bytes)?;
        if !BODY_SIZES.contains(&config.limits.body_size) {
            return Err(Cause::BodySize);
        }
        config.snode.check()?;
        let folders = &config.device_file_folders;
        if let Some(relative) = folders.iter().find(|folder| folder.is_relative()) {
            return Err(Cause::RelativeFolder(relative.clone()));
        }
        if let Some(relative) = config.backup_folder.take_if(|it| it.is_relative()) {
            return Err(Cause::RelativeBackupFolder(relative));
        }
        let resolve = |path: &mut PathBuf| *path = folder.join(&path);
        if let Some(vault) = &mut config.hashicorp_vault_settings {
            resolve(&mut vault.token_file);
            vault.ca.iter_mut().for_each(resolve);
        }
        if let Some(tls) = &mut config.tls {
            resolve(&mut tls.certificate);
            resolve(&mut tls.key);
            tls.client_ca.iter_mut().for_each(resolve);
        }
        Ok(config)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Config, Cause> {
        Config::parse(text.as_bytes(), Path::new("/etc/davit"))
    }

    #[test]
    fn yaml_and_json_agree_however_they_were_saved() {
        let json = parse(r#"{"tls": {"certificate": "a.pem", "key": "/b.pem"}}"#).unwrap();
        let yaml = parse("\u{feff}tls:\r\n  certificate: /etc/davit/a.pem\r\n  key: /b.pem\r\n");
        assert_eq!(json, yaml.unwrap());
    }

    #[test]
    fn a_file_that_says_nothing_gives_the_defaults() {
        for text in [
            "",
            "# logFormat: json\n",
            "{}",
            "limits:\n# connections: 1\n",
        ] {
            assert_eq!(parse(text).unwrap(), Config::default(), "{text:?}");
        }
    }

    #[test]
    fn a_choice_in_any_case_and_a_number_in_quotes_are_taken() {
        let written = "logFormat: JSON\nlimits: {connections: '7'}\n\
            hooks: [{name: a, at: PRESTOP, command: [/a, 1], retries: '2', blocking: 'False'}]";
        let exact = "logFormat: json\nlimits: {connections: 7}\n\
            hooks: [{name: a, at: preStop, command: [/a, '1'], retries: 2, blocking: false}]";
        assert_eq!(parse(written).unwrap(), parse(exact).unwrap());
    }

    #[test]
    fn a_mistake_is_placed_on_its_line() {
        for (text, field) in [
            ("logFormat: xml", "`logFormat`"),
            ("limits: {connections: many}", "`limits.connections`"),
            ("limits: {bodySize: big}", "`limits.bodySize`"),
            ("limits: {bodysize: 1Ki}", "`bodysize`"),
            (
                "hooks: [{name: a, at: preStop, command: [sh]}]",
                "`hooks[0].command`",
            ),
        ] {
            let text = format!("# Davit\n\nbackupFolder: /a\n\n{text}\nkeyProvider: folder\n");
            let message = parse(&text).unwrap_err().to_string();
            assert!(
                message.contains(field) && message.contains("line 5"),
                "{message}"
            );
        }
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, word) in [
            ("logformat: json", "logformat"),
            ("logFormat: xml", "xml"),
            ("tls: {certificate: a}", "key"),
            ("limits: {connections: 0}", "nonzero"),
            ("limits: {bodySize: 1Gi}", "bodySize"),
            ("deviceFileFolders: [srv]", "absolute"),
            ("backupFolder: ~/backups", "absolute"),
            ("hooks: [{name: a, at: preStop, command: [sh]}]", "absolute"),
            ("logFormat: json\nlogFormat: text", "duplicate"),
        ] {
            let message = parse(text).unwrap_err().to_string();
            assert!(message.contains(word), "{text}: {message}");
        }
    }
}
