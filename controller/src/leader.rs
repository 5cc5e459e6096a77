//! One replica acts at a time: the one that holds the Lease.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::error::Error;
use crate::names::CONTROLLER;
use crate::options::Options;

/// How long others must see the Lease unchanged before they take it.
const TERM_SECONDS: u16 = 15;
/// How long the leader acts after it last asked to renew. The rest of the term lets its calls end.
const MANDATE: Duration = Duration::from_secs(10);
const RENEWAL: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_secs(1);

pub struct Election {
    leases: Api<Lease>,
    identity: String,
    /// The Lease's version and when we first saw it. Clocks of other hosts are not trusted.
    seen: Option<(Option<String>, Instant)>,
}

impl Election {
    pub fn new(client: Client, options: &Options) -> Self {
        Self {
            leases: Api::namespaced(client, &options.namespace),
            identity: options.identity.clone(),
            seen: None,
        }
    }

    /// Gives the moment at which the mandate began.
    pub async fn win(&mut self) -> Instant {
        loop {
            let asked = Instant::now();
            match timeout(MANDATE, self.claim()).await {
                Ok(Ok(true)) => return asked,
                Ok(Err(error)) if !error.is_race() => tracing::warn!("the Lease: {error}"),
                _ => {}
            }
            sleep(RETRY).await;
        }
    }

    /// Ends when this replica must stop acting.
    pub async fn hold(&mut self, mut renewed: Instant) {
        loop {
            let renewal = async {
                sleep(RENEWAL).await;
                (Instant::now(), self.claim().await)
            };
            match timeout_at(renewed + MANDATE, renewal).await {
                Ok((asked, Ok(true))) => renewed = asked,
                Ok((_, Err(error))) => tracing::warn!("cannot renew the Lease: {error}"),
                Ok((_, Ok(false))) | Err(_) => return,
            }
        }
    }

    /// Spares the next leader the wait.
    pub async fn resign(&self) -> Result<(), Error> {
        let mut lease = self.leases.get(CONTROLLER).await?;
        let holder = &mut lease.spec.get_or_insert_default().holder_identity;
        if holder.take_if(|it| *it == self.identity).is_some() {
            let params = PostParams::default();
            self.leases.replace(CONTROLLER, &params, &lease).await?;
        }
        Ok(())
    }

    async fn claim(&mut self) -> Result<bool, Error> {
        let mut lease = self.leases.get_opt(CONTROLLER).await?.unwrap_or_default();
        let version = lease.metadata.resource_version.clone();
        let unchanged = self.seen.take().filter(|(seen, _)| *seen == version);
        let since = unchanged.map_or_else(Instant::now, |(_, since)| since);
        self.seen = Some((version.clone(), since));

        let (spec, now) = (lease.spec.get_or_insert_default(), Timestamp::now());
        let holder = spec.holder_identity.as_deref().unwrap_or_default();
        if holder != self.identity {
            let term = spec.lease_duration_seconds.unwrap_or(TERM_SECONDS.into());
            if !holder.is_empty() && since.elapsed().as_secs_f64() < term.into() {
                return Ok(false);
            }
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = Some(MicroTime(now));
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |it| it + 1));
        }
        spec.lease_duration_seconds = Some(TERM_SECONDS.into());
        spec.renew_time = Some(MicroTime(now));
        lease.metadata.name = Some(CONTROLLER.to_owned());
        let params = PostParams::default();
        match version {
            Some(_) => self.leases.replace(CONTROLLER, &params, &lease).await?,
            None => self.leases.create(&params, &lease).await?,
        };
        Ok(true)
    }
}
