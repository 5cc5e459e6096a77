//! Nodes that are about to be stopped. Their mirrors hand the head over and go on without them.
//!
//! Nothing is stored: whoever wants a node stopped keeps asking, also after the controller's end.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use davit_resources::{LegState, StorageNode};
use futures_util::stream::BoxStream;
use kube::ResourceExt;
use uuid::Uuid;

use super::spread;
use crate::reconcile::node::NodeExt;
use crate::runtime::sync::{Fanout, lock};
use crate::state::Context;

/// How long a wish counts. Its owner repeats it more often than this.
const TERM: Duration = Duration::from_secs(5);
/// How long the owners take to speak up after a start.
const ROLL_CALL: Duration = Duration::from_secs(1);

pub struct Departures {
    started: Instant,
    asked: Mutex<HashMap<Uuid, Instant>>,
    news: Fanout<Uuid>,
}

impl Default for Departures {
    fn default() -> Self {
        Self {
            started: Instant::now(),
            asked: Mutex::default(),
            news: Fanout::default(),
        }
    }
}

impl Departures {
    pub fn has(&self, node: Uuid) -> bool {
        (lock(&self.asked).get(&node)).is_some_and(|at| at.elapsed() < TERM)
    }

    pub fn may_have(&self, node: Uuid) -> bool {
        self.has(node) || self.started.elapsed() < ROLL_CALL
    }

    pub fn news(&self) -> BoxStream<'static, Uuid> {
        self.news.listen()
    }

    fn note(&self, node: Uuid) {
        let is_news = !self.has(node);
        lock(&self.asked).insert(node, Instant::now());
        if is_news {
            self.news.send(&node);
        }
    }
}

/// Has the node's mirrors do without it, and says what is in the way until they do. Call it every
/// two seconds until the node has stopped. Its caller judges volumes with one leg.
pub fn clear_to_stop(context: &Context, node: &StorageNode) -> Option<String> {
    let uuid = node.id()?;
    context.departures.note(uuid);
    spread::volumes_on(context, uuid).iter().find_map(|volume| {
        let (name, status) = (volume.name_any(), volume.status.as_ref()?);
        let own = status.legs.iter().find(|leg| leg.node == uuid)?;
        let mut others = status.legs.iter().filter(|leg| leg.node != uuid);
        let is_head = status.head.as_ref() == Some(&own.host);
        if status.legs.len() == 1 || own.state == LegState::Out && !is_head {
            None
        } else if others.all(|leg| leg.state != LegState::InSync) {
            Some(format!("it has the last leg of {name} that is in sync"))
        } else if is_head {
            Some(format!(
                "waiting for {name} to hand its head over to a leg that its clients reach"
            ))
        } else {
            Some(format!("waiting for {name} to go on without its leg"))
        }
    })
}
