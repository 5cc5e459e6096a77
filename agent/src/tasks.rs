//! Work that goes on whether or not its caller waits, and the outcomes of the latest.
//!
//! An outcome is stored as the API shows it, so this is where an error becomes a [`Problem`].

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use davit_api::{Code, HookRun, Name, Operation, Problem, Progress, Task, TaskStatus, now_ms};
use davit_state_files as files;
use serde::Serialize;
use serde_json::Value;
use tokio::sync::watch;
use uuid::Uuid;

use crate::changes;
use crate::state::TASKS_FOLDER;
use crate::sync::lock;

const KEPT_OUTCOMES: usize = 256;
/// A mirror's outcome lists its snapshots, and each of them has one such outcome.
const KEPT_LARGE_OUTCOMES: usize = 4;
const LARGE_OUTCOME_BYTES: usize = 16 << 10;
const STOP_POLL: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub enum TaskError {
    #[error("there is no task {0}; only {KEPT_OUTCOMES} are kept")]
    NotFound(Uuid),
    #[error("another call has had this `id`")]
    IdTaken,
    #[error("the task was cancelled before it changed anything")]
    Cancelled,
    #[error("the task has begun or finished its changes; let it end, then undo them")]
    NotCancellable,
}

impl TaskError {
    pub fn code(&self) -> Code {
        match self {
            Self::NotFound(_) => Code::NotFound,
            Self::IdTaken => Code::InvalidField,
            Self::Cancelled => Code::Cancelled,
            Self::NotCancellable => Code::NotCancellable,
        }
    }
}

/// What a task runs: a future whose outcome can be stored as the API shows it.
pub trait Work: Send + 'static {
    fn outcome(self) -> impl Future<Output = Result<Value, Problem>> + Send;
}

impl<T: Serialize, E: Into<Problem>, F> Work for F
where
    F: Future<Output = Result<T, E>> + Send + 'static,
{
    async fn outcome(self) -> Result<Value, Problem> {
        let result = self.await.map_err(Into::into)?;
        serde_json::to_value(result).map_err(|error| Code::Internal.because(error))
    }
}

/// An id that a caller chose, and for how long a call that repeats it gets the same task.
#[derive(Clone, Copy)]
pub enum TaskId {
    /// Always, unless the task was interrupted.
    Once(Uuid),
    WhileRunning(Uuid),
}

pub struct Tasks {
    folder: PathBuf,
    oldest_first: Mutex<VecDeque<TaskHandle>>,
    /// Held from looking for an id to taking it.
    assigning_id: Mutex<()>,
}

#[derive(Clone)]
pub struct TaskHandle(Arc<Entry>);

struct Entry {
    /// Shared, so that listeners neither copy nor compare the tasks that have not changed.
    task: watch::Sender<Arc<Task>>,
    /// It is a volume call whose caller has waited for a large outcome.
    is_large: AtomicBool,
    path: PathBuf,
    /// Whether the task has a file. Held across each change, so that the file gets them in order.
    stored: Mutex<bool>,
    stop: Mutex<Stop>,
}

/// Whether work that has begun can be cancelled.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stop {
    Impossible,
    Possible,
    Requested,
}

impl Tasks {
    pub fn load(state_dir: &Path) -> Self {
        let folder = state_dir.join(TASKS_FOLDER);
        // A task is only a report, so losing one is no reason to leave the nodes down.
        if let Err(error) = files::create_folder(&folder) {
            tracing::warn!(%error, "tasks will not outlive the agent");
        }
        let mut stored: Vec<Task> = files::read_lenient(&folder);
        stored.sort_by_key(|task| task.created_ms);
        let tasks = Self {
            folder,
            oldest_first: Mutex::default(),
            assigning_id: Mutex::default(),
        };
        for task in stored {
            let detail = "the agent stopped during this task; repeat the call";
            let interrupted = Err(Code::Interrupted.because(detail));
            tasks.insert(task, true).finish(interrupted);
        }
        tasks
    }

    pub fn spawn<W: Work>(
        &self,
        operation: Operation,
        target: Name,
        work: impl FnOnce(Name, TaskHandle) -> W,
    ) -> TaskHandle {
        self.start(Uuid::new_v4(), operation, target, work)
    }

