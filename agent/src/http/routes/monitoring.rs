//! The routes that show what goes on inside.

use axum::Json;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::response::sse::{self, Sse};
use davit_api::traffic::{DriveUsage, Traffic};
use davit_api::{Code, Event};
use futures_util::StreamExt;
use serde_json::{Value, json};

use crate::Agent;
use crate::http::query::NoQuery;
use crate::http::{Api, ApiResult};
use crate::http::{events, metrics};
use crate::node::Sample;

/// The agent answers
#[utoipa::path(get, path = "/healthz", responses((status = OK, body = Object)))]
pub async fn healthy() -> Json<Value> {
    Json(json!({"status": "ok"}))
}

/// No node is still loading
#[utoipa::path(get, path = "/readyz", responses((status = OK, body = Object)))]
pub async fn ready(agent: Agent) -> ApiResult<Json<Value>> {
    agent.registry.await_ready().await?;
    Ok(healthy().await)
}

/// Server-sent events: the current state first, then each change
#[utoipa::path(get, path = "/v1/events",
    responses((status = OK, body = Event, content_type = "text/event-stream")))]
pub async fn events(agent: Agent, _: NoQuery) -> impl IntoResponse {
    Sse::new(events::follow(agent).map(|event| {
        let event = json!(event);
        let name = event["type"].as_str().unwrap_or_default();
        sse::Event::default().event(name).json_data(&event)
    }))
}

/// Metrics for Prometheus
#[utoipa::path(get, path = "/metrics",
    responses((status = OK, body = String, content_type = "application/openmetrics-text")))]
pub async fn metrics(State(api): State<Api>) -> ApiResult<impl IntoResponse> {
    let text = metrics::scrape(&api.agent, &api.metrics)
        .await
        .map_err(|error| Code::Internal.because(format!("cannot write the metrics: {error}")))?;
    let media_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    Ok(([(CONTENT_TYPE, media_type)], text))
}

/// Each volume's counters and latencies, and how full volumes and drives are
#[utoipa::path(get, path = "/v1/traffic", responses((status = OK, body = Traffic)))]
pub async fn traffic(agent: Agent, _: NoQuery) -> Json<Traffic> {
    let (answered, unresponsive): (Vec<_>, Vec<_>) =
        (agent.registry.sample().await.into_iter()).partition(|sample| sample.answered);
    Json(Traffic {
        drives: answered.iter().flat_map(drive_usage).collect(),
        volumes: answered.into_iter().flat_map(|one| one.traffic).collect(),
        silent_nodes: unresponsive.into_iter().map(|one| one.node.name).collect(),
    })
}

fn drive_usage(sample: &Sample) -> impl Iterator<Item = DriveUsage> {
    sample.node.drives.iter().filter_map(|drive| {
        Some(DriveUsage {
            id: drive.id,
            name: drive.name(),
            node: sample.node.name.clone(),
            capacity: drive.capacity?,
            used: drive.capacity?.saturating_sub(drive.free?),
        })
    })
}
