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

use super::{Answer, Api, Refused, audit};
use crate::access::{Caller, Need, Peer, Token};
use crate::server::{self, Limits};

pub async fn guard(
    State(api): State<Api>,
    Extension(peer): Extension<Peer>,
    mut request: Request,
    next: Next,
) -> Response {
    // Taken out, so that no handler can pass it on.
    let header = request.headers_mut().remove(AUTHORIZATION);
    let need = Need::of(request.method(), request.uri().path());
    let token = header.map(|header| match need {
        Need::Shipment(id) if api.agent.shipments.admit(id, header.as_bytes()) => Token::Ticket,
        _ => api.tokens.recognise(header.as_bytes()),
    });
    let caller = Caller { peer, token };
    let change = audit::Change::of(caller, &request);
    let answer = async move {
        let response = pass(&api, caller, request, next).await.into_response();
        api.meters.count_answer(response.status());
        response
    };
    let Some(change) = change else {
        return answer.await;
    };
    // A change goes on when its caller hangs up, and so must its audit.
    let (reply, replied) = oneshot::channel();
    tokio::spawn(async move {
        let response = answer.await;
        change.record(&response);
        let _caller_left = reply.send(response);
    });
    replied.await.unwrap_or_else(|_| {
        Refused::from(Code::Interrupted.because("the agent is stopping; repeat the call"))
            .into_response()
    })
}

async fn pass(api: &Api, caller: Caller, request: Request, next: Next) -> Answer<Response> {
    let (mut head, body) = request.into_parts();
    let owner = rustix::process::geteuid().as_raw();
    let need = Need::of(&head.method, head.uri.path());
    caller.admit(need, owner, &api.snode_door)?;
    if need != Need::Nothing {
        server::keep_connection(&head.extensions);
    }
    head.extensions.insert(caller);
    let body = receive(body, &api.limits).await?;
    Ok(next.run(Request::from_parts(head, body.into())).await)
}

pub async fn receive(body: Body, limits: &Limits) -> Result<Bytes, Problem> {
    let (most, patience) = (limits.body_size.0, limits.client_timeout());
    let too_large = || Code::BodyTooLarge.because(format!("a body may have at most {most} bytes"));
    if body.size_hint().lower() > most {
        return Err(too_large());
    }
    let body = Limited::new(body, most.try_into().unwrap_or(usize::MAX));
    match timeout(patience, body.collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(error)) => {
            Err(Code::MalformedRequest.because(format!("cannot read the body: {error}")))
        }
        Err(_) => {
            Err(Code::RequestTimeout
                .because(format!("the whole body must arrive within {patience:?}")))
        }
    }
}
