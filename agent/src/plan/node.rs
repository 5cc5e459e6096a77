//! From a node spec to the steps that fulfil it. Only [`observe`] touches the host.
//!
//! `davit_host::plan` shares out the host: PCIe drives, cores, pages and journals. Around it,
//! `paths` admits files and block devices, `labels` decides which drive is which, and `launch`
//! gives the sidecar its address.

mod labels;
mod launch;
mod observe;
mod paths;
mod snode;

use std::collections::HashMap;

use davit_api::host_plan::{AnyDrive, DriveAction, HostPlan, PlannedDrive, PlannedPath};
use davit_api::inventory::Inventory;
use davit_api::{Code, Effect, FieldChange, Name, NodeSpec};
use davit_host::plan::{Applied, Blocker, Request};
use uuid::Uuid;

use super::Violations;
use crate::state::record::{Change, DriveRecord, Formatted, Locator, NodeConfig};
pub use labels::{FormatStep, FormatTarget};
use observe::ObservedHost;
pub use observe::observe;
pub use paths::drive_code;
pub use snode::SNODE_OWNER;

/// What the agent has already.
#[derive(Default)]
pub struct Context {
    /// The node's config, if it exists.
    pub current: Option<NodeConfig>,
    pub running: bool,
    /// How many volumes each of its drives holds.
    pub volumes: HashMap<Uuid, usize>,
    /// Those of its drives that are being served.
    pub loaded: Vec<Uuid>,
    /// Those that are missing or have failed.
    pub dead: Vec<Uuid>,
    pub others: Vec<(Name, NodeConfig)>,
    /// What simplyblock's control plane has.
    pub snode_share: Option<HostPlan>,
    /// The node neither gains nor gives up a PCIe drive, whatever its filters match now.
    pub same_drives: bool,
}

impl Context {
    fn current_drives(&self) -> impl Iterator<Item = &DriveRecord> {
        self.current.iter().flat_map(|config| &config.drives)
    }

    fn other_configs(&self) -> impl Iterator<Item = &NodeConfig> {
        self.others.iter().map(|(_, config)| config)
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
        if let Some(share) = &self.snode_share {
            applied.insert(SNODE_OWNER.to_owned(), share.clone());
        }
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
        if let Some(config) = &self.current {
            applied.insert(name.to_owned(), config.host.clone());
        }
        applied
    }
}

pub struct Plan {
    pub config: NodeConfig,
    pub change: Change,
    pub formats: Vec<FormatStep>,
    pub summary: davit_api::Plan,
}

pub fn plan(
    name: &str,
    spec: NodeSpec,
    context: Context,
    observed: ObservedHost,
    mut new_id: impl FnMut() -> Uuid,
) -> Result<Plan, Violations> {
    let mut violations = Violations::default();
    let known = paths::node_uuid(&context, spec.uuid, &observed.drives);
    if let Some(owner) = spec.uuid.and_then(|uuid| context.owner_of(uuid)) {
        let detail = format!("node {owner} has this `uuid`; give another, or none");
        violations.add(Code::InvalidField, detail);
    }
    let mut refusals = Violations::default();
    let paths = paths::admit(
        known,
        &context,
        &observed.drives,
        &spec.erase_devices,
        &mut refusals,
    );
    let request = Request {
        uuid: known,
        same_drives: context.same_drives,
        paths: paths.iter().map(|path| path.planned.clone()).collect(),
        ..Request::new(name, &spec)
    };
    let host_plan = davit_host::plan::plan(&observed.host, &request, &context.applied(name));
    for blocker in host_plan.as_ref().err().into_iter().flatten() {
        // Paths that were refused have their own reasons.
        if observed.drives.is_empty() || !matches!(blocker, Blocker::NoDrives { .. }) {
            violations.add(blocker.code(), blocker.to_string());
        }
    }
    launch::check(&spec, &context, &observed.endpoint, &mut violations);
    violations.0.append(&mut refusals.0);

    let complete = host_plan.is_ok();
    let host = host_plan.unwrap_or_default();
    if let Some(snode_share) = &context.snode_share {
        snode::check(snode_share, &host, &observed.host, &mut violations);
    }
    let node = known
        .or_else(|| labels::adopted_node(&observed.host, &host))
        .unwrap_or_else(&mut new_id);
    let mut labels = labels::Labels {
        name,
        node,
        context: &context,
        violations: &mut violations,
        new_id,
        records: Vec::new(),
        formats: Vec::new(),
    };
    labels.paths(paths, &host);
    labels.pcie(&observed.host, &host);
    let (drives, formats) = (labels.records, labels.formats);
    let config = NodeConfig {
        launch: launch::launch(node, &spec, &host, observed.endpoint.address),
        // Consent that was kept could later meet other data.
        spec: NodeSpec {
            erase_serials: Vec::new(),
            erase_devices: Vec::new(),
            ..spec
        },
        host,
        boot_id: observed.host.boot_id,
        programs: (context.current.as_ref())
            .map(|now| now.programs.clone())
            .unwrap_or_default(),
        drives,
    };
    if complete {
        refuse_dropping_volumes(&config, &context, &observed, formats.len(), &mut violations);
        launch::check_resources(&config, &mut violations);
    }
    for FieldChange { field, effect } in changes(&config, &context) {
        if effect == Effect::Fixed {
            let detail = format!(
                "`{field}` is fixed once a node is added; keep its value, or delete the node first"
            );
            violations.add(Code::FixedField, detail);
        }
    }
    violations.into_result()?;

    let formatted = |step: &FormatStep| Formatted {
        drive: step.label.drive,
        origin: step.origin(),
    };
    Ok(Plan {
        summary: summary(&config, &context),
        config,
        change: Change {
            previous: context.current,
            formatted: formats.iter().map(formatted).collect(),
            ..Change::default()
        },
        formats,
    })
}