    /// Like [`Self::spawn`], but a call that repeats an id may get the earlier task instead.
    pub fn spawn_as<W: Work>(
        &self,
        id: TaskId,
        operation: Operation,
        target: Name,
        work: impl FnOnce(Name, TaskHandle) -> W,
    ) -> Result<TaskHandle, TaskError> {
        let (TaskId::Once(uuid) | TaskId::WhileRunning(uuid)) = id;
        let _assigning = lock(&self.assigning_id);
        if let Ok(earlier) = self.get(uuid) {
            let task = earlier.view();
            if (task.operation, &task.target) != (operation, &target) {
                return Err(TaskError::IdTaken);
            }
            let is_reused = match id {
                TaskId::Once(_) => task.error.is_none_or(|it| it.code != Code::Interrupted),
                TaskId::WhileRunning(_) => !task.status.is_final(),
            };
            if is_reused {
                return Ok(earlier);
            }
            lock(&self.oldest_first).retain(|other| !Arc::ptr_eq(&other.0, &earlier.0));
        }
        Ok(self.start(uuid, operation, target, work))
    }

    fn start<W: Work>(
        &self,
        id: Uuid,
        operation: Operation,
        target: Name,
        work: impl FnOnce(Name, TaskHandle) -> W,
    ) -> TaskHandle {
        let task = Task {
            id,
            operation,
            target: target.clone(),
            status: TaskStatus::Pending,
            created_ms: now_ms(),
            finished_ms: None,
            progress: None,
            result: None,
            error: None,
            hooks: Vec::new(),
        };
        let handle = self.insert(task, false);
        let (work, task) = (work(target, handle.clone()), handle.clone());
        tokio::spawn(async move { task.finish(work.outcome().await) });
        handle
    }

    pub fn list(&self) -> Vec<Arc<Task>> {
        let tasks = lock(&self.oldest_first);
        tasks.iter().map(|it| it.0.task.borrow().clone()).collect()
    }

    pub fn get(&self, id: Uuid) -> Result<TaskHandle, TaskError> {
        let tasks = lock(&self.oldest_first);
        let task = tasks.iter().find(|task| task.0.task.borrow().id == id);
        task.cloned().ok_or(TaskError::NotFound(id))
    }

    fn insert(&self, task: Task, stored: bool) -> TaskHandle {
        let handle = TaskHandle(Arc::new(Entry {
            path: self.folder.join(format!("{}.json", task.id)),
            task: watch::Sender::new(Arc::new(task)),
            is_large: AtomicBool::new(false),
            stored: Mutex::new(stored),
            stop: Mutex::new(Stop::Impossible),
        }));
        let mut tasks = lock(&self.oldest_first);
        tasks.push_back(handle.clone());
        changes::announce();
        while let Some(index) = first_to_forget(&tasks)
            && let Some(old) = tasks.remove(index)
        {
            if *lock(&old.0.stored)
                && let Err(error) = files::remove(&old.0.path)
            {
                tracing::warn!(%error, "cannot remove an old task");
            }
        }
        handle
    }
}

/// Volume calls are quick and many, and their outcome is the volume itself.
fn is_routine(operation: Operation) -> bool {
    use Operation::*;
    matches!(
        operation,
        BenchmarkNode | ReceiveSnapshot | PutVolume | DeleteVolume | PutSnapshot | DeleteSnapshot
    )
}

/// A burst of volume calls must not push out the id that keeps a restart from being repeated.
fn first_to_forget(tasks: &VecDeque<TaskHandle>) -> Option<usize> {
    let large = || (tasks.iter().enumerate()).filter(|(_, task)| task.0.is_large.load(Relaxed));
    if large().count() > KEPT_LARGE_OUTCOMES {
        return large().next().map(|(index, _)| index);
    }
    if tasks.len() <= KEPT_OUTCOMES {
        return None;
    }
    let ended = || (tasks.iter().enumerate()).filter(|(_, task)| task.status().is_final());
    let routine = || ended().filter(|(_, task)| is_routine(task.0.task.borrow().operation));
    let many = routine()
        .next()
        .filter(|_| routine().count() > KEPT_OUTCOMES / 2);
    many.or_else(|| ended().next()).map(|(index, _)| index)
}

impl TaskHandle {
    pub fn view(&self) -> Task {
        Task::clone(&self.0.task.borrow())
    }

    fn status(&self) -> TaskStatus {
        self.0.task.borrow().status
    }

    /// Work calls this before its first change, and can no longer be cancelled afterwards.
    pub fn begin(&self) -> Result<(), TaskError> {
        let operation = self.0.task.borrow().operation;
        if !is_routine(operation) {
            self.persist();
        }
        self.update(|task| task.status = TaskStatus::Running)
            .then_some(())
            .ok_or(TaskError::Cancelled)
    }

