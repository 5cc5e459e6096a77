//! Moves that nobody asks for one by one: realignment, evening out after an expansion, and
//! automatic placement. Each chooses from a [`layout::Layout`] with a pure function.

mod automatic;
mod choice;
mod expansion;
mod home;
mod latency;
mod layout;
mod load;
mod prometheus;
mod realignment;
pub mod settings;

use std::sync::Arc;
use std::time::Duration;

use davit_policy::Outcome;
use davit_resources::{ActionState, StorageCluster};
use tokio::time::sleep;

use crate::runtime::error::Error;
use crate::runtime::object::is_deleted;
use crate::runtime::runner::{self, trigger_all};
use crate::state::Context;
pub use expansion::is_due as is_expanding;
pub use latency::{Latencies, hint};
use layout::Layout;
pub use realignment::is_running as is_realigning;
pub use settings::flaws;

/// Lets a burst of changes be read as one.
const PAUSE: Duration = Duration::from_millis(200);
/// For intervals, and for room on a node, which announces nothing.
const LOOK_AGAIN: Duration = Duration::from_secs(5);
/// A look costs time for every volume, and a cluster with nothing to move needs none but for changes.
const AT_REST: Duration = Duration::from_mins(10);

pub async fn run(context: Arc<Context>) {
    let clusters = &context.clusters;
    let layout_changes = vec![
        trigger_all(clusters, context.volumes.changes()),
        trigger_all(clusters, context.nodes.changes()),
        trigger_all(clusters, context.sets.changes()),
    ];
    let migrations = vec![trigger_all(clusters, context.migrations.changes())];
    tokio::select! {
        () = runner::run_fn(&context, clusters, layout_changes, align) => {}
        () = runner::run_fn(&context, clusters, migrations, automatic::reconcile) => {}
        () = latency::run(&context) => {}
    }
}

async fn align(cluster: Arc<StorageCluster>, context: Arc<Context>) -> Result<Outcome, Error> {
    if is_deleted(&*cluster) || cluster.uuid().is_none() {
        return Ok(Outcome::Done);
    }
    home::record(&context, &cluster).await?;
    let Some(mut layout) = Layout::of(&context, &cluster) else {
        return Ok(Outcome::Requeue(PAUSE));
    };
    let cluster = realignment::advance(&context, &cluster, &mut layout).await?;
    if !is_realigning(&cluster) {
        expansion::advance(&context, &cluster, &mut layout).await?;
    }
    sleep(PAUSE).await;
    let is_at_rest = realignment::is_at_rest(&cluster) && !is_expanding(&context, &cluster);
    Ok(Outcome::Requeue(if is_at_rest {
        AT_REST
    } else {
        LOOK_AGAIN
    }))
}

/// Nodes are about to stop, so no move begins.
fn is_in_action(cluster: &StorageCluster) -> bool {
    let action = (cluster.status.as_ref()).and_then(|it| it.action_status.as_ref());
    action.is_some_and(|it| it.state == Some(ActionState::Running))
}
