//! Sending snapshots to other agents. Each fetches from a session, which its ticket opens.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use davit_api::Name;
use davit_api::replication::{SendSession, SnapshotDiff};
use uuid::Uuid;

use super::chunks::DiffReader;
use super::{Error, Registry, Result};
use crate::sync::lock;
use crate::token::{self, TokenDigest};

const IDLE_TIMEOUT: Duration = Duration::from_mins(5);

pub struct Sender {
    registry: Arc<Registry>,
    sessions: Mutex<HashMap<Uuid, Session>>,
}

struct Session {
    ticket: TokenDigest,
    reader: Arc<DiffReader>,
    used: Instant,
}

impl Sender {
    pub fn new(registry: &Arc<Registry>) -> Arc<Self> {
        Arc::new(Self {
            registry: registry.clone(),
            sessions: Mutex::default(),
        })
    }

    pub async fn open(&self, volume: Name, diff: SnapshotDiff) -> Result<SendSession> {
        let reader = DiffReader::open(&self.registry, volume, diff).await?;
        let (id, size) = (Uuid::new_v4(), reader.size());
        let ticket = token::generate().map_err(Error::Ticket)?;
        let session = Session {
            ticket: TokenDigest::of(&ticket),
            reader: Arc::new(reader),
            used: Instant::now(),
        };
        self.live_sessions().insert(id, session);
        Ok(SendSession { id, ticket, size })
    }

    pub fn has_ticket(&self, id: Uuid, shown: Option<TokenDigest>) -> bool {
        (self.live_sessions().get(&id)).is_some_and(|it| Some(it.ticket) == shown)
    }

    pub fn reader(&self, id: Uuid) -> Result<Arc<DiffReader>> {
        let mut sessions = self.live_sessions();
        let session = sessions.get_mut(&id).ok_or(Error::NoSendSession(id))?;
        session.used = Instant::now();
        Ok(session.reader.clone())
    }

    fn live_sessions(&self) -> MutexGuard<'_, HashMap<Uuid, Session>> {
        let mut sessions = lock(&self.sessions);
        sessions.retain(|_, it| it.used.elapsed() < IDLE_TIMEOUT);
        sessions
    }
}
