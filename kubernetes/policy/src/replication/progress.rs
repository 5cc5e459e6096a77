//! How far a ReplicationSlot has come. A controller that restarts continues from this alone.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{apply, skip_serializing_none};
use uuid::Uuid;

use crate::Time;
use crate::volume::Content;

/// The pause before a transfer that has failed is attempted again.
const RETRY: Duration = Duration::from_secs(5);

#[skip_serializing_none]
#[apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SlotProgress {
    /// The UUID of both copies.
    pub uuid: Uuid,
    #[serde(rename = "stance")]
    pub side: PrimarySide,
    /// The copy that serves clients.
    pub primary: Replica,
    pub standby: Option<Replica>,
    /// How often the two have swapped roles.
    #[schemars(with = "Option<i64>")]
    pub term: Option<u32>,
    /// The UID of an earlier slot, whose Volumes and Snapshots this one has taken over.
    pub label: Option<String>,
    /// The last number that a round or a copy was given.
    pub serial: i64,
    /// The newest snapshot that both copies have.
    pub base: Option<RecoveryPoint>,
    /// The rounds whose snapshots the target keeps, oldest first.
    pub kept: Vec<i64>,
    /// The standby may differ from the base by more than what the present round writes.
    #[serde(rename = "strayed")]
    pub diverged: bool,
    pub round: Option<Round>,
    pub switch: Option<Switch>,
}

/// Which side is primary, and why.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PrimarySide {
    #[default]
    Source,
    FailedOver,
    CutOver,
}

/// A Volume, and where it lies.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Replica {
    pub namespace: String,
    pub name: String,
    pub cluster: Uuid,
    pub pool: String,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RecoveryPoint {
    /// The number of the round that sent it.
    pub number: i64,
    /// When the snapshot was taken.
    pub taken_at: Time,
    pub content: Content,
    /// How many bytes its last attempt sent.
    #[schemars(with = "i64")]
    pub bytes: u64,
    /// It was found on the target after the status was lost. It serves a failover, but no further round.
    pub only_on_target: Option<bool>,
}

/// The sending of one snapshot.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Round {
    pub number: i64,
    pub kind: RoundKind,
    pub attempt: i64,
    /// Why the last attempt failed.
    pub failure: Option<String>,
    /// When the next attempt may begin.
    pub retry_at: Option<Time>,
    /// The offset up to which the snapshot has arrived and is durable. The next attempt starts there.
    #[schemars(with = "Option<i64>")]
    pub offset: Option<u64>,
    /// Set once the whole snapshot has arrived and is durable.
    #[schemars(with = "Option<i64>")]
    pub bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RoundKind {
    Full,
    /// What has changed since the base.
    Incremental,
    /// The standby is put back to its own snapshot of the base.
    Repair,
}

/// A change of roles that a ReplicationOps has asked for.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Switch {
    /// The UID of the ReplicationOps.
    pub operation: String,
    pub action: ReplicationAction,
    pub delete_source: bool,
    pub stage: SwitchStage,
    /// When this stage was first blocked.
    #[serde(rename = "troubledSince")]
    pub blocked_since: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReplicationAction {
    #[default]
    Failover,
    Failback,
    Migration,
}

/// In their order. A failover goes from `Repairing` to `Promoting`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum SwitchStage {
    Repairing,
    CatchingUp,
    /// Clients connect to the standby's paths.
    Connecting,
    Freezing,
    /// The last snapshot is sent.
    Finishing,
    /// From here on the switch cannot be cancelled.
    Promoting,
    /// The roles have been swapped.
    #[serde(rename = "Settling")]
    Confirming,
}

/// How an operation has ended on one slot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SwitchResult {
    /// The UID of the ReplicationOps.
    pub operation: String,
    pub outcome: SlotOutcome,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SlotOutcome {
    #[default]
    Succeeded,
    Skipped,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Primary,
    Standby,
}

/// One of a slot's snapshots, with the number of its round.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RoundSnapshot {
    /// The data that the round sent.
    Complete(Role, i64),
    /// A diverged standby as the round found it.
    Diverged(i64),
}

impl Role {
    pub const BOTH: [Self; 2] = [Self::Primary, Self::Standby];
}

