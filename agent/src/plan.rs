//! From a node spec to the steps that fulfil it. Only [`observe`] touches the host.

mod drives;
mod observe;
mod resources;

use std::collections::HashMap;

use davit_api::{Code, Name, NodeSpec, Problem, Reason};
use uuid::Uuid;

use crate::node::record::{Change, Config, Formatted};
pub use drives::{Formatting, drive_reason};
use observe::Observation;
pub use observe::observe;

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
    pub others: Vec<(Name, Config)>,
}

pub struct Plan {
    pub config: Config,
    pub change: Change,
    pub formattings: Vec<Formatting>,
    pub summary: davit_api::Plan,
}

/// Everything that stands in the way, so that a user can mend it all at once.
#[derive(Default)]
struct Obstacles(Vec<Reason>);

impl Obstacles {
    fn add(&mut self, code: Code, detail: impl Into<String>) {
        self.0.push(Reason {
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
    let node = drives::node_uuid(&context, &seen.drives).unwrap_or_else(&mut new_id);
    let launch = resources::launch(node, &spec, &context, &seen.host, &mut obstacles);
    let drives =
        drives::Planner::new(name, node, &spec, &context, &mut obstacles).plan(seen.drives, new_id);
    Problem::unless_empty(obstacles.0)?;

    let summary = davit_api::Plan {
        cpus: launch.cpus.clone(),
        memory: launch.memory,
        data_address: launch.address.ip(),
        nvmf_port: launch.address.port(),
        drives: drives.summary,
        restart: context.running
            && context
                .current
                .as_ref()
                .is_some_and(|now| now.launch != launch),
    };
    let undoing = |step: &Formatting| Formatted {
        drive: step.label.drive,
        origin: step.blank.origin(),
    };
    Ok(Plan {
        config: Config {
            spec,
            launch,
            drives: drives.records,
        },
        change: Change {
            previous: context.current,
            formatted: drives.formattings.iter().map(undoing).collect(),
        },
        formattings: drives.formattings,
        summary,
    })
}
