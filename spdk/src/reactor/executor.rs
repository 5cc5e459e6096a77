//! Runs a reactor's futures. Tasks never move, and are never cancelled.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use slab::Slab;

use super::{Reactor, current, stay_awake};

/// Tasks that keep waking each other must not starve the network.
const POLLS_PER_TURN: usize = 256;

struct Task {
    future: Pin<Box<dyn Future<Output = ()>>>,
    waker: Waker,
}

thread_local! {
    /// A task's entry is empty while the task is being polled.
    static TASKS: RefCell<Slab<Option<Task>>> = const { RefCell::new(Slab::new()) };
    static READY: RefCell<VecDeque<usize>> = const { RefCell::new(VecDeque::new()) };
    static IN_TASK: Cell<bool> = const { Cell::new(false) };
}

/// Ids are reused, so a stale waker may wake another task. Futures allow for that.
struct TaskWaker {
    reactor: Option<&'static Reactor>,
    id: usize,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let id = self.id;
        match self.reactor {
            Some(home) if current().is_none_or(|here| here.index != home.index) => {
                home.post(move || make_ready(id));
            }
            _ => make_ready(id),
        }
    }
}

fn make_ready(id: usize) {
    READY.with_borrow_mut(|ready| ready.push_back(id));
}

/// Runs `future` on this reactor, starting in a later turn.
pub fn spawn(future: impl Future<Output = ()> + 'static) {
    let id = TASKS.with_borrow_mut(|tasks| {
        let id = tasks.vacant_key();
        let waker = Arc::new(TaskWaker {
            reactor: current(),
            id,
        })
        .into();
        tasks.insert(Some(Task {
            future: Box::pin(future),
            waker,
        }))
    });
    make_ready(id);
}

/// Lets the other tasks that are ready run first.
pub async fn yield_now() {
    let mut yielded = false;
    poll_fn(|context| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Polls the task that `wake` spawns or wakes, without waiting for the next turn. Inside another
/// task, which may have anything borrowed, the woken task does wait.
pub fn run_now(wake: impl FnOnce()) {
    let waiting = READY.with_borrow(VecDeque::len);
    wake();
    let woken = |ready: &mut VecDeque<_>| (ready.len() > waiting).then(|| ready.pop_back())?;
    if !IN_TASK.get()
        && let Some(id) = READY.with_borrow_mut(woken)
    {
        stay_awake();
        poll_task(id);
    }
}

pub(super) fn run_ready() -> bool {
    let ready = std::iter::from_fn(|| READY.with_borrow_mut(VecDeque::pop_front));
    ready.take(POLLS_PER_TURN).map(poll_task).count() > 0
}

fn poll_task(id: usize) {
    let Some(mut task) = TASKS.with_borrow_mut(|tasks| tasks.get_mut(id)?.take()) else {
        return;
    };
    IN_TASK.set(true);
    let state = (task.future.as_mut()).poll(&mut Context::from_waker(&task.waker));
    match state {
        Poll::Pending => TASKS.with_borrow_mut(|tasks| tasks[id] = Some(task)),
        Poll::Ready(()) => drop(TASKS.with_borrow_mut(|tasks| tasks.remove(id))),
    }
    IN_TASK.set(false);
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;

    #[test]
    fn a_task_starts_at_once_unless_another_is_running() {
        let log = Rc::new(RefCell::new(String::new()));
        let (outer, inner) = (Rc::clone(&log), Rc::clone(&log));
        run_now(|| {
            spawn(async move {
                run_now(|| spawn(async move { inner.borrow_mut().push('b') }));
                outer.borrow_mut().push('a');
            });
        });
        assert_eq!(*log.borrow(), "a");
        run_ready();
        assert_eq!(*log.borrow(), "ab");
    }
}
