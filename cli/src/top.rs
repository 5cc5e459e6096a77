//! `davit top`: rates, from the difference between two readings of the agent's counters.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use davit_api::traffic::{Traffic, VolumeTraffic};
use davit_api::{IoStats, Name, Size};
use davit_client::{Client, Method};
use serde::Serialize;
use uuid::Uuid;

use super::render::table;
use super::{CliError, block_on};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

#[derive(clap::Args)]
pub struct TopArgs {
    /// Print one interval and end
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

pub fn run(client: &Client, args: &TopArgs, json: bool) -> Result<(), CliError> {
    let read = || -> Result<(Traffic, Instant), CliError> {
        let asked = Instant::now();
        Ok((
            block_on(client.call(Method::GET, "/v1/traffic", None))?,
            asked,
        ))
    };
    let (mut before, mut then) = read()?;
    loop {
        std::thread::sleep(args.interval.saturating_sub(then.elapsed()));
        let (after, now) = read()?;
        let frame = Frame::between(&before, &after, now - then);
        let mut out = io::stdout().lock();
        if json {
            writeln!(out, "{}", serde_json::to_string(&frame)?)?;
        } else if out.is_terminal() && !args.once {
            let height = rustix::termios::tcgetwinsize(&out).map_or(0, |size| size.ws_row);
            let room = usize::from(height).checked_sub(1).unwrap_or(usize::MAX);
            let text = frame.render();
            let lines: Vec<_> = text.lines().take(room).collect();
            writeln!(out, "{CLEAR_SCREEN}{}", lines.join("\n"))?;
        } else {
            writeln!(out, "{}\n", frame.render())?;
        }
        if args.once {
            return Ok(());
        }
        (before, then) = (after, now);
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
        let added = |volume: &VolumeTraffic| {
            // Nothing tells over what time a volume that was not seen before got its counts.
            let earlier = earlier.get(&volume.uuid).copied().unwrap_or(volume);
            [
                volume.reads.since(&earlier.reads),
                volume.writes.since(&earlier.writes),
                volume.others.since(&earlier.others),
            ]
        };
        let row = |name: &str, id, node: &Name, size, used, tallies: [IoStats; 3]| {
            let [reads, writes, others] = tallies.map(|tally| Rates::new(&tally, elapsed));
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
            let held = after.volumes.iter().filter(|volume| volume.drive == it.id);
            let sum = held
                .map(added)
                .fold(<[IoStats; 3]>::default(), |sum, more| {
                    std::array::from_fn(|kind| sum[kind].plus(&more[kind]))
                });
            row(&it.name, it.id, &it.node, it.capacity, it.used, sum)
        });
        let mut volumes: Vec<_> = (after.volumes.iter())
            .map(|it| row(&it.name, it.uuid, &it.node, it.size, it.used, added(it)))
            .collect();
        volumes.sort_by_key(|row| (Reverse(row.reads.iops + row.writes.iops), row.name.clone()));
        Self {
            drives: drives.collect(),
            volumes,
            silent_nodes: after.silent_nodes.clone(),
        }
    }

    fn render(&self) -> String {
        let section = |title, rows: &[Row]| {
            let header = [
                title, "NODE", "R/S", "W/S", "READ/S", "WRITE/S", "R-P50", "R-P99", "W-P50",
                "W-P99", "ERRORS", "FULL",
            ];
            table(header, rows.iter().map(Row::cells))
        };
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

impl Row {
    fn cells(&self) -> [String; 12] {
        let (reads, writes) = (&self.reads, &self.writes);
        let time = |microseconds| match microseconds {
            None => "-".to_owned(),
            Some(bound) => format!("{:.0?}", Duration::from_micros(bound)),
        };
        let percent = (u128::from(self.used) * 100).checked_div(self.size.into());
        [
            self.name.escape_debug().to_string(),
            self.node.to_string(),
            reads.iops.to_string(),
            writes.iops.to_string(),
            Size(reads.bytes_per_second).to_string(),
            Size(writes.bytes_per_second).to_string(),
            time(reads.p50_microseconds),
            time(reads.p99_microseconds),
            time(writes.p50_microseconds),
            time(writes.p99_microseconds),
            (reads.errors + writes.errors + self.others.errors).to_string(),
            percent.map_or_else(|| "-".to_owned(), |percent| format!("{percent}%")),
        ]
    }
}

impl Rates {
    fn new(tally: &IoStats, elapsed: Duration) -> Self {
        // Rounded up, so that a little traffic never reads as none.
        let per_second = |amount: u64| {
            let rate = (u128::from(amount) * 1_000_000).div_ceil(elapsed.as_micros().max(1));
            u64::try_from(rate).unwrap_or(u64::MAX)
        };
        Self {
            iops: per_second(tally.count),
            bytes_per_second: per_second(tally.bytes),
            errors: tally.errors,
            p50_microseconds: tally.percentile(50),
            p99_microseconds: tally.percentile(99),
        }
    }
}
