//! Programs that the agent's config ties to the steps of a node's life. No request can name one.

mod process;

use std::ffi::OsString;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::sync::Arc;

use davit_api::{CpuSet, HookPoint, HookRun, Name, Operation, wire_name};
use serde::Deserialize;

use crate::state::record::{Locator, NodeConfig};
use crate::tasks::{TaskHandle, Tasks};

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Hook {
    name: Name,
    at: HookPoint,
    command: CommandLine,
    /// Whether the step waits for it and, if it comes first, depends on its success.
    #[serde(default = "default_blocking")]
    blocking: bool,
    /// For each attempt.
    #[serde(default = "default_timeout")]
    timeout_seconds: NonZeroU16,
    #[serde(default)]
    retries: u8,
}

fn default_blocking() -> bool {
    true
}

fn default_timeout() -> NonZeroU16 {
    const { NonZeroU16::new(30).unwrap() }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Vec<String>")]
struct CommandLine {
    program: PathBuf,
    arguments: Vec<String>,
}

impl TryFrom<Vec<String>> for CommandLine {
    type Error = &'static str;

    fn try_from(words: Vec<String>) -> Result<Self, Self::Error> {
        match words.split_first() {
            Some((program, arguments)) if program.starts_with('/') => Ok(Self {
                program: program.into(),
                arguments: arguments.to_vec(),
            }),
            _ => Err("a hook's `command` is a list that starts with a program's absolute path"),
        }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum HookError {
    #[error(
        "the {} hook {} failed ({}); repair it or the agent's config. It wrote:\n{}",
        wire_name(.0.at), .0.name, .0.failure.as_deref().unwrap_or_default(), .0.output.trim_end()
    )]
    Failed(HookRun),
    #[error("the task of hook {0} could not begin")]
    NotStarted(Name),
}

type Environment = Vec<(&'static str, OsString)>;

/// What a hook learns of its node, and the task that gets its output.
pub struct HookContext<'a> {
    pub name: &'a Name,
    pub config: NodeConfig,
    pub pid: Option<u32>,
    pub task: Option<&'a TaskHandle>,
}

impl HookContext<'_> {
    fn environment(&self, at: HookPoint) -> Environment {
        let launch = &self.config.launch;
        let drives = self.config.drives.iter().map(|drive| match &drive.locator {
            Locator::Path { path, .. } => path.clone().into_os_string(),
            Locator::Pcie { serial, .. } => serial.into(),
        });
        let cpus: CpuSet = launch.cpus.iter().copied().collect();
        let texts = [
            ("DAVIT_HOOK", Some(wire_name(at))),
            ("DAVIT_NODE", Some(self.name.to_string())),
            (
                "DAVIT_NODE_UUID",
                (at != HookPoint::PreProvision).then(|| launch.node.to_string()),
            ),
            ("DAVIT_DATA_ADDRESS", Some(launch.address.ip().to_string())),
            ("DAVIT_NVMF_PORT", Some(launch.address.port().to_string())),
            ("DAVIT_CPUS", Some(cpus.to_string())),
            ("DAVIT_PID", self.pid.map(|pid| pid.to_string())),
        ];
        let drives = drives.collect::<Vec<_>>().join("\n".as_ref());
        (texts.into_iter())
            .filter_map(|(name, text)| Some((name, text?.into())))
            .chain([("DAVIT_DRIVES", drives)])
            .collect()
    }
}

pub struct Hooks {
    hooks: Vec<Hook>,
    tasks: Arc<Tasks>,
}

impl Hooks {
    pub fn new(hooks: Vec<Hook>, tasks: Arc<Tasks>) -> Self {
        Self { hooks, tasks }
    }

    pub fn any_at(&self, at: HookPoint) -> bool {
        self.hooks.iter().any(|hook| hook.at == at)
    }

    /// Runs the hooks that come before a step, up to the first blocking one that fails.
    pub async fn before(&self, at: HookPoint, context: &HookContext<'_>) -> Result<(), HookError> {
        for hook in self.hooks.iter().filter(|hook| hook.at == at) {
            self.run(hook, context).await?;
        }
        Ok(())
    }

    /// The step is done, so a failure shows only in the task and the log.
    pub async fn after(&self, at: HookPoint, context: &HookContext<'_>) {
        for hook in self.hooks.iter().filter(|hook| hook.at == at) {
            let _ = self.run(hook, context).await;
        }
    }

    async fn run(&self, hook: &Hook, context: &HookContext<'_>) -> Result<(), HookError> {
        let (owned, environment) = (hook.clone(), context.environment(hook.at));
        let (report, outcome) = tokio::sync::oneshot::channel();
        let work = async move |task: TaskHandle| {
            let outcome = run_for(&task, &owned, &environment).await;
            // No one listens to a hook that does not block.
            let _ = report.send(outcome.clone());
            outcome
        };
        let not_started = HookError::NotStarted(hook.name.clone());
        if let Some(task) = context.task {
            tokio::spawn(work(task.clone()));
        } else {
            // What the agent does unasked has no task, so the hook gets its own.
            let (node, cancelled) = (context.name.clone(), not_started.clone());
            self.tasks.spawn(Operation::RunHook, node, async |_, task| {
                task.begin().map_err(|_| cancelled)?;
                work(task).await
            });
        }
        if !hook.blocking {
            return Ok(());
        }
        outcome.await.map_err(|_| not_started)?
    }
}

async fn run_for(
    task: &TaskHandle,
    hook: &Hook,
    environment: &Environment,
) -> Result<(), HookError> {
    let run = process::run(hook, environment).await;
    task.add_hook_run(run.clone());
    let Some(failure) = &run.failure else {
        return Ok(());
    };
    tracing::warn!(hook = %run.name, at = wire_name(run.at), failure, "a hook failed");
    Err(HookError::Failed(run))
}
