//! ControlPlane. The controller is all the control plane there is, so to write is to be ready.

use std::sync::Arc;

use davit_policy::{Outcome, Reason};
use davit_resources::{ControlPlane, ControlPlanePhase};
use kube::ResourceExt;

use crate::runtime::conditions::{self, READY};
use crate::runtime::error::Error;
use crate::runtime::runner;
use crate::state::Context;

const NAME: &str = "simplyblock";

pub async fn run(context: Arc<Context>) {
    runner::run_fn(&context, &context.control_planes, Vec::new(), reconcile).await;
}

async fn reconcile(plane: Arc<ControlPlane>, context: Arc<Context>) -> Result<Outcome, Error> {
    let mut status = plane.status.clone().unwrap_or_default();
    let ignored = format!("only the ControlPlane named {NAME} counts");
    let obstacle = (plane.name_any() != NAME).then(|| Reason::Ignored.because(ignored));
    let generation = plane.metadata.generation;
    status.observed_generation = generation;
    status.phase = obstacle.is_none().then_some(ControlPlanePhase::Ready);
    status.message = obstacle.as_ref().map(|it| it.message.clone());
    conditions::set_unless(&mut status.conditions, generation, READY, obstacle.as_ref());
    if plane.status.as_ref() != Some(&status) {
        status.last_checked = Some(conditions::now());
    }
    context.control_planes.set_status(&plane, &status).await?;
    Ok(Outcome::Done)
}
