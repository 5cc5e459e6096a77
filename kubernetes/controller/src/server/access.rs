//! Who may read the metrics: those whom Kubernetes knows by their token, and allows `get /metrics`.

use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use k8s_openapi::api::authentication::v1::TokenReview;
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use kube::api::PostParams;
use kube::{Api, Client};
use serde_json::{from_value, json};
use tokio::sync::Semaphore;

use crate::runtime::{Error, Result};

/// Anyone can cause a review, and they count against the controller's share of the API server.
static REVIEWS: Semaphore = Semaphore::const_new(4);

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("send a Kubernetes token as `Authorization: Bearer TOKEN`")]
    Unknown,
    #[error("this account may not get /metrics; bind it to the ClusterRole davit-metrics-reader")]
    Forbidden,
    #[error("Kubernetes could not be asked about this token")]
    Unchecked(#[from] Error),
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let text = format!("{self}\n");
        match self {
            Self::Unknown => (
                StatusCode::UNAUTHORIZED,
                [(WWW_AUTHENTICATE, "Bearer")],
                text,
            )
                .into_response(),
            Self::Forbidden => (StatusCode::FORBIDDEN, text).into_response(),
            Self::Unchecked(error) => {
                tracing::warn!("cannot review a token: {error}");
                (StatusCode::SERVICE_UNAVAILABLE, text).into_response()
            }
        }
    }
}

pub async fn check(client: Client, headers: &HeaderMap) -> Result<(), Refusal> {
    let token = bearer_token(headers).ok_or(Refusal::Unknown)?;
    let _permit = REVIEWS.acquire().await;
    match is_allowed(client, token).await? {
        Some(true) => Ok(()),
        Some(false) => Err(Refusal::Forbidden),
        None => Err(Refusal::Unknown),
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    Some(token.trim()).filter(|it| scheme.eq_ignore_ascii_case("bearer") && !it.is_empty())
}

/// `None` if the token is nobody's.
async fn is_allowed(client: Client, token: &str) -> Result<Option<bool>> {
    let params = PostParams::default();
    let review: TokenReview = from_value(json!({"metadata": {}, "spec": {"token": token}}))?;
    let review = Api::all(client.clone()).create(&params, &review).await?;
    let known = review.status.filter(|it| it.authenticated == Some(true));
    let Some(user) = known.and_then(|it| it.user) else {
        return Ok(None);
    };
    let review: SubjectAccessReview = from_value(json!({"metadata": {}, "spec": {
        "user": user.username,
        "uid": user.uid,
        "groups": user.groups,
        "extra": user.extra,
        "nonResourceAttributes": {"verb": "get", "path": "/metrics"},
    }}))?;
    let review = Api::all(client).create(&params, &review).await?;
    Ok(Some(review.status.is_some_and(|it| it.allowed)))
}
