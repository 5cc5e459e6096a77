//! The metrics of nodes, drives and volumes.

use std::fmt;

use davit_api::{Drive, Name, Pool, Snapshot, Thresholds};
use uuid::Uuid;

use super::page::{Labels, Page, Rows};
use crate::node::Sample;

const DAMAGED: &str = "Bytes that were found unreadable";

pub fn nodes(page: &mut Page, samples: &[Sample]) -> fmt::Result {
    let labels = |it: &Sample| vec![("node", it.node.name.to_string())];
    let mut rows = Rows::new(page, samples.iter().map(|it| (labels(it), it)));
    rows.status("node_status", |it| it.node.status)?;
    let help = "Whether the sidecar answered this scrape";
    rows.gauge("node_answering", help, |it| u64::from(it.answered))?;
    let help = "Deaths of the sidecar";
    rows.counter("node_crashes", help, |it| it.node.crashes.into())?;
    let help = "Cores with a reactor";
    rows.gauge("node_cpus", help, |it| it.node.cpus.len() as u64)?;
    let help = "Memory given to SPDK";
    rows.gauge("node_memory_bytes", help, |it| it.node.memory)?;
    rows.gauge("node_volumes", "Volumes held", |it| it.volumes.len() as u64)?;
    rows.gauge("node_max_clients", "NVMe controllers allowed", |it| {
        it.node.max_clients.map(u64::from)
    })?;
    let help = "Connections refused for that limit since the sidecar started";
    rows.counter("node_refused_clients", help, |it| it.node.refused_clients)?;
    rows.gauge("node_max_volumes", "Volumes allowed", |it| {
        u64::from(it.node.spec.max_subsystem_count)
    })
}

pub fn drives(page: &mut Page, samples: &[Sample]) -> fmt::Result {
    let rows = each_drive(samples).map(|(sample, drive)| (drive_labels(sample, drive), drive));
    let mut rows = Rows::new(page, rows);
    rows.status("drive_status", |it| it.status)?;
    rows.gauge("drive_capacity_bytes", "Room for volumes", |it| it.capacity)?;
    rows.gauge("drive_free_bytes", "Room left", |it| it.free)?;
    let help = "The sum of its volumes' sizes";
    rows.gauge("drive_provisioned_bytes", help, |it| it.provisioned)
}

pub fn health(page: &mut Page, samples: &[Sample]) -> fmt::Result {
    let rows = each_drive(samples)
        .filter_map(|(one, drive)| Some((drive_labels(one, drive), one.health.get(&drive.id)?)));
    let mut rows = Rows::new(page, rows);
    let help = "SMART warnings raised";
    rows.gauge("drive_warnings", help, |it| it.warnings.len() as u64)?;
    rows.gauge("drive_wear_percent", "Endurance used", |it| {
        u64::from(it.percentage_used)
    })?;
    let help = "Temperature, if above freezing";
    rows.gauge("drive_temperature_celsius", help, |it| {
        u64::try_from(it.temperature_celsius?).ok()
    })?;
    rows.counter("drive_media_errors", "Data lost", |it| it.media_errors)
}

pub fn volumes(page: &mut Page, samples: &[Sample]) -> fmt::Result {
    let rows = (samples.iter().flat_map(|sample| &sample.volumes))
        .map(|it| (volume_labels(&it.name, it.uuid, &it.node, it.drive), it));
    let damage: Vec<_> = rows
        .clone()
        .map(|(labels, it)| (labels, &it.damage))
        .collect();
    let mut rows = Rows::new(page, rows);
    rows.status("volume_status", |it| it.status)?;
    rows.gauge("volume_size_bytes", "What clients see", |it| it.size)?;
    rows.gauge("volume_used_bytes", "Room taken", |it| it.used)?;
    rows.gauge("volume_damaged_bytes", DAMAGED, |it| it.damage.bytes)?;

    let runs = damage.iter().flat_map(|(labels, damage)| {
        let with_offset = |offset: &u64| [&labels[..], &[("offset", offset.to_string())]].concat();
        damage.offsets.iter().map(move |it| (with_offset(it), ()))
    });
    let help = "One for each of the first runs of damaged blocks";
    Rows::new(page, runs).gauge("volume_damage", help, |()| 1)
}

pub fn snapshots(page: &mut Page, snapshots: &[Snapshot]) -> fmt::Result {
    let labels = |it: &Snapshot| {
        let mut labels = volume_labels(&it.volume, it.uuid, &it.node, it.drive);
        labels.push(("snapshot", it.name.clone()));
        labels
    };
    let mut rows = Rows::new(page, snapshots.iter().map(|it| (labels(it), it)));
    rows.status("snapshot_status", |it| it.status)?;
    rows.gauge("snapshot_used_bytes", "Room taken", |it| it.used)?;
    let help = "Room that deleting it would free";
    rows.gauge("snapshot_reclaimable_bytes", help, |it| it.reclaimable)?;
    rows.gauge("snapshot_damaged_bytes", DAMAGED, |it| it.damage.bytes)
}

pub fn pools(page: &mut Page, pools: &[Pool], thresholds: Thresholds) -> fmt::Result {
    let labels = |it: &Pool| vec![("pool", it.name.to_string())];
    let mut rows = Rows::new(page, pools.iter().map(|it| (labels(it), it)));
    let help = "The sum of its volumes' sizes";
    rows.gauge("pool_provisioned_bytes", help, |it| it.provisioned)?;
    rows.gauge("pool_free_bytes", "Room left", |it| it.free)?;
    let levels = [
        ("used", thresholds.capacity_level),
        ("provisioned", thresholds.provisioned_capacity_level),
    ];
    let rows = levels.map(|(space, level)| (vec![("space", space.to_owned())], level));
    Rows::new(page, rows).status("host_space_status", |level| level)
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
    let mut rows = Rows::new(page, rows);
    rows.counter("volume_requests", "Requests completed", |it| it.count)?;
    rows.counter("volume_errors", "Requests failed", |it| it.errors)?;
    rows.counter("volume_io_bytes", "Bytes of requests", |it| it.bytes)?;
    rows.latencies("volume_latency_seconds", "Time in the sidecar")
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
