//! The condition that says whether a volume or snapshot is as desired and can be used.

use davit_policy::Reason;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

pub const READY: &str = "Ready";

/// The reason for which it is false, with its message. A later release may give unknown reasons.
pub fn not_ready(conditions: &[Condition]) -> Option<(Reason, &str)> {
    let ready = (conditions.iter()).find(|it| it.type_ == READY && it.status != "True")?;
    let reason = ready.reason.parse().unwrap_or(Reason::AgentFailed);
    Some((reason, &ready.message))
}
