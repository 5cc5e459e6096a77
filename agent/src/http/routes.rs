//! The routes, one file for each kind of object. A handler reads its request, calls one service,
//! and shapes the response.

#![allow(
    unused_qualifications,
    reason = "in the code that utoipa writes for `params`"
)]

mod backups;
mod keys;
mod mirrors;
mod monitoring;
mod nodes;
mod operations;
mod pods;
mod pools;
mod replication;
mod snapshots;
mod tasks;
mod volumes;
mod witness;

use axum::{Extension, Json};
use serde_json::Value;
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Document, Route, openapi};

/// One line for each path. What is listed here is served, documented and guarded.
pub const ROUTES: &[Route] = &[
    || routes!(monitoring::healthy),
    || routes!(monitoring::ready),
    || routes!(document),
    || routes!(nodes::host),
    || routes!(nodes::plan),
    || routes!(nodes::list),
    || routes!(nodes::get, nodes::put, nodes::set, nodes::delete),
    || routes!(operations::shut_down),
    || routes!(operations::restart),
    || routes!(operations::suspend),
    || routes!(operations::resume),
    || routes!(operations::freeze),
    || routes!(operations::thaw),
    || routes!(operations::comment),
    || routes!(operations::upgrade),
    || routes!(operations::rollback),
    || routes!(operations::benchmark),
    || routes!(nodes::logs),
    || routes!(nodes::drives, nodes::add_drives),
    || routes!(nodes::remove_drive),
    || routes!(nodes::replace_drive),
    || routes!(volumes::list),
    || routes!(volumes::get, volumes::put, volumes::change, volumes::delete),
    || routes!(mirrors::introduction),
    || routes!(mirrors::put),
    || routes!(mirrors::put_secret),
    || routes!(mirrors::snapshot),
    || routes!(mirrors::clients),
    || routes!(mirrors::revoke_absent_clients),
    || routes!(mirrors::scrub),
    || routes!(replication::open),
    || routes!(replication::diff),
    || routes!(replication::skip_unchanged),
    || routes!(replication::chunks),
    || routes!(replication::receive),
    || routes!(replication::stop),
    || routes!(replication::snapshot_key),
    || routes!(replication::copy_snapshot),
    || routes!(snapshots::list),
    || routes!(snapshots::of_volume),
    || routes!(snapshots::get, snapshots::put, snapshots::delete),
    || routes!(snapshots::revert),
    || routes!(backups::create),
    || routes!(backups::list),
    || routes!(backups::verify),
    || routes!(backups::restore),
    || routes!(backups::delete),
    || routes!(pools::list),
    || routes!(pools::get, pools::put, pools::delete),
    || routes!(pools::thresholds, pools::put_thresholds),
    || routes!(keys::status),
    || routes!(keys::export),
    || routes!(keys::exported),
    || routes!(keys::import),
    || routes!(keys::rotate),
    || routes!(keys::rewrap),
    || routes!(keys::use_vault),
    || routes!(pods::get, pods::put, pods::delete),
    || routes!(pods::kubelet, pods::put_kubelet),
    || routes!(witness::label),
    || routes!(witness::list),
    || routes!(witness::put, witness::delete),
    || routes!(tasks::list),
    || routes!(tasks::get, tasks::cancel),
    || routes!(monitoring::events),
    || routes!(monitoring::metrics),
    || routes!(monitoring::traffic),
];

/// This document
#[utoipa::path(get, path = "/v1/openapi.json", responses((status = OK, body = Object)))]
async fn document(Extension(extra): Extension<Document>) -> Json<Value> {
    Json(openapi::complete(&own_document().merge_from(extra())))
}

fn own_document() -> utoipa::openapi::OpenApi {
    let outline = OpenApiRouter::with_openapi(openapi::Outline::openapi());
    let own = (ROUTES.iter()).fold(outline, |all, route| all.routes(route()));
    own.into_openapi()
}
