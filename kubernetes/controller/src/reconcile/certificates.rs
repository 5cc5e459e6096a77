//! Issues and renews the agents' certificate, and gives the webhook's configuration the authority.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::time::timeout;

use crate::names::{AGENT_SECRET, AGENT_TLS_NAME, CONTROLLER};
use crate::runtime::tls::{Authority, Role};
use crate::runtime::{Cache, Result, secrets};
use crate::state::Context;

const RENEW_AT: &str = "davit.internal/renew-at";
const LOOK_EVERY: Duration = Duration::from_secs(3600);
const RETRY: Duration = Duration::from_secs(2);

pub async fn run(context: Arc<Context>) {
    let secrets = Cache::<Secret>::start_named(&context.client, AGENT_SECRET);
    let webhooks =
        Cache::<ValidatingWebhookConfiguration>::start_named(&context.client, CONTROLLER);
    tokio::join!(secrets.ready(), webhooks.ready());
    let mut changes = stream::select_all([
        secrets.changes().map(drop).boxed(),
        webhooks.changes().map(drop).boxed(),
        context.sets.changes().map(drop).boxed(),
    ]);
    let authority = &context.identity.authority;
    loop {
        let sets = context.sets.all();
        let mut namespaces: BTreeSet<_> = sets.iter().filter_map(|set| set.namespace()).collect();
        namespaces.insert(context.options.namespace.clone());
        let mut outcomes = vec![set_webhook_ca_bundle(&webhooks, authority).await];
        for namespace in namespaces {
            let api = Api::namespaced(context.client.clone(), &namespace);
            let existing = secrets.get(&namespace, AGENT_SECRET);
            outcomes.push(certify_agents(&api, existing.as_deref(), authority).await);
        }
        let mut pause = LOOK_EVERY;
        for error in outcomes.into_iter().filter_map(Result::err) {
            if !error.is_race() {
                tracing::warn!("cannot hand out a certificate: {error}");
            }
            pause = RETRY;
        }
        let _ = timeout(pause, changes.next()).await;
    }
}

async fn certify_agents(
    api: &Api<Secret>,
    existing: Option<&Secret>,
    authority: &Authority,
) -> Result {
    let now = Timestamp::now();
    let is_good = |secret: &Secret| {
        let due = secret.annotations().get(RENEW_AT);
        due.is_some_and(|due| due.parse().is_ok_and(|due: Timestamp| now < due))
            && secrets::text(secret, "ca.crt") == Some(&authority.certificate)
    };
    if existing.is_some_and(is_good) {
        return Ok(());
    }
    let issued = authority.issue(Role::Agent, &[AGENT_TLS_NAME.to_owned()], now)?;
    let entries = vec![
        ("tls.crt", issued.certificate),
        ("tls.key", issued.key),
        ("ca.crt", authority.certificate.clone()),
    ];
    let mut secret = secrets::new(AGENT_SECRET, entries);
    let params = PostParams::default();
    if let Some(existing) = existing {
        (secret.metadata, secret.type_) = (existing.metadata.clone(), existing.type_.clone());
    }
    let due = format!("{:.0}", issued.renew_at);
    secret.annotations_mut().insert(RENEW_AT.to_owned(), due);
    match existing {
        Some(_) => api.replace(AGENT_SECRET, &params, &secret).await?,
        None => api.create(&params, &secret).await?,
    };
    tracing::info!(
        namespace = api.namespace(),
        "issued the agents' certificate"
    );
    Ok(())
}

async fn set_webhook_ca_bundle(
    cache: &Cache<ValidatingWebhookConfiguration>,
    authority: &Authority,
) -> Result {
    let Some(configuration) = cache.get("", CONTROLLER) else {
        return Ok(());
    };
    let mut webhooks = configuration.webhooks.clone();
    for webhook in webhooks.iter_mut().flatten() {
        webhook.client_config.ca_bundle = Some(ByteString(authority.certificate.clone().into()));
    }
    if webhooks != configuration.webhooks {
        let patch = json!({"webhooks": webhooks});
        cache.merge(&configuration, patch).await?;
    }
    Ok(())
}
