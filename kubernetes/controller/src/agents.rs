//! The agents that the controller follows, by the names of their workers.

mod agent;
mod command;
mod notes;
mod report;

use std::collections::BTreeMap;
use std::future::ready;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use futures_util::stream::{BoxStream, StreamExt};
use tokio::task::AbortHandle;

pub use crate::runtime::CallError;
use crate::runtime::leader::Leadership;
use crate::runtime::tls::Identity;
use crate::runtime::{Fanout, lock};
pub use agent::Agent;
pub use notes::{Notes, Summary};
pub use report::{Report, Subject, agent_protocol, is_routine, sidecar_protocol};

pub struct Agents {
    /// When this controller began to lead, in milliseconds since 1970.
    pub since_ms: u64,
    identity: Arc<Identity>,
    leadership: Leadership,
    followed: Mutex<BTreeMap<String, (Arc<Agent>, AbortHandle)>>,
    changes: Arc<Fanout<Change>>,
}

#[derive(Clone, Debug)]
pub struct Change {
    pub worker: String,
    pub subject: Subject,
}

impl Agents {
    pub fn new(identity: Arc<Identity>, leadership: Leadership) -> Self {
        Self {
            since_ms: davit_api::now_ms(),
            identity,
            leadership,
            followed: Mutex::default(),
            changes: Arc::default(),
        }
    }

    pub fn get(&self, worker: &str) -> Option<Arc<Agent>> {
        Some(lock(&self.followed).get(worker)?.0.clone())
    }

    /// In the order of their workers.
    pub fn all(&self) -> Vec<Arc<Agent>> {
        (lock(&self.followed).values().map(|it| it.0.clone())).collect()
    }

    pub fn connected(&self, worker: &str) -> Option<Arc<Agent>> {
        self.get(worker).filter(|agent| agent.report().connected)
    }

    pub fn changes(&self) -> BoxStream<'static, Change> {
        self.changes.listen()
    }

    /// Only the changes whose subject `matters`.
    pub fn changes_to(&self, matters: fn(&Subject) -> bool) -> BoxStream<'static, Change> {
        let matters = move |it: &Change| ready(matters(&it.subject));
        self.changes().filter(matters).boxed()
    }

    pub fn follow(&self, worker: &str, address: SocketAddr) -> Arc<Agent> {
        let mut followed = lock(&self.followed);
        match followed.get(worker) {
            Some((agent, _)) if agent.address == address => return agent.clone(),
            Some((_, task)) => task.abort(),
            None => {}
        }
        let agent = Arc::new(Agent::new(self, worker, address));
        let task = tokio::spawn(agent.clone().follow()).abort_handle();
        followed.insert(worker.to_owned(), (agent.clone(), task));
        agent
    }

    pub fn forget(&self, worker: &str) {
        if let Some((agent, task)) = lock(&self.followed).remove(worker) {
            task.abort();
            agent.announce(Subject::Connection);
        }
    }
}
