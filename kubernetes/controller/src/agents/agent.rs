//! One host's agent: its stream of events, and calls to it.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use davit_api::witness::Note;
use davit_api::{Code, Volume};
use davit_client::{Call, Client, ClientError, Method, routes};
use k8s_openapi::jiff::Timestamp;
use serde::de::DeserializeOwned;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::{Agents, Change, Notes, Report, Subject, Summary, agent_protocol};
use crate::names::AGENT_TLS_NAME;
use crate::runtime::leader::Leadership;
use crate::runtime::tls::Identity;
use crate::runtime::{CallError, Fanout, lock, step};

/// Both together are well below the agent's limit of connections.
const CALLS_AT_ONCE: usize = 16;
const BACKGROUND_CALLS_AT_ONCE: usize = 8;
const CALL_LIMIT: Duration = Duration::from_secs(60);
const BRIEF_LIMIT: Duration = Duration::from_secs(2);
const CONNECT_LIMIT: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(1);
const CATCH_UP_LIMIT: Duration = Duration::from_secs(2);

pub struct Agent {
    pub worker: String,
    pub address: SocketAddr,
    identity: Arc<Identity>,
    leadership: Leadership,
    report: Mutex<Report>,
    advanced: watch::Sender<()>,
    changes: Arc<Fanout<Change>>,
    calls: Semaphore,
    background_calls: Semaphore,
}

impl Agent {
    pub(super) fn new(agents: &Agents, worker: &str, address: SocketAddr) -> Self {
        Self {
            worker: worker.to_owned(),
            address,
            identity: agents.identity.clone(),
            leadership: agents.leadership.clone(),
            report: Mutex::default(),
            advanced: watch::Sender::new(()),
            changes: agents.changes.clone(),
            calls: Semaphore::new(CALLS_AT_ONCE),
            background_calls: Semaphore::new(BACKGROUND_CALLS_AT_ONCE),
        }
    }

