//! Deletes an agent's notes on the volumes and snapshots that were deleted while it was away.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::time::sleep;
use uuid::Uuid;

use crate::agents::{Agent, Change, Subject, Summary};
use crate::state::Context;
use crate::state::notes::is_known_to_lack;

/// After a start, the other agents have been reached by then.
const DELAY: Duration = Duration::from_secs(3);

pub async fn run(context: &Context) {
    let after_link = async |change: Change| {
        if change.subject == Subject::Connection {
            sleep(DELAY).await;
            if let Some(agent) = context.agents.connected(&change.worker) {
                prune(context, &agent).await;
            }
        }
    };
    let changes = context.agents.changes();
    changes.for_each_concurrent(None, after_link).await;
}

async fn prune(context: &Context, agent: &Agent) {
    let owned = |(uuid, note): (Uuid, &Arc<Summary>)| (uuid, note.clone());
    let notes: Vec<_> = agent.report().notes.iter().map(owned).collect();
    for (uuid, note) in notes {
        if (note.hosts.iter()).all(|place| is_known_to_lack(context, uuid, place))
            && !has_object(context, uuid, &note.name)
        {
            agent.delete_note(uuid).await;
        }
    }
}

fn has_object(context: &Context, uuid: Uuid, name: &str) -> bool {
    let (volumes, snapshots) = (context.volumes_named(name), context.snapshots_named(name));
    volumes.iter().any(|it| it.uuid() == Some(uuid))
        || snapshots.iter().any(|it| it.uuid() == Some(uuid))
}
