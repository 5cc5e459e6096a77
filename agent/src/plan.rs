//! From a node spec to the steps that fulfil it. Only [`observe`] touches the host.
//!
//! `davit_host::plan` shares out the host: PCIe drives, cores, pages and journals. Around it,
//! `paths` admits files and block devices, `labels` settles which drive is which, and `launch`
//! gives the sidecar its address.

mod labels;
mod launch;
mod lent;
mod observe;
mod paths;

use std::collections::HashMap;

use davit_api::host_plan::{AnyDrive, DriveAction, HostPlan, PlannedDrive, PlannedPath};
use davit_api::inventory::Inventory;
use davit_api::{Code, Effect, FieldChange, Name, NodeSpec, Problem, Violation};
use davit_host::plan::{Applied, Blocker, Request};
use uuid::Uuid;

use crate::node::record::{Change, Config, DriveRecord, Formatted, Place};
pub use labels::{Formatting, Medium};
pub use lent::BORROWER;
use observe::Observation;
pub use observe::{inventory, observe};
pub use paths::drive_reason;

/// What the agent has already.
#[derive(Default)]
pub struct Context {
    /// The node's config, if it exists.
    pub current: Option<Config>,
    pub running: bool,
    /// How many volumes each of its drives holds.
    pub volumes: HashMap<Uuid, usize>,
    /// Those of its drives that are being served.
    pub loaded: Vec<Uuid>,
    /// Those that are missing or have failed.
    pub dead: Vec<Uuid>,
    pub others: Vec<(Name, Config)>,
    /// What simplyblock's control plane has.
    pub lent: Option<HostPlan>,
    /// The node neither gains nor gives up a PCIe drive, whatever its filters match now.
    pub same_drives: bool,
}

impl Context {
    fn current_drives(&self) -> impl Iterator<Item = &DriveRecord> {
        self.current.iter().flat_map(|config| &config.drives)
    }

    fn owner_of(&self, node: Uuid) -> Option<&Name> {
        let owner = self
            .others
            .iter()
            .find(|(_, other)| other.launch.node == node);
        owner.map(|(name, _)| name)
    }

    /// A node in mid-change claims what it had as well as what it wants.
    pub fn applied(&self, name: &str) -> Applied {
        let mut applied = Applied::new();
        applied.extend(self.lent.clone().map(|lent| (BORROWER.to_owned(), lent)));
        for (other, config) in &self.others {
            let merge = |plan: &mut HostPlan| {
                plan.cpus.extend(&config.host.cpus);
                plan.missing.extend(config.host.held().cloned());
            };
            applied
                .entry(other.to_string())
                .and_modify(merge)
                .or_insert_with(|| config.host.clone());
        }
        applied.extend(
            self.current
                .iter()
                .map(|config| (name.to_owned(), config.host.clone())),
        );
        applied
    }
}

pub struct Plan {
    pub config: Config,
    pub change: Change,
    pub formattings: Vec<Formatting>,
    pub summary: davit_api::Plan,
}

/// Everything that stands in the way, so that a user can mend it all at once.
#[derive(Default)]
struct Obstacles(Vec<Violation>);

impl Obstacles {
    fn add(&mut self, code: Code, detail: impl Into<String>) {
        self.0.push(Violation {
            code,
            detail: detail.into(),
        });
    }
}

pub fn plan(
    name: &str,
    spec: NodeSpec,
    context: Context,
    seen: Observation,
    mut new_id: impl FnMut() -> Uuid,
) -> Result<Plan, Problem> {
    let mut obstacles = Obstacles::default();
    let known = paths::node_uuid(&context, spec.uuid, &seen.drives);
    if let Some(owner) = spec.uuid.and_then(|uuid| context.owner_of(uuid)) {
        let detail = format!("node {owner} has this `uuid`; give another, or none");
        obstacles.add(Code::InvalidField, detail);
    }
    let mut refusals = Obstacles::default();
    let paths = paths::admit(
        known,
        &context,
        &seen.drives,
        &spec.erase_devices,
        &mut refusals,
    );
    let request = Request {
        uuid: known,
        same_drives: context.same_drives,
        paths: paths.iter().map(|path| path.planned.clone()).collect(),
        ..Request::new(name, &spec)
    };
    let shared_out = davit_host::plan::plan(&seen.host, &request, &context.applied(name));
    for blocker in shared_out.as_ref().err().into_iter().flatten() {
        // Paths that were refused have their own reasons.
        if seen.drives.is_empty() || !matches!(blocker, Blocker::NoDrives { .. }) {
            obstacles.add(blocker.code(), blocker.to_string());
        }
    }
    launch::check(&spec, &context, &seen.endpoint, &mut obstacles);
    obstacles.0.append(&mut refusals.0);

    let complete = shared_out.is_ok();
    let host = shared_out.unwrap_or_default();
    if let Some(lent) = &context.lent {
        lent::check(lent, &host, &seen.host, &mut obstacles);
    }
    let node = known
        .or_else(|| labels::adopted_node(&seen.host, &host))
        .unwrap_or_else(&mut new_id);
    let mut labels = labels::Labels::new(name, node, &context, &mut obstacles, new_id);
    labels.paths(paths, &host);
    labels.pcie(&seen.host, &host);
    let (drives, formattings) = labels.finish();
    let config = Config {
        launch: launch::launch(node, &spec, &host, seen.endpoint.address),
        // Consent that was kept could later meet other data.
        spec: NodeSpec {
            erase_serials: Vec::new(),
            erase_devices: Vec::new(),
            ..spec
        },
        host,
        boot_id: seen.host.boot_id,
        programs: (context.current.as_ref())
            .map(|now| now.programs.clone())
            .unwrap_or_default(),
        drives,
    };
    if complete {
        refuse_dropping_volumes(&config, &context, &seen, formattings.len(), &mut obstacles);
        launch::check_resources(&config, &mut obstacles);
    }
    for FieldChange { field, effect } in changes(&config, &context) {
        if effect == Effect::Fixed {
            obstacles.add(
                Code::FixedField,
                format!("`{field}` is fixed once a node is added; keep its value, or delete the node first"),
            );
        }
    }
    Problem::unless_empty(obstacles.0)?;

    let undoing = |step: &Formatting| Formatted {
        drive: step.label.drive,
        origin: step.origin(),
    };
    Ok(Plan {
        summary: summary(&config, &context),
        config,
        change: Change {
            previous: context.current,
            formatted: formattings.iter().map(undoing).collect(),
            ..Change::default()
        },
        formattings,
    })
}

