//! The Secret with which the hosts of a pool authenticate.

use davit_api::{DhchapSecret, Secrets, crypto};
use k8s_openapi::api::core::v1::Secret;

use crate::runtime::{Error, Result, secrets};

const HOST_KEY: &str = "dhchap-secret";
const CONTROLLER_KEY: &str = "dhchap-ctrl-secret";

pub fn name(pool_uuid: &str) -> String {
    format!("davit-pool-{pool_uuid}")
}

pub fn generate() -> Result<Vec<(&'static str, String)>> {
    Ok(vec![(HOST_KEY, new_key()?), (CONTROLLER_KEY, new_key()?)])
}

pub fn new_key() -> Result<String> {
    let key = crypto::random().map_err(|_| Error::NoRandomness)?;
    Ok(DhchapSecret::from_key(key).expose().to_owned())
}

/// In the form in which an agent stores them.
pub fn read(secret: &Secret) -> Option<Secrets> {
    let entry = |key| {
        let parsed: DhchapSecret = secrets::text(secret, key)?.parse().ok()?;
        Some(parsed.expose().to_owned())
    };
    Some(Secrets {
        host: entry(HOST_KEY)?,
        controller: Some(entry(CONTROLLER_KEY)?),
    })
}
