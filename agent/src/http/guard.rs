//! What every request passes before its handler: admission, the limits on its body, the audit.

use axum::Extension;
use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{Request, State};
use axum::http::header::AUTHORIZATION;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use davit_api::{Code, Problem};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::access::{Caller, Peer, Permission, Token};
use super::server::{self, Limits};
use super::{Api, ApiError, ApiResult, audit};
use crate::token::TokenDigest;

pub async fn guard(
    State(api): State<Api>,
    Extension(peer): Extension<Peer>,
    mut request: Request,
    next: Next,
) -> Response {
    // Taken out, so that no handler can pass it on.
    let header = request.headers_mut().remove(AUTHORIZATION);
    let permission = Permission::of(request.method(), request.uri().path());
    let token = header.map(|header| recognise(&api, permission, header.as_bytes()));
    let caller = Caller { peer, token };
    let change = audit::Change::of(caller, &request);
    let respond = async move {
        let response = admit_and_run(&api, caller, request, next).await;
        let response = response.into_response();
        api.metrics.count_answer(response.status());
        response
    };
    let Some(change) = change else {
        return respond.await;
    };
    // A change goes on when its caller hangs up, and so must its audit.
    let (reply, replied) = oneshot::channel();
    tokio::spawn(async move {
        let response = respond.await;
        change.record(&response);
        let _caller_left = reply.send(response);
    });
    replied.await.unwrap_or_else(|_| {
        ApiError::from(Code::Interrupted.because("the agent is stopping; repeat the call"))
            .into_response()
    })
}

fn recognise(api: &Api, permission: Permission, header: &[u8]) -> Token {
    let shown = TokenDigest::in_header(header);
    match permission {
        Permission::SendSession(id) if api.agent.sender.has_ticket(id, shown) => Token::Ticket,
        _ => api.tokens.recognise(header),
    }
}

async fn admit_and_run(api: &Api, caller: Caller, request: Request, next: Next) -> ApiResult {
    let (mut head, body) = request.into_parts();
    let owner = rustix::process::geteuid().as_raw();
    let permission = Permission::of(&head.method, head.uri.path());
    caller.admit(permission, owner, &api.snode_acl)?;
    if permission != Permission::None {
        server::keep_connection(&head.extensions);
    }
    head.extensions.insert(caller);
    let body = read_body(body, &api.limits).await?;
    Ok(next.run(Request::from_parts(head, body.into())).await)
}

pub async fn read_body(body: Body, limits: &Limits) -> Result<Bytes, Problem> {
    let (max, limit) = (limits.body_size.0, limits.client_timeout());
    let too_large = || Code::BodyTooLarge.because(format!("a body may have at most {max} bytes"));
    if body.size_hint().lower() > max {
        return Err(too_large());
    }
    let body = Limited::new(body, max.try_into().unwrap_or(usize::MAX));
    match timeout(limit, body.collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(error)) => {
            Err(Code::MalformedRequest.because(format!("cannot read the body: {error}")))
        }
        Err(_) => {
            Err(Code::RequestTimeout
                .because(format!("the whole body must arrive within {limit:?}")))
        }
    }
}
