//! A node whose record cannot be read. It is listed as failed and keeps its volumes' names, and a
//! sidecar that still serves them is left alone.

use davit_state_files as files;

use super::{Node, NodeError, NodeGuard, Result};
use crate::state::RECORD_FILE;
use crate::state::record::NodeRecord;
use crate::sync::lock;

impl Node {
    pub fn is_damaged(&self) -> bool {
        self.state().is_damaged()
    }
}

impl NodeGuard {
    /// Nothing says what a damaged node's sidecar holds, so only a shutdown may end it.
    pub async fn require_no_unrecorded_sidecar(&self) -> Result<()> {
        let Some(damage) = self.state().damage.clone() else {
            return Ok(());
        };
        match self.running_sidecar().await? {
            None => Ok(()),
            Some(_) => Err(NodeError::UnrecordedSidecar(self.name.clone(), damage)),
        }
    }

    pub fn replace_damaged_record(&self, record: NodeRecord) -> Result<()> {
        let _writing = lock(&self.writing);
        files::write(&self.folder.join(RECORD_FILE), &record)?;
        let mut state = self.state();
        (state.record, state.damage) = (record, None);
        self.changed.notify_one();
        Ok(())
    }
}
