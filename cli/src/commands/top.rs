//! `davit top`: rates, from the difference between two readings of the agent's counters.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use davit_api::traffic::{Traffic, VolumeTraffic};
use davit_api::{IoStats, Name, Size};
use davit_client::routes;
use serde::Serialize;
use uuid::Uuid;

use crate::error::CliError;
use crate::render::{Column, or_dash, table};
use crate::session::Session;

const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

#[derive(clap::Args)]
pub struct TopArgs {
    /// Print one interval and exit
    #[arg(long)]
    once: bool,
    /// Seconds between readings, from 0.1 to 3600
    #[arg(long, default_value = "1", value_name = "SECONDS", value_parser = interval)]
    interval: Duration,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Frame {
    drives: Vec<Row>,
    /// The busiest first.
    volumes: Vec<Row>,
    silent_nodes: Vec<Name>,
}

#[derive(Serialize)]
struct Row {
    name: String,
    id: Uuid,
    node: Name,
    size: u64,
    used: u64,
    reads: Rates,
    writes: Rates,
    others: Rates,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Rates {
    iops: u64,
    bytes_per_second: u64,
    errors: u64,
    p50_microseconds: Option<u64>,
    p99_microseconds: Option<u64>,
}

impl TopArgs {
    pub fn run(self, session: &Session) -> Result<(), CliError> {
        let read = || {
            let asked = Instant::now();
            session.send(routes::traffic()).map(|it| (it, asked))
        };
        let (mut before, mut then) = read()?;
        loop {
            std::thread::sleep(self.interval.saturating_sub(then.elapsed()));
            let (after, now) = read()?;
            let frame = Frame::between(&before, &after, now - then);
            let mut out = io::stdout().lock();
            if session.json {
                writeln!(out, "{}", serde_json::to_string(&frame)?)?;
            } else if out.is_terminal() && !self.once {
                let height = rustix::termios::tcgetwinsize(&out).map_or(0, |size| size.ws_row);
                let room = usize::from(height).checked_sub(1).unwrap_or(usize::MAX);
                let text = frame.render();
                let lines: Vec<_> = text.lines().take(room).collect();
                writeln!(out, "{CLEAR_SCREEN}{}", lines.join("\n"))?;
            } else {
                writeln!(out, "{}\n", frame.render())?;
            }
            if self.once {
                return Ok(());
            }
            (before, then) = (after, now);
        }
    }
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().trim_end_matches('s').parse().ok();
    seconds
        .filter(|seconds| (0.1..=3600.0).contains(seconds))
        .map(Duration::from_secs_f64)
        .ok_or("give a number of seconds from 0.1 to 3600")
}

impl Frame {
    fn between(before: &Traffic, after: &Traffic, elapsed: Duration) -> Self {
        let earlier: HashMap<_, _> = before.volumes.iter().map(|it| (it.uuid, it)).collect();
        let delta = |volume: &VolumeTraffic| {
            // A new volume's counters cover an unknown time, so its rates are zero at first.
            let earlier = earlier.get(&volume.uuid).copied().unwrap_or(volume);
            [
                volume.reads.since(&earlier.reads),
                volume.writes.since(&earlier.writes),
                volume.others.since(&earlier.others),
            ]
        };
        let row = |name: &str, id, node: &Name, size, used, stats: [IoStats; 3]| {
            let [reads, writes, others] = stats.map(|stats| Rates::new(&stats, elapsed));
            Row {
                name: name.to_owned(),
                id,
                node: node.clone(),
                size,
                used,
                reads,
                writes,
                others,
            }
        };
        let drives = after.drives.iter().map(|it| {
            let on_drive = after.volumes.iter().filter(|volume| volume.drive == it.id);
            let sum = on_drive
                .map(delta)
                .fold(<[IoStats; 3]>::default(), |sum, more| {
                    std::array::from_fn(|kind| sum[kind].plus(&more[kind]))
                });
            row(&it.name, it.id, &it.node, it.capacity, it.used, sum)
        });
        let mut volumes: Vec<_> = (after.volumes.iter())
            .map(|it| row(&it.name, it.uuid, &it.node, it.size, it.used, delta(it)))
            .collect();
        volumes.sort_by_key(|row| (Reverse(row.reads.iops + row.writes.iops), row.name.clone()));
        Self {
            drives: drives.collect(),
            volumes,
            silent_nodes: after.silent_nodes.clone(),
        }
    }

    fn render(&self) -> String {
        let silent =
            (self.silent_nodes.iter()).map(|node| format!("Node {node} gave no figures.\n"));
        format!(
            "{}{}\n\n{}",
            silent.collect::<String>(),
            section("DRIVE", &self.drives),
            section("VOLUME", &self.volumes)
        )
    }
}

fn section(title: &str, rows: &[Row]) -> String {
    fn time(microseconds: Option<u64>) -> String {
        or_dash(microseconds.map(|it| format!("{:.0?}", Duration::from_micros(it))))
    }
    let columns: &[Column<Row>] = &[
        (title, |it| it.name.escape_debug().to_string()),
        ("NODE", |it| it.node.to_string()),
        ("R/S", |it| it.reads.iops.to_string()),
        ("W/S", |it| it.writes.iops.to_string()),
        ("READ/S", |it| Size(it.reads.bytes_per_second).to_string()),
        ("WRITE/S", |it| Size(it.writes.bytes_per_second).to_string()),
        ("R-P50", |it| time(it.reads.p50_microseconds)),
        ("R-P99", |it| time(it.reads.p99_microseconds)),
        ("W-P50", |it| time(it.writes.p50_microseconds)),
        ("W-P99", |it| time(it.writes.p99_microseconds)),
        ("ERRORS", |it| {
            (it.reads.errors + it.writes.errors + it.others.errors).to_string()
        }),
        ("FULL", |it| {
            let percent = (u128::from(it.used) * 100).checked_div(it.size.into());
            or_dash(percent.map(|percent| format!("{percent}%")))
        }),
    ];
    table(rows, columns)
}

impl Rates {
    fn new(stats: &IoStats, elapsed: Duration) -> Self {
        // Rounded up, so that a little traffic never reads as none.
        let per_second = |amount: u64| {
            let rate = (u128::from(amount) * 1_000_000).div_ceil(elapsed.as_micros().max(1));
            u64::try_from(rate).unwrap_or(u64::MAX)
        };
        Self {
            iops: per_second(stats.count),
            bytes_per_second: per_second(stats.bytes),
            errors: stats.errors,
            p50_microseconds: stats.percentile(50),
            p99_microseconds: stats.percentile(99),
        }
    }
}
