//! The kinds that this release accepts and does not carry out. Each object is told so.

use std::sync::Arc;

use davit_resources::{ReplicationOps, ReplicationPair, ReplicationPolicy, ReplicationSlot};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::core::object::HasStatus;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::cache::{Cache, Kind};
use crate::conditions::{self, Obstacle, READY, SUPPORTED};
use crate::context::{Context, everywhere};
use crate::error::Error;
use crate::runner::{self, Action};

#[derive(Clone, Copy, PartialEq)]
enum Life {
    Standing,
    /// It fails, since nobody expects it to run after an upgrade.
    OneShot,
}

pub async fn run(context: Arc<Context>) {
    use Life::{OneShot, Standing};
    tokio::join!(
        decline::<ReplicationPair>(&context, "replication", Standing),
        decline::<ReplicationPolicy>(&context, "replication", Standing),
        decline::<ReplicationSlot>(&context, "replication", Standing),
        decline::<ReplicationOps>(&context, "replication", OneShot),
    );
}

async fn decline<K>(context: &Arc<Context>, feature: &'static str, life: Life)
where
    K: Kind + HasStatus<Status: Serialize + DeserializeOwned + PartialEq + Send + Sync>,
{
    let cache: Cache<K> = everywhere(&context.client).await;
    let reconcile = |object: Arc<K>, _| {
        let cache = cache.clone();
        async move {
            let status = declined(&*object, feature, life)?;
            cache.set_status(&object, &status).await?;
            Ok(Action::await_change())
        }
    };
    runner::run(context, &cache, Vec::new(), reconcile).await;
}

fn declined<K>(object: &K, feature: &str, life: Life) -> Result<K::Status, Error>
where
    K: Kind + HasStatus<Status: Serialize + DeserializeOwned>,
{
    let message = format!("this release of Davit does not support {feature}");
    let (mut status, generation) = (json!(object.status()), object.meta().generation);
    let all: Option<Vec<Condition>> = serde_json::from_value(status["conditions"].take())?;
    let (mut all, obstacle) = (
        all.unwrap_or_default(),
        Obstacle::new("NotSupported", &message),
    );
    for kind in [READY, SUPPORTED] {
        conditions::judge(&mut all, generation, kind, Some(&obstacle));
    }
    status["conditions"] = json!(all);
    status["observedGeneration"] = json!(generation);
    if life == Life::OneShot && status["phase"].is_null() {
        (status["phase"], status["message"]) = (json!("Failed"), json!(message));
    }
    Ok(serde_json::from_value(status)?)
}
