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
mod recently_sent;
mod requests;
mod root_key;
mod status;
mod triggers;
mod update;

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
use recently_sent::RecentlySent;

type Draft<'a> = runtime::Draft<'a, Volume>;

pub struct Volumes {
    context: Arc<Context>,
    /// Those of the controller's namespace.
    secrets: Cache<Secret>,
    ledger: Arc<Mutex<Ledger>>,
    recently_sent: RecentlySent,
}

pub async fn run(context: Arc<Context>) {
    let home = Api::namespaced(context.client.clone(), &context.options.namespace);
    let secrets = Cache::start(home, Config::default().fields("type=Opaque"), |_| {});
    secrets.ready().await;
    let (ledger, keep_ledger) = placement::start_ledger(&context);
    context.await_agents().await;
    let reconciler = Volumes {
        context: context.clone(),
        secrets: secrets.clone(),
        ledger,
        recently_sent: RecentlySent::default(),
    };
    tokio::select! {
        () = keep_ledger => {}
        () = root_key::keep(&context, &secrets) => {}
        () = prune_notes::run(&context) => {}
        () = runtime::run(reconciler) => {}
    }
}

impl Reconciler for Volumes {
    type Object = Volume;
    const RETRY: Duration = RETRY;

    fn cache(&self) -> &Cache<Volume> {
        &self.context.volumes
    }

    fn triggers(&self) -> Vec<Trigger<Volume>> {
        triggers::all(&self.context, &self.secrets)
    }

    async fn reconcile(&self, volume: Arc<Volume>) -> Result<Outcome> {
        let (context, cache) = (&*self.context, self.cache());
        if teardown::protect_data(context, cache, &volume).await? {
            return Ok(Outcome::Done);
        }
        placement::update_ledger(&self.ledger, &volume);
        let draft = &mut Draft::new(cache, Volume::clone(&volume));
        let progress = &mut Progress::default();
        let result = match delete::in_use(&volume) {
            _ if !is_deleted(&*volume) => {
                draft.object = cache.add_finalizer(&volume, FINALIZER).await?;
                self.converge(draft, progress).await
            }
            Some(cause) if volume.uuid().is_none() => Err(cause.into()),
            Some(cause) => (self.converge(draft, progress).await).and(Err(cause.into())),
            None => match delete::run(self, draft).await {
                Ok(()) => return Ok(Outcome::Done),
                failure => failure,
            },
        };
        let outcome = match catch(result) {
            Ok(result) => status::store(self, draft, progress, result.err()).await?,
            Err(error) => error.outcome()?,
        };
        Ok((progress.requeue_after(&draft.status)).map_or(outcome, Outcome::Requeue))
    }
}

impl Volumes {
    async fn converge(&self, draft: &mut Draft<'_>, progress: &mut Progress) -> Result {
        let context = &*self.context;
        if draft.status.uuid.is_none() {
            create::run(self, draft).await?;
        }
        if let handle @ Some(_) = draft.status.handle.clone() {
            draft.annotate(HANDLE, handle).await?;
        }
        let in_doubt = mirror::catch_up(self, draft, progress).await?;
        mirror::run(self, draft, progress).await?;
        update::end_wait_for_legs(self, draft).await?;
        let updated = update::run(self, draft, progress).await;
        let updated = updated.and_then(|()| Ok(status::check_min_legs(context, draft, progress)?));
        status::answer_secret_requests(self, draft);
        if !mirror::needs_its_leftovers(context, draft) {
            leftovers::delete_all(context, draft).await;
        }
        let _some_remain = leftovers::delete_unfinished(context, draft).await;
        leftovers::expire_give_ups(context, draft).await?;
        in_doubt.map_or(Ok(()), Err)?;
        match status::check_head(context, draft) {
            // The update may say why the head is locked.
            Err(Error::Stopped(Outcome::Blocked(cause))) if cause.reason == Reason::Locked => {
                updated.and(Err(cause.into()))
            }
            of_head => of_head.and(updated),
        }
    }

    /// Stores the status. The ledger follows what is stored.
    async fn save(&self, draft: &mut Draft<'_>) -> Result {
        draft.save().await?;
        placement::update_ledger(&self.ledger, &draft.object);
        Ok(())
    }
}
