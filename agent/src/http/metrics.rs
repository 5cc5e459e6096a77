//! Prometheus metrics. Apart from the API's own, all are read at the moment of a scrape.

mod page;
mod storage;

use std::fmt;
use std::path::Path;

use axum::http::StatusCode;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::overview::Overview;
use crate::Agent;
use crate::node::Sample;
use page::{Labels, Page, Rows};

#[derive(Default)]
pub struct ApiMetrics {
    pub connections: Gauge,
    pub refused_connections: Counter,
    pub tls_reload_failed: Gauge,
    answers: Family<[(&'static str, u16); 1], Counter>,
}

impl ApiMetrics {
    pub fn count_answer(&self, status: StatusCode) {
        let labels = [("status", status.as_u16())];
        self.answers.get_or_create(&labels).inc();
    }

    fn register(&self, registry: &mut Registry) {
        registry.register("answers", "Requests answered", self.answers.clone());
        registry.register(
            "connections",
            "Open TCP connections",
            self.connections.clone(),
        );
        registry.register(
            "refused_connections",
            "TCP connections closed for being past the limit",
            self.refused_connections.clone(),
        );
        registry.register(
            "tls_reload_failed",
            "Whether the TLS files are unusable, so that older ones are served",
            self.tls_reload_failed.clone(),
        );
    }
}

pub async fn scrape(agent: &Agent, metrics: &ApiMetrics) -> Result<String, fmt::Error> {
    let nodes = agent.registry.sample().await;
    tokio::task::block_in_place(|| {
        let state_folder = rustix::fs::statvfs(&*agent.state_dir).ok();
        let mut registry = Registry::with_prefix("davit");
        metrics.register(registry.sub_registry_with_prefix("api"));
        registry.register_collector(Box::new(Scrape {
            nodes,
            overview: Overview::of(agent),
            unexported_keys: agent.keys.status().unexported as u64,
            hugepages: davit_hugepages::pools(Path::new("/")).unwrap_or_default(),
            state_free: state_folder.map(|fs| fs.f_bavail.saturating_mul(fs.f_frsize)),
        }));
        let mut page = String::new();
        text::encode(&mut page, &registry).map(|()| page)
    })
}

#[derive(Debug)]
struct Scrape {
    nodes: Vec<Sample>,
    overview: Overview,
    unexported_keys: u64,
    hugepages: Vec<davit_hugepages::Pool>,
    state_free: Option<u64>,
}

impl Collector for Scrape {
    fn encode(&self, mut page: Page) -> fmt::Result {
        self.host(&mut page)?;
        storage::nodes(&mut page, &self.nodes)?;
        storage::drives(&mut page, &self.nodes)?;
        storage::health(&mut page, &self.nodes)?;
        storage::volumes(&mut page, &self.nodes)?;
        storage::snapshots(&mut page, &self.overview.snapshots)?;
        storage::pools(&mut page, &self.overview.pools, self.overview.thresholds)?;
        storage::traffic(&mut page, &self.nodes)
    }
}

impl Scrape {
    fn host(&self, page: &mut Page) -> fmt::Result {
        let version = vec![("version", env!("CARGO_PKG_VERSION").to_owned())];
        Rows::new(page, [(version, ())]).gauge("agent_version", "Always 1", |()| 1)?;
        let mut host = Rows::new(page, [(Labels::new(), self)]);
        host.gauge("host_nodes", "Storage nodes", |it| it.nodes.len() as u64)?;
        let help = "Room left for the state folder";
        host.gauge("host_state_free_bytes", help, |it| it.state_free)?;
        let help = "Wrapping keys that volumes need, and that exist only in the key folder";
        host.gauge("host_unexported_keys", help, |it| it.unexported_keys)?;
        let help = "Whether Vault did not wrap and unwrap a key when it was last tried";
        let is_failing = self.overview.vault_error.is_some();
        host.gauge("host_vault_failing", help, |_| u64::from(is_failing))?;

        let labelled = self.hugepages.iter().map(|pool| {
            let labels = vec![
                ("numa_node", pool.id.numa_node.to_string()),
                ("page_size", pool.id.page_size.bytes().to_string()),
            ];
            (labels, pool)
        });
        let mut pools = Rows::new(page, labelled);
        pools.gauge("host_hugepages", "Pages in the pool", |it| it.total)?;
        let help = "Pages that are free and not promised";
        pools.gauge("host_hugepages_usable", help, |it| it.usable())
    }
}