/// The node's config for a host that has restarted: the same drives, wherever they are now, with
/// the cores, pages and drivers that suit them there.
pub fn after_boot(
    name: &str,
    config: &NodeConfig,
    others: Vec<(Name, NodeConfig)>,
    host: &Inventory,
) -> Result<NodeConfig, Vec<Blocker>> {
    let (node, address) = (config.launch.node, config.launch.address);
    let mut current = config.clone();
    current.host.cpus.clear();
    let kept = |path: &PlannedPath| PlannedPath {
        action: DriveAction::Keep,
        ..path.clone()
    };
    let request = Request {
        uuid: Some(node),
        same_drives: true,
        paths: config.host.paths.iter().map(kept).collect(),
        // Interfaces may not have their addresses yet.
        skip_interfaces: true,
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
    Ok(NodeConfig {
        launch: launch::launch(node, &config.spec, &plan, address),
        host: plan,
        boot_id: host.boot_id,
        ..config.clone()
    })
}

fn dropped<'a>(
    config: &'a NodeConfig,
    context: &'a Context,
) -> impl Iterator<Item = &'a DriveRecord> {
    context
        .current_drives()
        .filter(|drive| config.drive(drive.id).is_none())
}

/// A spec that names a new drive in place of a dead one replaces it. Its volumes stay listed as lost.
fn refuse_dropping_volumes(
    config: &NodeConfig,
    context: &Context,
    observed: &ObservedHost,
    new_drives: usize,
    violations: &mut Violations,
) {
    let is_dead = |drive: &&DriveRecord| context.dead.contains(&drive.id);
    let is_replacement = dropped(config, context).filter(is_dead).count() <= new_drives;
    for drive in dropped(config, context).filter(|it| !(is_replacement && is_dead(it))) {
        let mut labels = observed.drives.iter().filter_map(|it| it.label());
        let named = labels.any(|label| label.drive == drive.id);
        if let Some(count) = context.volumes.get(&drive.id).filter(|_| !named) {
            let detail = format!(
                "{} holds {count} of the node's volumes; keep it in the spec, or delete them first",
                drive.locator
            );
            violations.add(Code::DriveNotEmpty, detail);
        }
    }
}

fn changes(config: &NodeConfig, context: &Context) -> Vec<FieldChange> {
    let from = |now: &NodeConfig| config.spec.changes_from(&now.spec, !config.continues(now));
    context.current.as_ref().map(from).unwrap_or_default()
}

fn summary(config: &NodeConfig, context: &Context) -> davit_api::Plan {
    let host = config.host.clone();
    let action = DriveAction::Remove;
    let removal = |drive: &DriveRecord| {
        let current = context.current.as_ref()?;
        Some(match &drive.locator {
            Locator::Pcie { .. } => AnyDrive::Pcie(PlannedDrive {
                action,
                ..current.pcie(drive)?.clone()
            }),
            Locator::Path { path, .. } => {
                let planned = current.host.paths.iter().find(|old| old.path == *path)?;
                AnyDrive::Path(PlannedPath {
                    action,
                    ..planned.clone()
                })
            }
        })
    };
    let store_memory = host.store_memory();
    let drives = host
        .paths
        .into_iter()
        .map(AnyDrive::Path)
        .chain(host.drives.into_iter().map(AnyDrive::Pcie))
        .chain(dropped(config, context).filter_map(removal));
    davit_api::Plan {
        cpus: host.cpus,
        memory: host.memory,
        store_memory,
        hugepages: host.hugepages,
        drives: drives.collect(),
        missing: host.missing,
        skipped: host.skipped,
        data_address: config.launch.address.ip(),
        nvmf_port: config.launch.address.port(),
        mgmt_address: host.mgmt_address,
        restart: context.running && context.current.iter().any(|now| !config.continues(now)),
        changes: changes(config, context),
        reasons: host.reasons,
    }
}