/// The node's config for a host that has restarted: the same drives, wherever they are now, with
/// the cores, pages and drivers that suit them there.
pub fn after_boot(
    name: &str,
    config: &Config,
    others: Vec<(Name, Config)>,
    host: &Inventory,
) -> Result<Config, Vec<Blocker>> {
    let mut current = config.clone();
    current.host.cpus.clear();
    let kept = |path: &PlannedPath| PlannedPath {
        action: DriveAction::Keep,
        ..path.clone()
    };
    let request = Request {
        uuid: Some(config.launch.node),
        same_drives: true,
        paths: config.host.paths.iter().map(kept).collect(),
        // Interfaces may not have their addresses yet.
        data_ifnames: Vec::new(),
        mgmt_ifname: None,
        ..Request::new(name, &config.spec)
    };
    let context = Context {
        current: Some(current),
        others,
        ..Context::default()
    };
    let plan = HostPlan {
        skipped: config.host.skipped.clone(),
        data_addresses: config.host.data_addresses.clone(),
        mgmt_address: config.host.mgmt_address,
        ..davit_host::plan::plan(host, &request, &context.applied(name))?
    };
    Ok(Config {
        launch: launch::launch(
            config.launch.node,
            &config.spec,
            &plan,
            config.launch.address,
        ),
        host: plan,
        boot_id: host.boot_id,
        ..config.clone()
    })
}

fn dropped<'a>(config: &'a Config, context: &'a Context) -> impl Iterator<Item = &'a DriveRecord> {
    context
        .current_drives()
        .filter(|drive| config.drive(drive.id).is_none())
}

/// A spec that names a new drive in a dead one's stead replaces it. Its volumes stay listed as lost.
fn refuse_dropping_volumes(
    config: &Config,
    context: &Context,
    seen: &Observation,
    new_drives: usize,
    obstacles: &mut Obstacles,
) {
    let is_dead = |drive: &&DriveRecord| context.dead.contains(&drive.id);
    let is_replacement = dropped(config, context).filter(is_dead).count() <= new_drives;
    for drive in dropped(config, context).filter(|it| !(is_replacement && is_dead(it))) {
        let named = seen.drives.iter().any(|candidate| {
            candidate
                .label()
                .is_some_and(|label| label.drive == drive.id)
        });
        if let Some(count) = context.volumes.get(&drive.id).filter(|_| !named) {
            obstacles.add(
                Code::DriveNotEmpty,
                format!("{} holds {count} of the node's volumes; keep it in the spec, or delete them first", drive.place),
            );
        }
    }
}

fn changes(config: &Config, context: &Context) -> Vec<FieldChange> {
    let from = |now: &Config| config.spec.changes_from(&now.spec, !config.continues(now));
    context.current.as_ref().map(from).unwrap_or_default()
}

fn summary(config: &Config, context: &Context) -> davit_api::Plan {
    let host = config.host.clone();
    let action = DriveAction::Remove;
    let removal = |drive: &DriveRecord| {
        let current = context.current.as_ref()?;
        Some(match &drive.place {
            Place::Pcie { .. } => AnyDrive::Pcie(PlannedDrive {
                action,
                ..current.pcie(drive)?.clone()
            }),
            Place::Path { path, .. } => {
                let planned = current.host.paths.iter().find(|old| old.path == *path)?;
                AnyDrive::Path(PlannedPath {
                    action,
                    ..planned.clone()
                })
            }
        })
    };
    let drives = host
        .paths
        .into_iter()
        .map(AnyDrive::Path)
        .chain(host.drives.into_iter().map(AnyDrive::Pcie))
        .chain(dropped(config, context).filter_map(removal));
    davit_api::Plan {
        cpus: host.cpus,
        memory: host.memory,
        hugepages: host.hugepages,
        drives: drives.collect(),
        missing: host.missing,
        skipped: host.skipped,
        data_address: config.launch.address.ip(),
        nvmf_port: config.launch.address.port(),
        mgmt_address: host.mgmt_address,
        restart: context.running
            && context
                .current
                .as_ref()
                .is_some_and(|now| !config.continues(now)),
        changes: changes(config, context),
        reasons: host.reasons,
    }
}
