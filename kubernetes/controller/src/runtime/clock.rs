//! The time by which policies start and prune backups. The API server dates the backups, so a
//! controller whose clock runs ahead of that one's would take them all for old.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use hyper::Request;
use hyper::header::DATE;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::fmt::rfc2822::DateTimeParser;
use kube::Client;
use kube::client::Body;

use super::conditions;
use super::error::Error;
use super::sync::lock;

const READING_TTL: Duration = Duration::from_secs(60);
/// In seconds. A reading is cut to whole ones, and takes time to arrive.
const READING_ERROR: u64 = 5;

/// The API server's time, and when it was read.
#[derive(Default)]
pub struct ApiClock(Mutex<Option<(u64, Instant)>>);

impl ApiClock {
    /// In seconds since 1970.
    pub async fn now(&self, client: &Client) -> Result<u64, Error> {
        let mut reading = lock(&self.0).filter(|(_, at)| at.elapsed() < READING_TTL);
        if reading.is_none() {
            reading = read(client).await?.map(|it| (it, Instant::now()));
            *lock(&self.0) = reading;
        }
        let servers = reading.map(|(time, at)| time + at.elapsed().as_secs());
        Ok(earlier(seconds(&conditions::now()), servers))
    }
}

/// Since 1970.
pub fn seconds(time: &Time) -> u64 {
    davit_policy::Time(time.0).seconds()
}

pub fn time(seconds: u64) -> Option<Time> {
    davit_policy::Time::from_seconds(seconds).map(|it| Time(it.0))
}

async fn read(client: &Client) -> Result<Option<u64>, kube::Error> {
    let request = Request::get("/version").body(Body::empty());
    let request = request.map_err(kube::Error::HttpError)?;
    let answer = client.send(request).await?;
    let date = answer.headers().get(DATE);
    Ok(date.and_then(|it| parse(it.as_bytes())))
}

fn parse(date: &[u8]) -> Option<u64> {
    let time = DateTimeParser::new().parse_timestamp(date).ok()?;
    time.as_second().try_into().ok()
}

fn earlier(own: u64, servers: Option<u64>) -> u64 {
    servers.filter(|it| it + READING_ERROR < own).unwrap_or(own)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_api_servers_time_counts_if_ours_is_ahead() {
        let servers = parse(b"Fri, 02 Jan 1970 00:00:00 GMT");
        for (own, time) in [(7, 7), (86_405, 86_405), (86_406, 86_400)] {
            assert_eq!(earlier(own, servers), time);
        }
        assert_eq!(earlier(9, parse(b"soon")), 9);
    }
}
