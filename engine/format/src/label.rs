//! The label by which a drive describes itself.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::layout::{DataArea, LABEL_SLOT_SIZE, Layout};
use crate::slots::Slotted;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Label {
    /// Also the GPT's disk GUID.
    pub drive: Uuid,
    pub node: Uuid,
    pub node_name: String,
    pub cluster: Option<Uuid>,
    pub layout: Layout,
    /// The agent writes `false`. The sidecar then makes the store and writes `true`, after which
    /// nothing makes it again.
    pub initialised: bool,
}

impl Slotted for Label {
    const MAGIC: [u8; 8] = *b"DAVITLBL";
    const SLOT_SIZE: usize = LABEL_SLOT_SIZE;
    const NEWEST: u32 = crate::DRIVE_FORMAT;

    fn version(&self) -> u32 {
        match self.layout.data {
            Some(DataArea::Store(_)) => 2,
            Some(DataArea::Blobstore(_)) | None => 1,
        }
    }
}
