//! Secrets whose entries are text.

use k8s_openapi::api::core::v1::Secret;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, ResourceExt};

use crate::runtime::error::Error;

type Entries = Vec<(&'static str, String)>;

pub fn new(name: &str, entries: Entries) -> Secret {
    let entries = entries.into_iter().map(|(key, text)| (key.into(), text));
    Secret {
        metadata: ObjectMeta {
            name: Some(name.to_owned()),
            ..ObjectMeta::default()
        },
        string_data: Some(entries.collect()),
        ..Secret::default()
    }
}

pub async fn get_or_create(
    api: &Api<Secret>,
    name: &str,
    entries: impl FnOnce() -> Result<Entries, Error>,
) -> Result<Secret, Error> {
    if let Some(secret) = api.get_opt(name).await? {
        return Ok(secret);
    }
    let secret = new(name, entries()?);
    match api.create(&PostParams::default(), &secret).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(api.get(name).await?),
        created => Ok(created?),
    }
}

pub fn text<'a>(secret: &'a Secret, key: &str) -> Option<&'a str> {
    str::from_utf8(&secret.data.as_ref()?.get(key)?.0).ok()
}

pub fn required(secret: &Secret, key: &str) -> Result<String, Error> {
    (text(secret, key).map(str::to_owned)).ok_or_else(|| Error::DamagedSecret(secret.name_any()))
}
