//! What clients ask of each volume, from the source that the cluster names.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use davit_api::IoStats;
use davit_client::routes;
use davit_policy::balance::Layout;
use davit_policy::balance::auto_placement::Scores;
use davit_policy::balance::settings::{AutoPlacement, Source};
use futures_util::future::join_all;
use tokio::time::sleep;
use uuid::Uuid;

use super::prometheus;
use crate::state::Context;

/// Between two readings of an agent's counters.
const SPAN: Duration = Duration::from_secs(2);
/// A rate needs two scrapes, which by default are a minute apart.
const SHORTEST_WINDOW: Duration = Duration::from_mins(3);

pub async fn scores(
    context: &Context,
    layout: &Layout,
    settings: &AutoPlacement,
) -> Result<Scores, String> {
    let (iops, bytes) = match &settings.source {
        Source::Uniform => {
            let all = layout.volumes.iter().map(|it| (it.uuid, 1.0));
            (all.collect(), Scores::new())
        }
        Source::Agents => from_agents(context, layout).await?,
        Source::Prometheus(url) => {
            let server = prometheus::Server::at(url).await?;
            let window = settings.interval.max(SHORTEST_WINDOW);
            (
                server.rates("davit_volume_requests_total", window).await?,
                server.rates("davit_volume_io_bytes_total", window).await?,
            )
        }
    };
    let score = |(uuid, iops): (Uuid, f64)| {
        let megabytes = bytes.get(&uuid).copied().unwrap_or_default() / 1e6;
        let score = settings.iops_weight * iops + settings.throughput_weight * megabytes;
        (uuid, score)
    };
    Ok(iops.into_iter().map(score).collect())
}

/// Requests and bytes per second.
async fn from_agents(context: &Context, layout: &Layout) -> Result<(Scores, Scores), String> {
    let hosts = BTreeSet::from_iter(layout.capacities.keys().map(|it| layout.host(*it)));
    let readings = Vec::from_iter(hosts.into_iter().map(|host| of_host(context, host)));
    let (mut iops, mut bytes) = (Scores::new(), Scores::new());
    for reading in join_all(readings).await {
        let (done, seconds) = reading?;
        for (uuid, tally) in done {
            *iops.entry(uuid).or_default() += tally.count as f64 / seconds;
            *bytes.entry(uuid).or_default() += tally.bytes as f64 / seconds;
        }
    }
    Ok((iops, bytes))
}

async fn of_host(context: &Context, host: &str) -> Result<(Vec<(Uuid, IoStats)>, f64), String> {
    let (before, start) = (counters(context, host).await?, Instant::now());
    sleep(SPAN).await;
    let after = counters(context, host).await?.into_iter();
    let done = after.filter_map(|(uuid, now)| Some((uuid, now.since(before.get(&uuid)?))));
    Ok((done.collect(), start.elapsed().as_secs_f64()))
}

async fn counters(context: &Context, host: &str) -> Result<BTreeMap<Uuid, IoStats>, String> {
    let agent = context.agents.connected(host);
    let agent = agent.ok_or_else(|| format!("the agent on {host} does not answer"))?;
    let traffic = agent.send(routes::traffic()).await;
    let volumes = traffic.map_err(|error| format!("{host}: {error}"))?.volumes;
    let totals = (volumes.iter()).map(|it| (it.uuid, it.reads.plus(&it.writes)));
    Ok(totals.collect())
}
