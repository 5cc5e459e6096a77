//! One replica acts at a time: the one that holds the Lease.
//!
//! The Lease is short, since mirrors wait for the next leader. It grows while the API server is
//! slow, and a renewal that is merely late only holds the leader's writes back.

mod leadership;

use std::collections::VecDeque;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::names::CONTROLLER;
use crate::options::Options;
use crate::runtime::error::Error;
pub use leadership::Leadership;

/// How long others must see the Lease unchanged before they take it.
const SHORTEST: Duration = Duration::from_secs(3);
const LONGEST: Duration = Duration::from_secs(60);
/// The leader stops this much earlier, which lets its calls end.
const MARGIN: Duration = Duration::from_secs(1);
const RENEWAL: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(500);
/// A call that takes this much longer than the Lease lasts is taken for an outage.
const OUTAGE_AFTER: Duration = Duration::from_secs(7);
/// How many renewals a slow one lengthens the Lease for.
const DELAYS_KEPT: usize = 20;

pub struct Election {
    leases: Api<Lease>,
    identity: String,
    seen: Option<ObservedLease>,
    delays: Delays,
}

/// The Lease as this replica last wrote it.
pub struct Held {
    lease: Lease,
    asked: Instant,
    pub until: Instant,
}

/// Clocks of other hosts are not trusted, so a Lease ages from when we first saw its version.
struct ObservedLease {
    version: Option<String>,
    since: Instant,
}

/// How long the last writes took.
#[derive(Default)]
struct Delays(VecDeque<Duration>);

impl Delays {
    fn note(&mut self, delay: Duration) {
        self.0.push_front(delay);
        self.0.truncate(DELAYS_KEPT);
    }

    /// A Lease counts from the start of one write, and must last to the end of the next.
    fn lease_duration(&self) -> Duration {
        let slowest = self.0.iter().max().copied().unwrap_or_default();
        Duration::from_secs((slowest * 4).as_secs()).clamp(SHORTEST, LONGEST)
    }
}

impl Election {
    pub fn new(client: Client, options: &Options) -> Self {
        Self {
            leases: Api::namespaced(client, &options.namespace),
            identity: options.identity.clone(),
            seen: None,
            delays: Delays::default(),
        }
    }

    pub async fn win(&mut self) -> Held {
        let mut is_failing = false;
        loop {
            match self.claim().await {
                Ok(Some(held)) => return held,
                Ok(None) => is_failing = false,
                Err(error) if error.is_race() => {}
                Err(error) => {
                    if !is_failing {
                        tracing::warn!("waiting for the Lease: {error}");
                    }
                    // The holder could not renew either, and gets its full time.
                    (self.seen, is_failing) = (None, true);
                }
            }
            sleep(POLL).await;
        }
    }

    /// Ends with the first renewal that fails. Each replaces the version that the last one wrote, so
    /// until then nobody else has led, and etcd has not been restored.
    pub async fn hold(&mut self, mut held: Held, leadership: watch::Sender<Instant>) -> Error {
        loop {
            sleep_until(held.asked + RENEWAL).await;
            // A shorter Lease counts once it is stored, even if the answer never comes.
            let end = Instant::now() + self.delays.lease_duration() - MARGIN;
            leadership.send_replace(held.until.min(end));
            held = match self.write(held.lease).await {
                Ok(held) => held,
                Err(error) => return error,
            };
            leadership.send_replace(held.until);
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

    async fn claim(&mut self) -> Result<Option<Held>, Error> {
        let asked = Instant::now();
        let lease = timeout(SHORTEST + OUTAGE_AFTER, self.leases.get_opt(CONTROLLER)).await;
        let mut lease = lease.map_err(|_| Error::ApiTimeout)??.unwrap_or_default();
        let version = lease.metadata.resource_version.clone();
        let unchanged = self.seen.take().filter(|seen| seen.version == version);
        // What kept this read waiting has probably kept the holder waiting too.
        let excused = asked.elapsed().saturating_sub(POLL);
        let since = unchanged.map_or_else(Instant::now, |seen| seen.since + excused);
        self.seen = Some(ObservedLease { version, since });

        let spec = lease.spec.get_or_insert_default();
        let holder = spec.holder_identity.as_deref().unwrap_or_default();
        if holder != self.identity {
            let duration = spec.lease_duration_seconds.unwrap_or_default();
            if !holder.is_empty() && since.elapsed().as_secs_f64() < duration.into() {
                return Ok(None);
            }
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = Some(MicroTime(Timestamp::now()));
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |it| it + 1));
        }
        self.write(lease).await.map(Some)
    }

    async fn write(&mut self, mut lease: Lease) -> Result<Held, Error> {
        let (asked, duration) = (Instant::now(), self.delays.lease_duration());
        let spec = lease.spec.get_or_insert_default();
        spec.lease_duration_seconds = duration.as_secs().try_into().ok();
        spec.renew_time = Some(MicroTime(Timestamp::now()));
        lease.metadata.name = Some(CONTROLLER.to_owned());
        let params = PostParams::default();
        let write = async {
            match lease.metadata.resource_version {
                Some(_) => self.leases.replace(CONTROLLER, &params, &lease).await,
                None => self.leases.create(&params, &lease).await,
            }
        };
        let written = timeout(duration + OUTAGE_AFTER, write).await;
        // A refusal says nothing of the API server's speed.
        if !matches!(written, Ok(Err(_))) {
            self.delays.note(asked.elapsed());
        }
        Ok(Held {
            lease: written.map_err(|_| Error::ApiTimeout)??,
            asked,
            until: asked + duration - MARGIN,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lease_grows_with_a_slow_write_and_shrinks_again() {
        let mut delays = Delays::default();
        let mut after = |millis| {
            delays.note(Duration::from_millis(millis));
            delays.lease_duration().as_secs()
        };
        assert_eq!(
            [5, 999, 1000, 15_000, 16_000].map(&mut after),
            [3, 3, 4, 60, 60]
        );
        assert!((1..DELAYS_KEPT).all(|_| after(5) == 60));
        assert_eq!(after(5), 3);
    }
}
