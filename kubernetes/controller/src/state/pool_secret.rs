//! The Secret with which the hosts of a pool authenticate.

use davit_api::{DhchapSecret, Secrets};
use k8s_openapi::api::core::v1::Secret;
use ring::rand::{self, SystemRandom};

use crate::runtime::{Error, Result, secrets};

const HOST_KEY: &str = "dhchap-secret";
const CONTROLLER_KEY: &str = "dhchap-ctrl-secret";

pub fn name(pool_uuid: &str) -> String {
    format!("davit-pool-{pool_uuid}")
}

pub fn generate() -> Result<Vec<(&'static str, String)>> {
    let fresh = |entry| {
        let key = rand::generate(&SystemRandom::new()).map_err(|_| Error::NoRandomness)?;
        Ok((
            entry,
            DhchapSecret::from_key(key.expose()).expose().to_owned(),
        ))
    };
    [HOST_KEY, CONTROLLER_KEY].into_iter().map(fresh).collect()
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
