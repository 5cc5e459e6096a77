//! The routes that show what goes on inside.

use axum::Json;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::response::sse::{self, Sse};
use davit_api::traffic::{DriveUsage, Traffic};
use davit_api::{Code, Event};
use futures_util::StreamExt;
use serde_json::json;

use super::extract::{Nothing, Query};
use super::{Answer, Api, Shared};
use crate::node::Sample;

/// Server-sent events: the current state first, then each change
#[utoipa::path(get, path = "/v1/events",
    responses((status = OK, body = Event, content_type = "text/event-stream")))]
pub async fn events(State(agent): Shared, _: Query<Nothing>) -> impl IntoResponse {
    Sse::new(crate::events::follow(agent).map(|event| {
        let event = json!(event);
        let name = event["type"].as_str().unwrap_or_default();
        sse::Event::default().event(name).json_data(&event)
    }))
}

/// Metrics for Prometheus
#[utoipa::path(get, path = "/metrics",
    responses((status = OK, body = String, content_type = "application/openmetrics-text")))]
pub async fn metrics(State(api): State<Api>) -> Answer<impl IntoResponse> {
    let text = crate::metrics::scrape(&api.agent, &api.meters)
        .await
        .map_err(|error| Code::Internal.because(format!("cannot write the metrics: {error}")))?;
    let media_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    Ok(([(CONTENT_TYPE, media_type)], text))
}

/// Each volume's counters and latencies, and how full volumes and drives are
#[utoipa::path(get, path = "/v1/traffic", responses((status = OK, body = Traffic)))]
pub async fn traffic(State(agent): Shared, _: Query<Nothing>) -> Json<Traffic> {
    let (answered, silent): (Vec<_>, Vec<_>) =
        (agent.sample().await.into_iter()).partition(|sample| sample.answered);
    Json(Traffic {
        drives: answered.iter().flat_map(fills).collect(),
        volumes: answered.into_iter().flat_map(|one| one.traffic).collect(),
        silent_nodes: silent.into_iter().map(|one| one.node.name).collect(),
    })
}

fn fills(sample: &Sample) -> impl Iterator<Item = DriveUsage> {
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
