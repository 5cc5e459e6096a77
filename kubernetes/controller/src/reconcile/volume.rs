//! Volumes.
//!
//! Where a volume goes is written to its status before an agent is asked, and its UUID afterwards.
//! So a controller that dies in between asks the same agent again, and nothing is ever made twice.
//!
//! | Module | Job |
//! |---|---|
//! | `desired`, `observe` | What the spec, pool and cluster ask for; what the agents report |
//! | `create` | Places and makes a new volume, or finds the data of one that has lost its status |
//! | `mirror` | Carries out the failover policy: the head, the legs, their secret and witnesses |
//! | `update` | Brings each leg's clients and limits, and the size, to what is desired |
//! | `leftovers`, `delete` | Delete former legs; delete the whole volume |
//! | `status` | The status's fields and conditions |
//!
//! A new field of the spec goes into `davit_resources::VolumeSpec` and into the policy's
//! `DesiredVolume`, which `desired::volume` fills. A new field of the status is set in
//! `status::describe`.

mod create;
mod delete;
mod desired;
mod leftovers;
mod mirror;
mod observe;
mod placement;
mod prune_notes;
mod requests;
mod root_key;
mod status;
mod triggers;
mod update;

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use davit_policy::placement::Ledger;
use davit_policy::volume::{Progress, RETRY};
use davit_policy::{Outcome, Reason};
use davit_resources::{HANDLE, Volume};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::runtime::watcher::Config;

use crate::actions::data::{FINALIZER, catch};
use crate::actions::teardown;
use crate::runtime::{self, Cache, Error, Reconciler, Result, Trigger, is_deleted};
use crate::state::Context;

pub struct Volumes {
    context: Arc<Context>,
    /// Those of the controller's namespace.
    secrets: Cache<Secret>,
    ledger: Arc<Mutex<Ledger>>,
    recently_sent: mirror::RecentlySent,
}

/// The volume that is being reconciled, with what its steps share.
pub struct Draft<'a> {
    inner: runtime::Draft<'a, Volume>,
    progress: Progress,
    context: &'a Context,
    ledger: &'a Mutex<Ledger>,
    shared: &'a Volumes,
}

pub async fn run(context: Arc<Context>) {
    let home = Api::namespaced(context.client.clone(), &context.options.namespace);
    let secrets = Cache::watch(home, Config::default().fields("type=Opaque")).await;
    let (ledger, keep_ledger) = placement::start_ledger(&context);
    context.await_agents().await;
    let reconciler = Volumes {
        context: context.clone(),
        secrets: secrets.clone(),
        ledger,
        recently_sent: Default::default(),
    };
    tokio::select! {
        () = keep_ledger => {}
        () = root_key::keep(&context, &secrets) => {}
        () = prune_notes::run(&context) => {}
        () = runtime::run(&context.volumes, reconciler) => {}
    }
}

impl Reconciler<Volume> for Volumes {
    const RETRY: Duration = RETRY;

    fn triggers(&self) -> Vec<Trigger<Volume>> {
        triggers::all(&self.context, &self.secrets)
    }

    async fn reconcile(&self, volume: Arc<Volume>) -> Result<Outcome> {
        let (context, cache) = (&*self.context, &self.context.volumes);
        if teardown::protect_data(context, cache, &volume).await? {
            return Ok(Outcome::Done);
        }
        placement::update_ledger(&self.ledger, &volume);
        let draft = &mut Draft {
            inner: runtime::Draft::new(cache, Volume::clone(&volume)),
            progress: Progress::default(),
            context,
            ledger: &self.ledger,
            shared: self,
        };
        let result = match delete::in_use(&volume) {
            _ if !is_deleted(&*volume) => {
                draft.object = cache.add_finalizer(&volume, FINALIZER).await?;
                converge(draft).await
            }
            Some(cause) if volume.uuid().is_none() => Err(cause.into()),
            Some(cause) => (converge(draft).await).and(Err(cause.into())),
            None => match delete::run(draft).await {
                Ok(()) => return Ok(Outcome::Done),
                failure => failure,
            },
        };
        let outcome = match catch(result) {
            Ok(result) => status::store(draft, result.err()).await?,
            Err(error) => error.outcome()?,
        };
        Ok((draft.progress.requeue_after(&draft.status)).map_or(outcome, Outcome::Requeue))
    }
}

async fn converge(draft: &mut Draft<'_>) -> Result {
    if draft.status.uuid.is_none() {
        create::run(draft).await?;
    }
    if let handle @ Some(_) = draft.status.handle.clone() {
        draft.annotate(HANDLE, handle).await?;
    }
    let in_doubt = mirror::catch_up(draft).await?;
    mirror::run(draft).await?;
    update::end_wait_for_legs(draft).await?;
    let updated = update::run(draft).await;
    let updated = updated.and_then(|()| Ok(status::check_min_legs(draft)?));
    status::answer_secret_requests(draft);
    if !mirror::needs_its_leftovers(draft) {
        leftovers::delete_all(draft).await;
    }
    let _some_remain = leftovers::delete_unfinished(draft).await;
    leftovers::expire_give_ups(draft).await?;
    in_doubt.map_or(Ok(()), Err)?;
    match status::check_head(draft) {
        // The update may say why the head is locked.
        Err(Error::Stopped(Outcome::Blocked(cause))) if cause.reason == Reason::Locked => {
            updated.and(Err(cause.into()))
        }
        of_head => of_head.and(updated),
    }
}

impl Draft<'_> {
    /// Stores the status. The ledger follows what is stored.
    async fn save(&mut self) -> Result {
        self.inner.save().await?;
        placement::update_ledger(self.ledger, &self.object);
        Ok(())
    }
}

impl<'a> Deref for Draft<'a> {
    type Target = runtime::Draft<'a, Volume>;

    fn deref(&self) -> &Self::Target {
        &self.inner
    }
}

impl DerefMut for Draft<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.inner
    }
}
