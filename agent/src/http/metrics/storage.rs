//! The metrics of nodes, drives and volumes.

use std::fmt;

use davit_api::{Drive, Name, Pool, Snapshot, Thresholds, wire_name};
use uuid::Uuid;

use super::page::{Labels, Page};
use crate::node::Sample;

pub fn nodes(page: &mut Page, samples: &[Sample]) -> fmt::Result {
    let label = |sample: &Sample| vec![("node", sample.node.name.to_string())];
    let rows: Vec<_> = samples.iter().map(|one| (label(one), one)).collect();
    statuses(page, "node_status", &rows, |one| wire_name(one.node.status))?;
    let help = "Whether the sidecar answered this scrape";
    page.gauge("node_answering", help, &rows, |one| {
        Some(one.answered.into())
    })?;
    page.counter("node_crashes", "Deaths of the sidecar", &rows, |one| {
        one.node.crashes.into()
    })?;
    page.gauge("node_cpus", "Cores with a reactor", &rows, |it| {
        it.node.cpus.len() as u64
    })?;
    page.gauge("node_memory_bytes", "Memory given to SPDK", &rows, |it| {
        it.node.memory
    })?;
    page.gauge("node_volumes", "Volumes held", &rows, |it| {
        it.volumes.len() as u64
    })?;
    page.gauge(
        "node_max_clients",
        "NVMe controllers allowed",
        &rows,
        |it| it.node.max_clients.map(u64::from),
    )?;
    let help = "Connections refused for that limit since the sidecar started";
    page.counter("node_refused_clients", help, &rows, |it| {
        it.node.refused_clients
    })?;
    page.gauge("node_max_volumes", "Volumes allowed", &rows, |one| {
        Some(one.node.spec.max_subsystem_count.into())
    })
}

pub fn drives(page: &mut Page, samples: &[Sample]) -> fmt::Result {
    let rows: Vec<_> = each_drive(samples)
        .map(|(sample, drive)| (drive_labels(sample, drive), drive))
        .collect();
    statuses(page, "drive_status", &rows, |drive| wire_name(drive.status))?;
    page.gauge("drive_capacity_bytes", "Room for volumes", &rows, |it| {
        it.capacity
    })?;
    page.gauge("drive_free_bytes", "Room left", &rows, |it| it.free)?;
    let help = "The sum of its volumes' sizes";
    page.gauge("drive_provisioned_bytes", help, &rows, |it| it.provisioned)
}

pub fn health(page: &mut Page, samples: &[Sample]) -> fmt::Result {
    let rows: Vec<_> = each_drive(samples)
        .filter_map(|(one, drive)| Some((drive_labels(one, drive), one.health.get(&drive.id)?)))
        .collect();
    page.gauge("drive_warnings", "SMART warnings raised", &rows, |it| {
        it.warnings.len() as u64
    })?;
    page.gauge("drive_wear_percent", "Endurance used", &rows, |health| {
        Some(health.percentage_used.into())
    })?;
    let help = "Temperature, if above freezing";
    page.gauge("drive_temperature_celsius", help, &rows, |health| {
        health.temperature_celsius?.try_into().ok()
    })?;
    page.counter("drive_media_errors", "Data lost", &rows, |it| {
        it.media_errors
    })
}

pub fn volumes(page: &mut Page, samples: &[Sample]) -> fmt::Result {
    let rows: Vec<_> = (samples.iter().flat_map(|sample| &sample.volumes))
        .map(|it| (volume_labels(&it.name, it.uuid, &it.node, it.drive), it))
        .collect();
    statuses(page, "volume_status", &rows, |volume| {
        wire_name(volume.status)
    })?;
    page.gauge("volume_size_bytes", "What clients see", &rows, |it| it.size)?;
    page.gauge("volume_used_bytes", "Room taken", &rows, |it| it.used)
}

pub fn snapshots(page: &mut Page, snapshots: &[Snapshot]) -> fmt::Result {
    let labels = |it: &Snapshot| {
        let mut labels = volume_labels(&it.volume, it.uuid, &it.node, it.drive);
        labels.push(("snapshot", it.name.clone()));
        labels
    };
    let rows: Vec<_> = snapshots.iter().map(|it| (labels(it), it)).collect();
    statuses(page, "snapshot_status", &rows, |it| wire_name(it.status))?;
    page.gauge("snapshot_used_bytes", "Room taken", &rows, |it| it.used)
}

pub fn pools(page: &mut Page, pools: &[Pool], thresholds: Thresholds) -> fmt::Result {
    let rows: Vec<_> = pools
        .iter()
        .map(|pool| (vec![("pool", pool.name.to_string())], pool))
        .collect();
    let help = "The sum of its volumes' sizes";
    page.gauge("pool_provisioned_bytes", help, &rows, |it| it.provisioned)?;
    page.gauge("pool_free_bytes", "Room left", &rows, |it| it.free)?;
    let levels = [
        ("used", thresholds.capacity_level),
        ("provisioned", thresholds.provisioned_capacity_level),
    ];
    let rows = levels.map(|(space, level)| (vec![("space", space.to_owned())], level));
    statuses(page, "host_space_status", &rows, |level| wire_name(level))
}

pub fn traffic(page: &mut Page, samples: &[Sample]) -> fmt::Result {
    let mut rows = Vec::new();
    for it in samples.iter().flat_map(|sample| &sample.traffic) {
        for (kind, stats) in [
            ("read", &it.reads),
            ("write", &it.writes),
            ("other", &it.others),
        ] {
            let mut labels = volume_labels(&it.name, it.uuid, &it.node, it.drive);
            labels.push(("operation", kind.to_owned()));
            rows.push((labels, stats));
        }
    }
    page.counter("volume_requests", "Requests completed", &rows, |it| {
        it.count
    })?;
    page.counter("volume_errors", "Requests failed", &rows, |it| it.errors)?;
    page.counter("volume_io_bytes", "Bytes of requests", &rows, |it| it.bytes)?;
    page.latencies("volume_latency_seconds", "Time in the sidecar", &rows)
}

fn statuses<T>(
    page: &mut Page,
    name: &str,
    rows: &[(Labels, T)],
    status: impl Fn(&T) -> String,
) -> fmt::Result {
    let rows: Vec<_> = (rows.iter())
        .map(|(labels, row)| ([&labels[..], &[("status", status(row))]].concat(), ()))
        .collect();
    page.gauge(name, "1 for the present status", &rows, |()| 1)
}

fn each_drive(samples: &[Sample]) -> impl Iterator<Item = (&Sample, &Drive)> {
    (samples.iter()).flat_map(|it| it.node.drives.iter().map(move |drive| (it, drive)))
}

fn drive_labels(sample: &Sample, drive: &Drive) -> Labels {
    vec![
        ("node", sample.node.name.to_string()),
        ("drive", drive.id.to_string()),
        ("device", drive.name()),
    ]
}

/// Adopted drives can bring two volumes of one name, so the UUID is there too.
fn volume_labels(name: &str, uuid: Uuid, node: &Name, drive: Uuid) -> Labels {
    vec![
        ("volume", name.to_owned()),
        ("uuid", uuid.to_string()),
        ("node", node.to_string()),
        ("drive", drive.to_string()),
    ]
}