impl RoundSnapshot {
    pub fn role(self) -> Role {
        match self {
            Self::Complete(role, _) => role,
            Self::Diverged(_) => Role::Standby,
        }
    }
}

impl SwitchResult {
    pub fn new(operation: &str, outcome: SlotOutcome, detail: &str) -> Self {
        Self {
            operation: operation.to_owned(),
            outcome,
            detail: detail.to_owned(),
        }
    }
}

impl SlotProgress {
    pub fn replica(&self, role: Role) -> Option<&Replica> {
        match role {
            Role::Primary => Some(&self.primary),
            Role::Standby => self.standby.as_ref(),
        }
    }

    pub fn is_source_primary(&self) -> bool {
        self.side == PrimarySide::Source
    }

    /// The role of the copy in the target cluster.
    pub fn target_role(&self) -> Role {
        match self.is_source_primary() {
            true => Role::Standby,
            false => Role::Primary,
        }
    }

    pub fn stage(&self) -> Option<SwitchStage> {
        self.switch.as_ref().map(|it| it.stage)
    }

    /// Whether the primary must pause its clients.
    pub fn is_frozen(&self) -> bool {
        let frozen = SwitchStage::Freezing..=SwitchStage::Promoting;
        self.stage().is_some_and(|it| frozen.contains(&it))
    }

    /// The switch for which the standby must admit the primary's clients.
    pub fn takeover(&self) -> Option<&Switch> {
        let stages = SwitchStage::Connecting..=SwitchStage::Promoting;
        self.switch.as_ref().filter(|it| stages.contains(&it.stage))
    }

    pub(super) fn shared_base(&self) -> Option<&RecoveryPoint> {
        (self.base.as_ref()).filter(|it| it.only_on_target != Some(true))
    }

    /// The slot's other snapshots are deleted.
    pub fn desired_snapshots(&self) -> Vec<RoundSnapshot> {
        let round = self.round.as_ref().map(|it| it.number);
        let base = self.base.as_ref().map(|it| it.number);
        let on_both = |number| Role::BOTH.map(|role| RoundSnapshot::Complete(role, number));
        let on_target = |number: &i64| RoundSnapshot::Complete(self.target_role(), *number);
        (round.into_iter().chain(base).flat_map(on_both))
            .chain(self.kept.iter().map(on_target))
            .chain(round.map(RoundSnapshot::Diverged))
            .collect()
    }

    /// Returns whether the round has advanced.
    pub fn record_offset(&mut self, offset: Option<u64>) -> bool {
        let round = self.round.as_mut().filter(|it| it.offset < offset);
        round.map(|it| it.offset = offset).is_some()
    }

    /// Records the end of the round's present attempt: the bytes that it sent, or why it failed.
    pub fn record_attempt(&mut self, result: Result<u64, String>, now: Time) {
        let Some(round) = &mut self.round else {
            return;
        };
        match result {
            Ok(bytes) => {
                (round.bytes, round.failure, round.retry_at) = (Some(bytes), None, None);
                (self.switch.iter_mut()).for_each(|it| it.blocked_since = None);
            }
            Err(why) => {
                (round.failure, round.retry_at) = (Some(why), Some(Time(now.0 + RETRY)));
                round.attempt += 1;
            }
        }
    }

    pub fn enter(&mut self, stage: SwitchStage) {
        if let Some(switch) = &mut self.switch {
            (switch.stage, switch.blocked_since) = (stage, None);
        }
    }

    pub(super) fn open_round(&mut self, kind: RoundKind, now: Time) {
        // The status may be an old one, and the agents still know later rounds by their numbers.
        if self.diverged && kind != RoundKind::Incremental {
            self.serial = self.serial.max(now.0.as_second());
        }
        self.serial += 1;
        self.round = Some(Round {
            number: self.serial,
            kind,
            attempt: 0,
            failure: None,
            retry_at: None,
            offset: None,
            bytes: None,
        });
    }

    pub(super) fn abandon_round(&mut self) {
        self.diverged |= self.round.take().is_some_and(|it| it.attempt > 0);
    }

    pub(super) fn drop_standby(&mut self) {
        (self.standby, self.base, self.round) = (None, None, None);
        self.diverged = false;
        if self.is_source_primary() {
            self.kept.clear();
        }
    }
}
