//! The key files that the control plane stores for its SPDK.

use std::io::Write;
use std::path::PathBuf;

use atomic_write_file::AtomicWriteFile;
use davit_state_files as files;
use serde::Deserialize;
use tokio::task::block_in_place;
use utoipa::ToSchema;

use crate::Snode;
use crate::error::{Result, SnodeError, cannot};

pub const FOLDER: &str = "keys";
const MAX_KEY_NAME: usize = 128;

#[derive(Deserialize, ToSchema)]
pub struct KeyFile {
    name: String,
    content: String,
}

impl Snode {
    pub(crate) fn write_key(&self, key: &KeyFile) -> Result<PathBuf> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        if !(1..=MAX_KEY_NAME).contains(&key.name.len()) || !key.name.bytes().all(is_plain) {
            return Err(SnodeError::InvalidKeyName(MAX_KEY_NAME));
        }
        let folder = self.folder.join(FOLDER);
        files::create_folder(&folder)?;
        let path = folder.join(&key.name);
        let write = || {
            let mut file = AtomicWriteFile::open(&path)?;
            file.write_all(key.content.as_bytes())?;
            file.commit()
        };
        block_in_place(write).map_err(cannot("write the key"))?;
        Ok(path)
    }
}
