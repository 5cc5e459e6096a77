//! What a ReplicationOps reports of its slots.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::progress::ReplicationAction::{self, Failback, Failover, Migration};
use super::progress::SlotOutcome::{self, Failed, Skipped, Succeeded};
use super::progress::SwitchStage;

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
