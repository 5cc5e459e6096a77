//! Exporting the key folder's keys, so that they survive the system disk, and importing them.

use std::collections::BTreeSet;

use davit_api::crypto::fingerprint;
use davit_api::keys::{
    EXPORT_VERSION, ExportedKey, Imported, KeyExport, KeyProvider, KeyPurpose, KeyStatus,
};
use uuid::Uuid;

use super::folder::{Folder, WrappingKey};
use super::{KeyError, Keys, Wrapped};

const PURPOSES: [KeyPurpose; 3] = [
    KeyPurpose::VolumeKeys,
    KeyPurpose::Secrets,
    KeyPurpose::Backups,
];

impl Keys {
    /// `wrappings` are those of the host's volumes and snapshots.
    pub fn status(&self, wrappings: &[String]) -> KeyStatus {
        let needed = wrappings.iter().filter_map(|it| match it.parse() {
            Ok(Wrapped::Folder(wrapped)) => Some((wrapped.version, wrapped.id)),
            _ => None,
        });
        let needed = needed.collect::<BTreeSet<_>>().into_iter();
        KeyStatus {
            provider: self.provider(),
            unexported: (needed.filter(|(version, id)| self.folder.is_unexported(*version, *id)))
                .count(),
        }
    }

    pub fn export(&self, only: Option<KeyPurpose>) -> Result<KeyExport, KeyError> {
        let is_wanted = |purpose: &KeyPurpose| only.is_none_or(|it| it == *purpose);
        // An export that is made before the first volume must serve for that volume too.
        if is_wanted(&KeyPurpose::VolumeKeys) && self.provider() == KeyProvider::Folder {
            self.folder.newest_or_create()?;
        }
        if is_wanted(&KeyPurpose::Secrets) {
            self.ensure_secrets_key()?;
        }
        let mut keys = Vec::new();
        for wraps in PURPOSES.into_iter().filter(is_wanted) {
            keys.extend(self.folder_for(wraps).all().iter().map(|key| ExportedKey {
                wraps,
                version: key.version,
                id: key.id,
                secret: key.secret,
                fingerprint: fingerprint(key.secret),
            }));
        }
        let version = EXPORT_VERSION;
        Ok(KeyExport { version, keys })
    }

    pub fn mark_exported(&self, ids: &[Uuid]) -> Result<(), KeyError> {
        let keys = self.folder.all();
        let mut exported = keys.iter().filter(|key| ids.contains(&key.id));
        exported.try_for_each(|key| self.folder.mark_exported(key))
    }

    /// Imports nothing from an export that is damaged.
    pub fn import(&self, export: &KeyExport) -> Result<Imported, KeyError> {
        if export.version > EXPORT_VERSION {
            return Err(KeyError::NewerExport(export.version));
        }
        let is_damaged = |key: &&ExportedKey| fingerprint(key.secret) != key.fingerprint;
        if let Some(ExportedKey { id, .. }) = export.keys.iter().find(is_damaged) {
            return Err(KeyError::DamagedExport(*id));
        }
        self.folder.create()?;
        let mut imported = 0;
        for key in &export.keys {
            let stored = WrappingKey {
                version: key.version,
                id: key.id,
                secret: key.secret,
            };
            let folder = self.folder_for(key.wraps);
            imported += usize::from(folder.insert(&stored)?);
            folder.mark_exported(&stored)?;
        }
        Ok(Imported { imported })
    }

    fn folder_for(&self, purpose: KeyPurpose) -> &Folder {
        match purpose {
            KeyPurpose::VolumeKeys => &self.folder,
            KeyPurpose::Secrets => &self.secrets,
            KeyPurpose::Backups => &self.backups,
        }
    }
}
