//! Asking Prometheus for the rates of the agents' counters.

use std::collections::BTreeMap;
use std::time::Duration;

use davit_policy::cluster::vault::is_local;
use http_body_util::{BodyExt, Limited};
use hyper::{Request, Uri};
use kube::client::Body;
use kube::{Client, Config};
use serde::Deserialize;
use tokio::net::lookup_host;
use tokio::time::timeout;
use uuid::Uuid;

const ANSWER_LIMIT: Duration = Duration::from_secs(10);
const LARGEST_ANSWER: usize = 16 << 20;

pub struct Server(Client);

#[derive(Deserialize)]
struct Answer {
    data: Data,
}

#[derive(Deserialize)]
struct Data {
    result: Vec<Series>,
}

#[derive(Deserialize)]
struct Series {
    metric: BTreeMap<String, String>,
    value: (f64, String),
}

impl Server {
    pub async fn at(url: &str) -> Result<Self, String> {
        let form = || "`prometheusURL` must be http://HOST:PORT or https://HOST:PORT".to_owned();
        let url: Uri = url.parse().map_err(|_| form())?;
        let is_http = matches!(url.scheme_str(), Some("http" | "https"));
        let host = url.host().filter(|_| is_http).ok_or_else(form)?;
        let lookup = lookup_host((host.trim_matches(['[', ']']), 0));
        let Ok(Ok(mut found)) = timeout(ANSWER_LIMIT, lookup).await else {
            return Err(format!("Prometheus' host {host} does not resolve"));
        };
        if found.any(|it| is_local(it.ip())) {
            return Err("Prometheus must not be at a loopback, link-local or zero address".into());
        }
        let mut config = Config::new(url.clone());
        // Otherwise the system's authorities are loaded, and there may be none.
        config.root_cert = (url.scheme_str() == Some("http")).then(Vec::new);
        config.default_retry = false;
        Client::try_from(config).map(Self).map_err(unusable)
    }

    /// Of reads and writes, per second and volume.
    pub async fn rates(
        &self,
        counter: &str,
        window: Duration,
    ) -> Result<BTreeMap<Uuid, f64>, String> {
        let seconds = window.as_secs();
        let query =
            format!(r#"sum by (uuid) (rate({counter}{{operation=~"read|write"}}[{seconds}s]))"#);
        let escaped: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let request = Request::get(format!("/api/v1/query?query={escaped}")).body(Body::empty());
        let request = request.map_err(unusable)?;
        let exchange = async {
            let answer = self.0.send(request).await.map_err(unusable)?;
            if !answer.status().is_success() {
                return Err(format!("Prometheus answered {}", answer.status()));
            }
            let body = Limited::new(answer.into_body(), LARGEST_ANSWER);
            read(&body.collect().await.map_err(unusable)?.to_bytes())
        };
        (timeout(ANSWER_LIMIT, exchange).await).map_err(|_| unusable("it does not answer"))?
    }
}

/// The message quotes nothing of the answer, since the URL may lead to any server.
fn read(body: &[u8]) -> Result<BTreeMap<Uuid, f64>, String> {
    let answer: Answer =
        serde_json::from_slice(body).map_err(|_| unusable("its answer is not understood"))?;
    let rates = answer.data.result.iter().filter_map(|series| {
        let rate = (series.value.1.parse().ok()).filter(|it: &f64| it.is_finite())?;
        Some((series.metric.get("uuid")?.parse().ok()?, rate))
    });
    Ok(rates.collect())
}

fn unusable(cause: impl std::fmt::Display) -> String {
    format!("cannot ask Prometheus: {cause}")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_numbers_of_volumes_count() {
        let series = |uuid: &str, rate| json!({"metric": {"uuid": uuid}, "value": [1.5, rate]});
        let [one, two] = [1, 2].map(|it| Uuid::from_u128(it).to_string());
        let result = [series(&one, "2.5"), series(&two, "NaN"), series("x", "1")];
        let found = read(json!({"data": {"result": result}}).to_string().as_bytes());
        assert_eq!(found, Ok([(Uuid::from_u128(1), 2.5)].into()));
        assert!(!read(b"\"secret\"").unwrap_err().contains("secret"));
    }
}
