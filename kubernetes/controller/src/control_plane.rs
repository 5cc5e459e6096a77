//! ControlPlane. The controller is all the control plane there is, so to write is to be ready.

use std::sync::Arc;

use davit_resources::{ControlPlane, ControlPlanePhase};
use kube::ResourceExt;

use crate::conditions::{self, Obstacle, READY};
use crate::context::Context;
use crate::error::Error;
use crate::runner::{self, Action};

const NAME: &str = "simplyblock";

pub async fn run(context: Arc<Context>) {
    runner::run(&context, &context.control_planes, Vec::new(), reconcile).await;
}

async fn reconcile(plane: Arc<ControlPlane>, context: Arc<Context>) -> Result<Action, Error> {
    let mut status = plane.status.clone().unwrap_or_default();
    let ignored = format!("only the ControlPlane named {NAME} counts");
    let obstacle = (plane.name_any() != NAME).then(|| Obstacle::new("Ignored", ignored));
    let generation = plane.metadata.generation;
    status.observed_generation = generation;
    status.phase = obstacle.is_none().then_some(ControlPlanePhase::Ready);
    status.message = obstacle.as_ref().map(|it| it.message.clone());
    conditions::judge(&mut status.conditions, generation, READY, obstacle.as_ref());
    if plane.status.as_ref() != Some(&status) {
        status.last_checked = Some(conditions::now());
    }
    context.control_planes.set_status(&plane, &status).await?;
    Ok(Action::await_change())
}
