//! ControlPlane. The controller is all the control plane there is, so to write is to be ready.

use std::sync::Arc;

use davit_policy::{Outcome, Reason};
use davit_resources::{ControlPlane, ControlPlanePhase};
use kube::ResourceExt;

use crate::runtime::{Draft, READY, Reconciler, Result, conditions};
use crate::state::Context;

const NAME: &str = "simplyblock";

pub struct ControlPlanes(pub Arc<Context>);

impl Reconciler<ControlPlane> for ControlPlanes {
    async fn reconcile(&self, plane: Arc<ControlPlane>) -> Result<Outcome> {
        let ignored = format!("only the ControlPlane named {NAME} counts");
        let cause = (plane.name_any() != NAME).then(|| Reason::Ignored.because(ignored));

        let mut draft = Draft::new(&self.0.control_planes, (*plane).clone());
        draft.status.observed_generation = plane.metadata.generation;
        draft.status.phase = cause.is_none().then_some(ControlPlanePhase::Ready);
        draft.status.message = cause.as_ref().map(|it| it.message.clone());
        draft.set_condition(READY, cause.as_ref());
        if plane.status.as_ref() != Some(&draft.status) {
            draft.status.last_checked = Some(conditions::now());
        }
        draft.save().await?;
        Ok(Outcome::Done)
    }
}
