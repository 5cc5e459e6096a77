//! What a slot's progress means to its user.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::progress::{PrimarySide, ReplicationAction, SlotProgress, SwitchStage};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SlotState {
    Attaching,
    Replicating,
    CutoverPending,
    CutoverDone,
    FailedOver,
    Detaching,
    Error,
}

impl SlotState {
    pub fn of(progress: Option<&SlotProgress>, is_blocked: bool) -> Self {
        let switch = progress.and_then(|it| it.switch.as_ref());
        match (progress.map(|it| it.side), switch.map(|it| it.action)) {
            (_, Some(ReplicationAction::Migration)) => Self::CutoverPending,
            (Some(PrimarySide::FailedOver), _) => Self::FailedOver,
            (Some(PrimarySide::CutOver), _) => Self::CutoverDone,
            _ if progress.is_some_and(|it| it.base.is_some()) => Self::Replicating,
            _ if is_blocked => Self::Error,
            _ => Self::Attaching,
        }
    }

    /// The reason and text of the Event for entering this state.
    pub fn event(self) -> Option<(&'static str, &'static str)> {
        Some(match self {
            Self::Replicating => ("Replicating", "the target holds a whole snapshot"),
            Self::CutoverPending => ("CutoverPending", "the cutover has begun"),
            Self::CutoverDone => ("CutoverDone", "the target is primary"),
            Self::FailedOver => ("FailedOver", "the target is primary"),
            Self::Attaching | Self::Detaching | Self::Error => return None,
        })
    }
}

pub fn describe(stage: SwitchStage) -> &'static str {
    match stage {
        SwitchStage::Repairing => "making sure that the standby holds a whole snapshot",
        SwitchStage::CatchingUp => "sending what has changed",
        SwitchStage::Connecting => "waiting for the clients to connect to the standby's paths",
        SwitchStage::Freezing | SwitchStage::Finishing => "sending the rest, while I/O waits",
        SwitchStage::Promoting | SwitchStage::Confirming => "swapping the roles",
    }
}