    /// Stores the task and all that becomes of it. The work goes on if that fails.
    pub fn persist(&self) {
        let mut stored = lock(&self.0.stored);
        match files::write(&self.0.path, &self.view()) {
            Ok(()) => *stored = true,
            Err(error) => tracing::warn!(%error, "cannot store a task"),
        }
    }

    pub fn add_hook_run(&self, run: HookRun) {
        let stored = lock(&self.0.stored);
        self.0
            .task
            .send_modify(|task| Arc::make_mut(task).hooks.push(run));
        if *stored && let Err(error) = files::write(&self.0.path, &self.view()) {
            tracing::warn!(%error, "cannot store a hook's output");
        }
        changes::announce();
    }

    /// Work that is stoppable looks at [`Self::must_stop`] now and then.
    pub fn set_stoppable(&self, stoppable: bool) {
        *lock(&self.0.stop) = match stoppable {
            true => Stop::Possible,
            false => Stop::Impossible,
        };
    }

    pub fn must_stop(&self) -> bool {
        *lock(&self.0.stop) == Stop::Requested
    }

    pub async fn stop_requested(&self) {
        while !self.must_stop() {
            tokio::time::sleep(STOP_POLL).await;
        }
    }

    pub fn report(&self, progress: Progress) {
        self.update(|task| task.progress = Some(progress));
    }

    fn request_stop(&self) -> bool {
        let mut stop = lock(&self.0.stop);
        if *stop == Stop::Possible {
            *stop = Stop::Requested;
        }
        *stop == Stop::Requested
    }

    pub async fn cancel(&self) -> Result<Task, TaskError> {
        if self.request_stop() {
            self.finished().await;
        }
        self.update(|task| {
            if task.status == TaskStatus::Pending {
                task.status = TaskStatus::Cancelled;
                task.error = Some(Code::Cancelled.because(TaskError::Cancelled));
            }
        });
        if self.status() == TaskStatus::Cancelled {
            return Ok(self.view());
        }
        Err(TaskError::NotCancellable)
    }

    pub async fn finished(&self) -> Task {
        // This fails only once the sender is gone, and `self` holds it.
        let mut updates = self.0.task.subscribe();
        let _ = updates.wait_for(|task| task.status.is_final()).await;
        self.view()
    }

    fn finish(&self, outcome: Result<Value, Problem>) {
        self.update(|task| match outcome {
            Ok(result) => {
                task.status = TaskStatus::Succeeded;
                task.progress.iter_mut().for_each(|it| it.done = it.total);
                task.result = Some(result).filter(|result| !result.is_null());
            }
            Err(problem) => {
                task.status = match problem.code {
                    Code::Cancelled => TaskStatus::Cancelled,
                    _ => TaskStatus::Failed,
                };
                task.error = Some(problem);
            }
        });
    }

    /// Changes the task unless it has ended, and says whether it did.
    fn update(&self, change: impl FnOnce(&mut Task)) -> bool {
        let stored = lock(&self.0.stored);
        let mut task = self.view();
        if task.status.is_final() {
            return false;
        }
        change(&mut task);
        if task.status.is_final() {
            task.finished_ms = Some(now_ms());
            if *stored && let Err(error) = files::write(&self.0.path, &task) {
                tracing::warn!(%error, "cannot store a task's outcome");
            }
            let is_large = |it: &Value| it.to_string().len() > LARGE_OUTCOME_BYTES;
            let is_large = !*stored && task.result.as_ref().is_some_and(is_large);
            (self.0.is_large).store(is_large && is_routine(task.operation), Relaxed);
        }
        self.0.task.send_replace(Arc::new(task));
        changes::announce();
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    async fn only_a_few_large_outcomes_are_kept() {
        let folder = tempfile::tempdir().unwrap();
        let tasks = Tasks::load(folder.path());
        // The quotes count too.
        for (length, kept) in [(LARGE_OUTCOME_BYTES - 2, 50), (LARGE_OUTCOME_BYTES - 1, 55)] {
            for _ in 0..50 {
                let work = async move |_, _| Ok::<_, Problem>("x".repeat(length));
                let task = tasks.spawn(Operation::PutVolume, Uuid::nil().into(), work);
                assert_eq!(task.finished().await.status, TaskStatus::Succeeded);
            }
            assert_eq!(tasks.list().len(), kept);
        }
    }
}
