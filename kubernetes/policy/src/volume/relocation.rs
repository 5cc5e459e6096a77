//! A move of one of a volume's legs, or of its head.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use uuid::Uuid;

use crate::Time;

/// A move that is yet to begin: the leg on `from` goes to `to`. If `to` has a leg already, no leg
/// is given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub from: Uuid,
    pub to: Uuid,
    /// Whether `to` becomes the head.
    pub lead: bool,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Relocation {
    /// Who asked for it.
    pub by: String,
    /// The storage node whose leg is given up. Without one, `to` has a leg already.
    pub from: Option<Uuid>,
    pub to: Uuid,
    /// Whether `to` must become the head.
    pub lead: bool,
    /// It counts until the move is `Switching`.
    pub abort: Option<bool>,
    pub phase: RelocationPhase,
    /// When the phase began.
    pub since: Time,
    /// What it waits for, or why it has failed.
    pub message: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RelocationPhase {
    /// The new leg is being made.
    Preparing,
    /// The clients must connect to its path.
    Validating,
    Copying,
    /// The head is handed over, and the old leg dropped.
    Switching,
    /// The new leg is being taken away again.
    Undoing,
    Done,
    Failed,
    Aborted,
}

impl Relocation {
    pub fn has_ended(&self) -> bool {
        use RelocationPhase::{Aborted, Done, Failed};
        matches!(self.phase, Done | Failed | Aborted)
    }
}
