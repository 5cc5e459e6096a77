//! Asking the controller for a volume's DH-HMAC-CHAP secrets, which only the kernel then keeps.

use davit_api::crypto::OneTimeKey;
use davit_api::{Authentication, Secrets};
use davit_attach::{Credentials, NvmeController};
use davit_resources::{Volume, not_ready};
use serde_json::{Value, json};
use tonic::{Result, Status};

use super::{attach_error, blocking};
use crate::objects::{Objects, reconciled, status_of};

/// Gives the volume as it is afterwards, with the secrets that it then asks for.
pub async fn obtain(
    objects: &Objects,
    worker: &str,
    volume: Volume,
) -> Result<(Volume, Option<Secrets>)> {
    if is_plain(&volume) {
        return Ok((volume, None));
    }
    if let Some(held) = of_controllers(&volume)
        .flatten()
        .find(|it| are_current(&volume, it))
    {
        return Ok((volume, Some(held)));
    }
    if blocking(|| davit_attach::can_authenticate().map_err(attach_error)).await? {
        let (volume, secrets) = fetch(objects, worker, volume).await?;
        return Ok((volume, Some(secrets)));
    }
    let request = json!({"cannotAuthenticate": true, "publicKey": null});
    match ask(objects, worker, volume, request).await? {
        volume if is_plain(&volume) => Ok((volume, None)),
        volume => Err(unanswered(
            &volume,
            "this worker's kernel lacks DH-HMAC-CHAP, which the volume's pool or another of its \
             workers needs",
        )),
    }
}

/// Whether one of this worker's NVMe controllers would be refused when it next reconnects.
pub fn are_outdated(volume: &Volume) -> bool {
    status_of(volume).secret_fingerprint.is_some()
        && of_controllers(volume).any(|held| held.is_none_or(|it| !are_current(volume, &it)))
}

pub fn are_current(volume: &Volume, secrets: &Secrets) -> bool {
    status_of(volume).secret_fingerprint == Some(secrets.fingerprint())
}

pub fn credentials(host: Option<&str>, secrets: Option<&Secrets>) -> Result<Credentials> {
    fn parse<T: std::str::FromStr<Err: ToString>>(text: Option<&str>) -> Result<Option<T>> {
        let parsed = text.map(str::parse::<T>).transpose();
        parsed.map_err(|error| Status::invalid_argument(error.to_string()))
    }
    Ok(Credentials {
        host_nqn: parse(host)?,
        host_secret: parse(secrets.map(|it| &*it.host))?,
        controller_secret: parse(secrets.and_then(|it| it.controller.as_deref()))?,
    })
}

async fn fetch(objects: &Objects, worker: &str, volume: Volume) -> Result<(Volume, Secrets)> {
    let key = OneTimeKey::generate().map_err(|error| Status::internal(error.to_string()))?;
    let request = json!({"cannotAuthenticate": null, "publicKey": key.public});
    let volume = ask(objects, worker, volume, request).await?;
    let answer = status_of(&volume).sealed_secrets.remove(worker);
    let plain = answer.and_then(|it| key.decrypt(&it.sealed).ok());
    match plain.and_then(|it| serde_json::from_slice(&it).ok()) {
        Some(secrets) => Ok((volume, secrets)),
        None => Err(unanswered(&volume, "the controller has given no secrets")),
    }
}

async fn ask(objects: &Objects, worker: &str, volume: Volume, request: Value) -> Result<Volume> {
    let add = |now: &Volume| match now.spec.attachments.contains_key(worker) {
        true => Ok(json!({"spec": {"secretRequests": {worker: request}}})),
        false => Err(Status::failed_precondition(format!(
            "the volume is not published to {worker}"
        ))),
    };
    reconciled(objects, &objects.update(volume, add).await?).await
}

fn unanswered(volume: &Volume, otherwise: &str) -> Status {
    match not_ready(&status_of(volume).conditions) {
        Some((_, cause)) => Status::unavailable(format!("{otherwise}; {cause}")),
        None => Status::failed_precondition(otherwise),
    }
}

fn is_plain(volume: &Volume) -> bool {
    status_of(volume).authentication.unwrap_or_default() == Authentication::None
}

fn of_controllers(volume: &Volume) -> impl Iterator<Item = Option<Secrets>> + use<> {
    NvmeController::to(status_of(volume).uuid.unwrap_or_default()).map(|ctrl| {
        let held = ctrl.credentials();
        Some(Secrets {
            host: held.host_secret?.expose().to_owned(),
            controller: held.controller_secret.map(|it| it.expose().to_owned()),
        })
    })
}
