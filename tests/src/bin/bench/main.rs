//! Davit beside stock SPDK. `docs/reference/performance.md` gives the method.

#![allow(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    clippy::panic,
    clippy::unwrap_used
)]

mod agent;
mod backup;
mod cluster;
mod control;
mod failover;
mod footprint;
mod io;
mod load;
mod mirror;
mod neighbour;
mod race;
mod recovery;
mod report;
mod side;
mod simulation;
mod store;

use std::process::ExitCode;

use report::Report;

type Group = (&'static str, fn(&mut Report));

const GROUPS: &[Group] = &[
    ("random", io::random),
    ("spread", io::spread),
    ("sequential", io::sequential),
    ("latency", io::latency),
    ("encrypted", io::encrypted),
    ("limited", io::limited),
    ("fresh", store::fresh),
    ("aged", store::aged),
    ("map-cache", store::map_cache),
    ("neighbour", neighbour::neighbour),
    ("mirrored", mirror::mirrored),
    ("idle", footprint::idle),
    ("memory", footprint::memory),
    ("store-memory", store::memory),
    ("recovery", recovery::recovery),
    ("create", control::create),
    ("scale", control::scale),
    ("plan", control::plan),
    ("agent", agent::agent),
    ("backup", backup::backup),
    ("cluster", cluster::cluster),
    ("failover", failover::failover),
];

fn main() -> ExitCode {
    let wanted: Vec<String> = std::env::args().skip(1).collect();
    let parts = [
        (cluster::INSIDE, cluster::measure as fn()),
        (failover::INSIDE, failover::measure),
    ];
    if let Some((_, measure)) = parts.iter().find(|part| wanted == [part.0]) {
        measure();
        return ExitCode::SUCCESS;
    }
    let names: Vec<_> = GROUPS.iter().map(|group| group.0).collect();
    if let Some(unknown) = wanted.iter().find(|name| !names.contains(&name.as_str())) {
        eprintln!(
            "there is no group {unknown:?}; choose from {}",
            names.join(", ")
        );
        return ExitCode::from(2);
    }
    let mut report = Report::start();
    for (name, measure) in GROUPS {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            measure(&mut report);
        }
    }
    report.finish()
}
