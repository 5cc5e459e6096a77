//! The commands that read a host themselves, and need no agent.

mod inventory;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use davit_agent::hugepages;
use davit_agent::plan::node::{self as plan, Context};
use davit_agent::plan::read_inventory;
use davit_api::inventory::DriveContent;
use davit_api::{Code, Name, NodeSpec, Problem, Request, wire_name};
use davit_host::HostError;
use davit_host::doctor::{self, Facts, Finding, Severity};
use davit_host::nvme::BindingStore;
use uuid::Uuid;

use super::keys::unexported_keys;
use crate::error::CliError;
use crate::flags::SpecArgs;
use crate::render;
use crate::session::Session;

const AGENT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Subcommand)]
pub enum HostCommand {
    /// Show this host's cores, memory, NVMe drives and interfaces
    Inventory {
        #[command(flatten)]
        host: Sysroot,
        /// Also save the host as a tar.gz that, unpacked, serves as a --sysroot
        #[arg(long, value_name = "FILE")]
        capture: Option<PathBuf>,
    },
    /// Show what a spec would do as this host's only node, and change nothing
    Plan {
        #[command(flatten)]
        host: Sysroot,
        #[command(flatten)]
        spec: Box<SpecArgs>,
        /// The node's name, by which filters adopt its drives
        #[arg(long, value_name = "NAME")]
        node: Option<Name>,
    },
    /// List what stops or hampers nodes on this host, and how to fix it
    Doctor {
        #[command(flatten)]
        host: Sysroot,
    },
    /// Give the kernel the drives and hugepages of a node whose state folder is lost. The data stays
    Release { node: Name },
}

#[derive(clap::Args)]
pub struct Sysroot {
    /// Read sys/, proc/ and dev/ below this folder
    #[arg(long, default_value = "/", value_name = "DIR")]
    sysroot: PathBuf,
}

impl HostCommand {
    pub fn run(self, session: &Session) -> Result<(), CliError> {
        match self {
            Self::Inventory { host, capture } => {
                let inventory = read_inventory(&host.sysroot)?;
                if let Some(path) = capture {
                    let file =
                        File::create(&path).map_err(|source| HostError::Io { path, source })?;
                    davit_host::capture(&host.sysroot, file)?;
                }
                session.print(&inventory, inventory::render)
            }
            Self::Plan { host, spec, node } => {
                let spec = NodeSpec::from_json(spec.read()?.to_string().as_bytes())?;
                let (name, context) = (node.as_ref().map_or("", Name::as_str), Context::default());
                let observed = plan::observe(&host.sysroot, &spec, &context, &[])?;
                let plan = plan::plan(name, spec, context, observed, Uuid::new_v4)
                    .map_err(Problem::from)?;
                session.print(plan.summary, render::plan)
            }
            Self::Doctor { host } => {
                let root = &host.sysroot;
                let mut findings = doctor::diagnose(&read_inventory(root)?, &Facts::read(root)?);
                if root == Path::new("/") {
                    findings.extend(agent_finding(session.clone()));
                }
                session.print(&findings[..], render_findings)?;
                if findings.iter().any(|it| it.severity == Severity::Blocker) {
                    let problem = Code::NoCapacity.because("no node can run on this host");
                    return Err(problem.into());
                }
                Ok(())
            }
            Self::Release { node } => session.print(release(&node)?, |serials| {
                format!("The kernel has {} again.", serials.join(", "))
            }),
        }
    }
}

fn render_findings(findings: &[Finding]) -> String {
    if findings.is_empty() {
        return "Nothing stands in a node's way.".to_owned();
    }
    let lines = |it: &Finding| {
        let severity = wire_name(it.severity);
        format!("{severity}: {}\n  {}", it.problem, it.remedy)
    };
    render::join(findings.iter().map(lines), "\n")
}

/// The doctor must work on a host whose agent is stuck.
fn agent_finding(session: Session) -> Option<Finding> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(unexported_keys(&session)));
    receiver.recv_timeout(AGENT_TIMEOUT).ok()?
}

/// Returns the drives' serials. The node's hugepages are found by the UUID in the drives' labels.
fn release(name: &Name) -> Result<Vec<String>, CliError> {
    let root = Path::new("/");
    let mut bindings = BindingStore(root).all()?;
    bindings.retain(|binding| binding.node == name.as_str());
    if bindings.is_empty() {
        let detail = format!(
            "no drive is bound for node {name}; `davit inventory`, run as root, shows who has each"
        );
        return Err(Code::NotFound.because(detail).into());
    }
    for binding in &bindings {
        BindingStore(root).release(binding).map_err(Problem::from)?;
    }
    let host = read_inventory(root)?;
    let controllers = bindings
        .iter()
        .filter_map(|binding| host.controller(binding.address));
    for namespace in controllers.flat_map(|controller| &controller.namespaces) {
        if let DriveContent::Davit { node, .. } = namespace.content {
            hugepages::release(node, None).map_err(HostError::from)?;
        }
    }
    Ok(bindings.into_iter().map(|binding| binding.serial).collect())
}
