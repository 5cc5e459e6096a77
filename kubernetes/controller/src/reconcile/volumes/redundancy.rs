//! What users are told of a volume's legs: the condition `Redundant`, and Events.

use davit_mirror::Change;
use davit_policy::{Cause, Reason};
use davit_resources::{LegState, REDUNDANT, VolumeStatus};

use super::record;
use super::volume::Pass;
use crate::runtime::conditions;

impl Pass<'_> {
    pub fn judge_redundancy(&mut self) {
        let wanted = self.wanted();
        let diverged = self.divergence();
        let is_judged = conditions::find(&self.status.conditions, REDUNDANT).is_some();
        if (wanted > 1 || diverged.is_some() || is_judged) && self.status.uuid.is_some() {
            let obstacle =
                diverged.or_else(|| shortfall(&self.status, wanted, self.vacancy.as_deref()));
            let generation = self.volume.metadata.generation;
            conditions::set_unless(
                &mut self.status.conditions,
                generation,
                REDUNDANT,
                obstacle.as_ref(),
            );
        }
    }

    /// Clients may be waiting for the change, so the Event is written on the side.
    pub fn chronicle(&self, before: &VolumeStatus, change: Change) {
        let (node, reason, text) = match change {
            Change::Drop(node) => (node, "LegOut", "goes on without its leg on"),
            Change::Join(node) => (node, "LegInSync", "is in sync on"),
            Change::Promote(node) => (node, "HeadChanged", "is now served by"),
            Change::Add(node) => (node, "LegAdded", "is being copied to"),
            Change::Remove(node) => (node, "LegRemoved", "has given up its leg on"),
            _ => return,
        };
        let mut legs = before.legs.iter().chain(&before.arriving);
        let host = legs
            .find(|leg| leg.node == node)
            .map_or("", |leg| &leg.host);
        let text = format!(
            "the volume {text} {host}, from epoch {}",
            record::epoch(&self.status)
        );
        let (context, volume) = (self.shared.context.clone(), self.volume.clone());
        tokio::spawn(async move { context.note(&volume, reason, text).await });
    }
}

/// `vacancy` says why no node can take a further leg.
fn shortfall(status: &VolumeStatus, wanted: usize, vacancy: Option<&str>) -> Option<Cause> {
    let count = record::in_sync(status).count();
    let first = |state| status.legs.iter().find(|leg| leg.state == state);
    let (reason, detail) = match (first(LegState::Out), first(LegState::Syncing)) {
        _ if count >= wanted => return None,
        (Some(leg), _) => (Reason::LegOut, format!("the one on {} is out", leg.host)),
        (_, Some(leg)) => (
            Reason::Syncing,
            format!("the one on {} is being copied", leg.host),
        ),
        _ => (
            Reason::LegMissing,
            vacancy.unwrap_or("another is being made").to_owned(),
        ),
    };
    Some(reason.because(format!("{count} of {wanted} legs are in sync; {detail}")))
}
