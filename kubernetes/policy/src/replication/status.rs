//! What the statuses of a slot and of an operation say of the slot's progress.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::progress::ReplicationAction::{self, Failback, Failover, Migration};
use super::progress::SlotOutcome::{self, Failed, Skipped, Succeeded};
use super::progress::{PrimarySide, SlotProgress, SwitchStage};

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
            (_, Some(Migration)) => Self::CutoverPending,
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReplicationScope {
    #[default]
    Target,
    Policy,
    Volume,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SlotResult {
    pub slot_ref: String,
    pub status: SlotOutcome,
    pub detail: Option<String>,
    #[serde(rename = "targetLvolID")]
    pub target_lvol_id: Option<String>,
}

/// `stages` are those of the slots that have no result yet. The slowest counts.
pub fn subphase(
    action: ReplicationAction,
    scope: ReplicationScope,
    stages: &[Option<SwitchStage>],
) -> &'static str {
    let Some(&stage) = stages.iter().min() else {
        return "ReleasingLock";
    };
    match (action, scope) {
        _ if stage == Some(SwitchStage::Confirming) => "UpdatingSlotStatuses",
        (Failover, ReplicationScope::Target) => "TriggeringTargetFailover",
        (Failover, _) => "TriggeringFailover",
        (Failback, _) if stage < Some(SwitchStage::Freezing) => "StartingFailback",
        (Failback, _) => "CommittingFailback",
        (Migration, _) => "TriggeringCommit",
    }
}

/// The operation's last message. One slot that has failed fails the operation.
pub fn summarize(results: &[SlotResult]) -> Result<String, String> {
    let with = |outcome| results.iter().filter(move |it| it.status == outcome);
    let [succeeded, skipped, failed] = [Succeeded, Skipped, Failed].map(|it| with(it).count());
    let counts = format!("{succeeded} succeeded, {skipped} skipped, {failed} failed");
    match with(Failed).next() {
        None => Ok(counts),
        Some(first) => {
            let detail = first.detail.as_deref().unwrap_or_default();
            Err(format!("{counts}; {}: {detail}", first.slot_ref))
        }
    }
}
