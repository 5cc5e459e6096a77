//! Volumes that the agent makes for one task, and deletes afterwards.

use std::sync::Arc;
use std::time::Duration;

use davit_api::{Code, Name, Operation, Problem, Task, VolumeStatus};
use uuid::Uuid;

use super::Agent;

const SWEEP_PAUSE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub enum Scratch {
    Benchmark,
    SnapshotCopy,
}

impl Scratch {
    /// A name that holds the volume's own UUID is none that a user gives by chance.
    pub fn name(self, volume: Uuid) -> Result<Name, Problem> {
        let name = match self {
            Self::Benchmark => format!("davit_benchmark_{volume}"),
            Self::SnapshotCopy => format!("davit_copy_{volume}"),
        };
        name.parse().map_err(|error| Code::Internal.because(error))
    }

    fn operation(self) -> Operation {
        match self {
            Self::Benchmark => Operation::BenchmarkNode,
            Self::SnapshotCopy => Operation::CopySnapshot,
        }
    }
}

impl Agent {
    /// Those that the end of an agent or a sidecar has left behind.
    pub(super) async fn drop_scratch_volumes(self: Arc<Self>) {
        let mut changes = crate::changes::listen();
        loop {
            for name in [Scratch::Benchmark, Scratch::SnapshotCopy]
                .map(|it| self.abandoned(it))
                .concat()
            {
                let task = self.spawn(Operation::DeleteVolume, name, async |agent, name, task| {
                    agent.delete_volume(name, true, task).await
                });
                task.finished().await;
            }
            tokio::time::sleep(SWEEP_PAUSE).await;
            // The sender lasts as long as the process.
            let _ = changes.changed().await;
        }
    }

    fn abandoned(&self, kind: Scratch) -> Vec<Name> {
        let mut names = Vec::new();
        for node in self.nodes() {
            let state = node.state();
            let online = (state.catalog.values())
                .filter(|it| state.status_on(it.desired.drive) == VolumeStatus::Online);
            names.extend(online.filter_map(|it| {
                (kind.name(it.desired.uuid).ok()).filter(|name| name.as_str() == it.desired.name)
            }));
        }
        let is_at_work = |it: &Task| it.operation == kind.operation() && !it.status.is_final();
        if !names.is_empty() && self.tasks.list().iter().any(is_at_work) {
            names.clear();
        }
        names
    }
}
