//! Makes the Volumes, Snapshots and PersistentVolumes for all data that the agents hold and
//! Kubernetes lacks. It changes no object that exists, so it is safe to repeat.

mod objects;

use std::collections::BTreeSet;
use std::sync::Arc;

use davit_api::witness::Note;
use davit_client::routes;
use davit_resources::StorageCluster;
use kube::ResourceExt;
use serde::Serialize;

use crate::agents::{Agent, Summary};
use crate::names;
use crate::runtime::{Cache, Error, Kind, Result};
use crate::state::{Context, binding, notes, storage_class};
use objects::{Inventory, Pool};

pub async fn run(context: &Context) -> Result {
    let mut recovery = Recovery {
        context,
        made: 0,
        omissions: 0,
    };
    let clusters = context.clusters.all();
    if clusters.is_empty() {
        recovery
            .omit("there is no StorageCluster; apply the cluster, its sets and its pools first");
    }
    for cluster in clusters {
        recovery.recover(&cluster).await;
    }
    println!("made {} objects", recovery.made);
    match recovery.omissions {
        0 => Ok(()),
        count => Err(Error::PartlyRecovered(count)),
    }
}

struct Recovery<'a> {
    context: &'a Context,
    made: usize,
    omissions: usize,
}

impl Recovery<'_> {
    async fn recover(&mut self, cluster: &StorageCluster) {
        let (context, name) = (self.context, cluster.name_any());
        let uuid = cluster.uuid().and_then(|it| it.parse().ok());
        let Some(uuid) = uuid.filter(|_| cluster.is_activated()) else {
            return self.omit(format!("StorageCluster {name} is not active yet"));
        };
        let pools = context.pools_of(cluster).into_iter().filter_map(|it| {
            Some(Pool {
                name: it.name_any(),
                uuid: names::agent_pool(&it)?.to_string(),
                class: storage_class::of(context, &it)?,
            })
        });
        let mut inventory = Inventory {
            cluster: uuid,
            namespace: cluster.namespace().unwrap_or_default(),
            pools: pools.collect(),
            ..Inventory::default()
        };
        for agent in self.agents_of(cluster).await {
            if let Err(error) = read(&agent, &mut inventory).await {
                self.omit(format!("{} cannot be asked: {error}", agent.worker));
            }
        }
        let may_exist = |uuid, note: &Note| {
            inventory.volumes.contains_key(&uuid)
                || inventory.snapshots.contains_key(&uuid)
                || !notes::places(context, uuid, &Summary::of(note)).is_empty()
        };
        let notes = inventory.notes.clone().into_iter();
        inventory.notes = notes.filter(|(uuid, it)| may_exist(*uuid, it)).collect();
        self.make_volumes(&inventory).await;
        self.make_snapshots(&inventory).await;
    }

    async fn agents_of(&mut self, cluster: &StorageCluster) -> Vec<Arc<Agent>> {
        let mut agents = Vec::new();
        for worker in &self.context.workers_of(cluster) {
            match self.context.agent(worker) {
                Some(agent) => agents.push(agent),
                None => self.omit(format!("there is no Node {worker}")),
            }
        }
        for agent in &agents {
            while agent.report().is_pending() {
                agent.until(|report| !report.is_pending()).await;
            }
        }
        agents
    }

    async fn make_volumes(&mut self, inventory: &Inventory) {
        let context = self.context;
        let all = context.persistent_volumes.all();
        let bound: BTreeSet<_> = (all.iter().filter_map(|it| binding::uuid_in(it))).collect();
        let mut recovered: Vec<_> = inventory.volumes().collect();
        let pvs = recovered
            .iter_mut()
            .filter_map(|it| it.1.as_mut().ok()?.1.as_mut());
        objects::reserve_each_claim_once(pvs.collect());
        for (uuid, objects) in recovered {
            let (volume, pv) = match objects {
                Ok(objects) => objects,
                Err(why) => {
                    self.omit(format!("volume {uuid}: {why}"));
                    continue;
                }
            };
            let name = names::on_agent(&volume);
            let present = context.volumes_named(&name).pop();
            let taken_by = present.as_ref().and_then(|it| it.uuid());
            if taken_by.is_some_and(|it| it != uuid) {
                self.omit(format!("volume {uuid}: another Volume has its name {name}"));
                continue;
            }
            if let Some(pv) = pv.filter(|_| !bound.contains(&uuid)) {
                self.make(&context.persistent_volumes, &pv).await;
            }
            if present.is_none() {
                self.make(&context.volumes, &volume).await;
            }
        }
    }

    async fn make_snapshots(&mut self, inventory: &Inventory) {
        let context = self.context;
        let all = context.snapshots.in_namespace(&inventory.namespace);
        let known: BTreeSet<_> = all.iter().filter_map(|it| it.uuid()).collect();
        for (uuid, snapshot) in inventory.snapshots().filter(|it| !known.contains(&it.0)) {
            let name = snapshot.name_any();
            match context.snapshots.beside(&snapshot, &name) {
                None => self.make(&context.snapshots, &snapshot).await,
                Some(other) if other.uuid().is_some() => {
                    self.omit(format!(
                        "snapshot {uuid}: another Snapshot has its name {name}"
                    ));
                }
                Some(_is_finding_it) => {}
            }
        }
    }

    async fn make<K: Kind + Serialize>(&mut self, cache: &Cache<K>, object: &K) {
        let what = format!("{} {}", K::kind(&()), object.name_any());
        match cache.create(object).await {
            Ok(()) => {
                self.made += 1;
                println!("made {what}");
            }
            Err(error) => self.omit(format!("{what}: {error}")),
        }
    }

    fn omit(&mut self, why: impl AsRef<str>) {
        self.omissions += 1;
        println!("left out: {}", why.as_ref());
    }
}

async fn read(agent: &Agent, inventory: &mut Inventory) -> Result {
    for (uuid, note) in agent.send(routes::list_notes()).await? {
        if inventory.notes.get(&uuid).is_none_or(|it| {
            it.manifests.len() < note.manifests.len()
                || it.epoch() < note.epoch() && it.manifests.len() == note.manifests.len()
        }) {
            inventory.notes.insert(uuid, note);
        }
    }
    let report = agent.report();
    inventory.volumes.extend(report.volumes.clone());
    inventory.snapshots.extend(report.snapshots.clone());
    Ok(())
}
