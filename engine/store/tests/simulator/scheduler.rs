//! Runs tasks on one thread, in simulated time. A seed decides every order.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use fastrand::Rng;

type Task = (Pin<Box<dyn Future<Output = ()>>>, Waker);

/// Time is in microseconds.
#[derive(Default)]
pub struct Scheduler {
    now: Cell<u64>,
    serial: Cell<u64>,
    tasks: RefCell<Vec<Option<Task>>>,
    ready: Arc<Mutex<Vec<usize>>>,
    timers: RefCell<BTreeMap<(u64, u64), Waker>>,
}

struct TaskWaker(usize, Arc<Mutex<Vec<usize>>>);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.1.lock().unwrap().push(self.0);
    }
}

impl Scheduler {
    /// A number that is higher than all earlier ones.
    pub fn tick(&self) -> u64 {
        self.serial.update(|it| it + 1);
        self.serial.get()
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        let mut tasks = self.tasks.borrow_mut();
        let waker = Waker::from(Arc::new(TaskWaker(tasks.len(), Arc::clone(&self.ready))));
        waker.wake_by_ref();
        tasks.push(Some((Box::pin(task), waker)));
    }

    pub async fn sleep(&self, duration: u64) {
        let (key, mut is_set) = ((self.now.get() + duration, self.tick()), false);
        poll_fn(|context| {
            let mut timers = self.timers.borrow_mut();
            if std::mem::replace(&mut is_set, true) && !timers.contains_key(&key) {
                return Poll::Ready(());
            }
            timers.insert(key, context.waker().clone());
            Poll::Pending
        })
        .await;
    }

    /// Polls one task. Returns `false` if all wait for each other.
    pub fn step(&self, random: &RefCell<Rng>) -> bool {
        // A task that is woken may be slow to run, as on another thread.
        if self.ready.lock().unwrap().is_empty() || random.borrow_mut().u8(..8) == 0 {
            let timer = self.timers.borrow_mut().pop_first();
            if let Some(((due, _), waker)) = timer {
                self.now.set(due);
                waker.wake();
            }
        }
        let index = {
            let mut ready = self.ready.lock().unwrap();
            let Some(choice) = random.borrow_mut().choice(0..ready.len()) else {
                return false;
            };
            ready.swap_remove(choice)
        };
        let task = self.tasks.borrow_mut()[index].take();
        if let Some((mut future, waker)) = task
            && future
                .as_mut()
                .poll(&mut Context::from_waker(&waker))
                .is_pending()
        {
            self.tasks.borrow_mut()[index] = Some((future, waker));
        }
        true
    }

    /// Ends every task where it is.
    pub fn clear(&self) {
        drop(self.tasks.take());
        self.timers.take();
        self.ready.lock().unwrap().clear();
    }
}