    pub fn report(&self) -> MutexGuard<'_, Report> {
        lock(&self.report)
    }

    /// Whether it is of release 0.1.0, which refuses the fields that have been added since.
    pub fn is_old(&self) -> bool {
        (self.report().nodes.values()).any(|it| agent_protocol(it) == 1)
    }

    /// Waits a bounded time for the report to show what a call did.
    pub async fn until(&self, shows: impl Fn(&Report) -> bool) {
        let mut advanced = self.advanced.subscribe();
        let _ = timeout(
            CATCH_UP_LIMIT,
            advanced.wait_for(|()| shows(&self.report())),
        )
        .await;
    }

    /// As [`Self::until`], for one volume.
    pub async fn until_volume(&self, uuid: Uuid, shows: impl Fn(Option<&Volume>) -> bool) {
        self.until(|report| shows(report.volumes.get(&uuid))).await;
    }

    /// A host that has died looks connected for some seconds more. This waits for no other call.
    pub async fn answers(&self) -> bool {
        let client = self.client();
        let answer = timeout(CATCH_UP_LIMIT, client.send_raw(routes::health()));
        matches!(answer.await, Ok(Ok(_)))
    }

    /// Gives up when the agent is lost, or after a minute. The agent's work goes on either way.
    pub async fn send<T: DeserializeOwned>(&self, call: Call<T>) -> Result<T, CallError> {
        self.send_within(&self.calls, call).await
    }

    /// For calls about a mirror. A failover waits for the reconcile before it, and a host without
    /// power refuses nothing.
    pub async fn send_briefly<T: DeserializeOwned>(&self, call: Call<T>) -> Result<T, CallError> {
        self.briefly(self.send(call)).await
    }

    /// The agent goes on with a call that is given up, so each must be safe to repeat.
    pub async fn briefly<T, E: From<CallError>>(
        &self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        (timeout(BRIEF_LIMIT, work).await).unwrap_or(Err(CallError::NoAnswer(self.address).into()))
    }

    /// For calls that a failover must never queue behind, such as those that wait for a bucket.
    pub async fn send_in_background<T: DeserializeOwned>(
        &self,
        call: Call<T>,
    ) -> Result<T, CallError> {
        self.send_within(&self.background_calls, call).await
    }

    async fn send_within<T: DeserializeOwned>(
        &self,
        permits: &Semaphore,
        call: Call<T>,
    ) -> Result<T, CallError> {
        let (method, step) = (call.method().clone(), call.to_string());
        let mut advanced = self.advanced.subscribe();
        let lost = async {
            drop(advanced.wait_for(|()| self.report().error.is_some()).await);
        };
        let call = async {
            let _permit = permits.acquire().await;
            if method != Method::GET {
                self.leadership.confirmed().await;
            }
            self.client().send(call).await
        };
        let answer = tokio::select! {
            answer = call => answer?,
            () = lost => return Err(CallError::NoAnswer(self.address)),
            () = sleep(CALL_LIMIT) => return Err(CallError::NoAnswer(self.address)),
        };
        if matches!(method, Method::PUT | Method::DELETE) {
            step::done(format_args!("{step} on {}", self.worker));
        }
        Ok(answer)
    }

    /// Repeats a deletion with `force` if clients are connected. They lose their path.
    pub async fn delete_forcing(&self, deletion: Call<()>) -> Result<(), CallError> {
        match self.send(deletion.clone()).await {
            Err(error) if error.code() == Some(Code::VolumeInUse) => {
                self.send(deletion.force(true)).await
            }
            outcome => outcome,
        }
    }

    pub fn announce(&self, subject: Subject) {
        self.advanced.send_replace(());
        let worker = self.worker.clone();
        self.changes.send(&Change { worker, subject });
    }

    fn client(&self) -> Client {
        let tls = self.identity.at(Timestamp::now()).client;
        Client::with_tls(self.address, AGENT_TLS_NAME, tls)
    }

    pub(super) async fn follow(self: Arc<Self>) {
        let mut pause = FIRST_RETRY;
        loop {
            let error = match self.listen().await {
                Ok(()) => format!("the agent at {} has hung up", self.address),
                Err(cause) => cause.to_string(),
            };
            // The first cause stands, so that an agent that stays away changes no status.
            if self.report().error.is_none() {
                tracing::warn!(worker = self.worker, "{error}");
                let mut report = self.report();
                (report.connected, report.error) = (false, Some(error));
                report.lost_at = Some(std::time::Instant::now());
                drop(report);
                self.announce(Subject::Connection);
                pause = FIRST_RETRY;
            }
            sleep(pause).await;
            pause = LONGEST_RETRY.min(pause * 2);
        }
    }

    async fn listen(&self) -> Result<(), CallError> {
        let silent = |_| CallError::NoAnswer(self.address);
        let client = self.client();
        let mut events = (timeout(CONNECT_LIMIT, client.events()).await).map_err(silent)??;
        // Half a listing must never be taken for all there is.
        let mut fresh = Report::default();
        while !fresh.connected {
            match timeout(CALL_LIMIT, events.next()).await.map_err(silent)?? {
                Some(event) => fresh.apply(event),
                None => return Ok(()),
            };
        }
        let notes = timeout(CALL_LIMIT, client.send(routes::list_notes())).await;
        match notes.map_err(silent)? {
            Err(ClientError::Refused(problem)) if problem.code == Code::NotFound => {}
            notes => fresh.notes = Notes::new(&notes?),
        }
        *self.report() = fresh;
        self.announce(Subject::Connection);
        while let Some(event) = events.next().await? {
            let subject = self.report().apply(event);
            subject.into_iter().for_each(|it| self.announce(it));
        }
        Ok(())
    }

    /// Sends a note in the background, unless the agent has it or is about to. The task says
    /// whether the note is stored.
    pub fn send_note(
        self: &Arc<Self>,
        uuid: Uuid,
        (note, summary): (&Note, &Arc<Summary>),
    ) -> Option<JoinHandle<bool>> {
        let turn = self.report().notes.begin_sending(uuid, summary)?;
        let (agent, summary) = (self.clone(), summary.clone());
        let call = routes::put_note(uuid, note);
        Some(tokio::spawn(async move {
            // Two notes of one epoch must not overtake each other.
            let _turn = turn.lock().await;
            if !agent.report().notes.is_latest(uuid, &summary) {
                return false;
            }
            let outcome = agent.send(call).await;
            let (is_stored, name) = (outcome.is_ok(), summary.name.clone());
            (agent.report().notes).finish_sending(uuid, summary, is_stored);
            if let Err(error) = outcome {
                tracing::warn!(
                    worker = agent.worker,
                    "cannot leave a note on {uuid}: {error}"
                );
                // So that another host takes its place.
                agent.announce(Subject::Volume(name));
            }
            is_stored
        }))
    }

    /// A note that stays behind is found stale later.
    pub async fn delete_note(&self, uuid: Uuid) {
        if self.send(routes::delete_note(uuid)).await.is_ok() {
            self.report().notes.remove(uuid);
        }
    }
}
