//! Warns a claim that names a BackupPolicy and is not backed up.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use davit_policy::{Outcome, Reason};
use davit_resources::PolicyPhase;
use k8s_openapi::api::core::v1::PersistentVolumeClaim as Claim;
use kube::ResourceExt;

use crate::runtime::{Reconciler, Result, Trigger, is_deleted, lock, trigger, uid};
use crate::state::Context;
use crate::state::backups::attachment;

const INTERVAL: Duration = Duration::from_secs(60);
/// Kubernetes keeps an Event for an hour.
const REPEAT_AFTER: Duration = Duration::from_secs(1800);

pub struct BackupClaims {
    context: Arc<Context>,
    /// When each claim, by its UID, was last given each warning.
    warned: Mutex<HashMap<(String, String), Instant>>,
}

impl BackupClaims {
    pub fn new(context: Arc<Context>) -> Self {
        let warned = Mutex::default();
        Self { context, warned }
    }

    fn is_due(&self, claim: &Claim, warning: &str) -> bool {
        let mut warned = lock(&self.warned);
        warned.retain(|_, at| at.elapsed() < REPEAT_AFTER);
        let count = warned.len();
        (warned.entry((uid(claim), warning.to_owned()))).or_insert_with(Instant::now);
        warned.len() > count
    }
}

impl Reconciler<Claim> for BackupClaims {
    fn triggers(&self) -> Vec<Trigger<Claim>> {
        let policies = self.context.backup_policies.changes();
        vec![trigger(&self.context, policies, |context, it| {
            attachment::claims_naming(context, it)
        })]
    }

    async fn reconcile(&self, claim: Arc<Claim>) -> Result<Outcome> {
        if attachment::policy_name(claim.annotations()).is_none() || is_deleted(&*claim) {
            return Ok(Outcome::Done);
        }
        let why = attachment::of(&self.context, &claim).and_then(|it| {
            let status = it.policy.as_ref().and_then(|it| it.status.as_ref());
            let inactive = status.filter(|it| it.phase != Some(PolicyPhase::Active));
            (it.volume.err()).or(inactive.and_then(|it| it.message.clone()))
        });
        if let Some(why) = why.filter(|it| self.is_due(&claim, it)) {
            let text = format!("no policy backs it up: {why}");
            (self.context.warn(&*claim, Reason::PolicyAttachFailed, text)).await;
        }
        Ok(Outcome::Requeue(INTERVAL))
    }
}
