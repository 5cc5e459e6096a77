//! Volumes that the agent makes for one task, and deletes afterwards.

use std::sync::Arc;
use std::time::Duration;

use davit_api::{InvalidName, Name, Operation, Task, VolumeStatus};
use uuid::Uuid;

use super::Volumes;
use crate::changes;
use crate::services::Registry;
use crate::tasks::Tasks;

const CLEANUP_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub enum Scratch {
    Benchmark,
    SnapshotCopy,
}

impl Scratch {
    /// A name that holds the volume's own UUID is none that a user gives by chance.
    pub fn name(self, volume: Uuid) -> Result<Name, InvalidName> {
        match self {
            Self::Benchmark => format!("davit_benchmark_{volume}").parse(),
            Self::SnapshotCopy => format!("davit_copy_{volume}").parse(),
        }
    }

    fn operation(self) -> Operation {
        match self {
            Self::Benchmark => Operation::BenchmarkNode,
            Self::SnapshotCopy => Operation::CopySnapshot,
        }
    }

    fn abandoned(self, registry: &Registry, tasks: &Tasks) -> Vec<Name> {
        let mut names = registry.collect(|_, state| {
            let volumes = state.volumes.values().map(|it| &it.desired);
            let online = volumes.filter(|it| state.status_on(it.drive) == VolumeStatus::Online);
            let named = online.filter_map(|it| Some((self.name(it.uuid).ok()?, &it.name)));
            Vec::from_iter(named.filter(|it| it.0.as_str() == it.1).map(|it| it.0))
        });
        let is_running = |it: &Task| it.operation == self.operation() && !it.status.is_final();
        if !names.is_empty() && tasks.list().iter().any(|it| is_running(it)) {
            names.clear();
        }
        names
    }
}

impl Volumes {
    /// Keeps deleting the scratch volumes that the end of an agent or a sidecar has left behind.
    pub async fn delete_abandoned_scratch(self: Arc<Self>, tasks: Arc<Tasks>) {
        let mut changes = changes::listen();
        loop {
            let kinds = [Scratch::Benchmark, Scratch::SnapshotCopy];
            for name in kinds
                .map(|it| it.abandoned(&self.registry, &tasks))
                .concat()
            {
                let volumes = self.clone();
                let work = async move |name, task| volumes.delete(&name, true, &task).await;
                let task = tasks.spawn(Operation::DeleteVolume, name, work);
                task.finished().await;
            }
            tokio::time::sleep(CLEANUP_INTERVAL).await;
            // The sender lasts as long as the process.
            let _ = changes.changed().await;
        }
    }
}
