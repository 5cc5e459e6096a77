//! Long-lived tasks that take turns at a queue of jobs, so that a job costs no allocation.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};

use super::spawn;

pub struct Pool<J> {
    shared: Rc<Shared<J>>,
    spawn_worker: Box<dyn Fn(J)>,
    unspawned: Cell<usize>,
}

struct Shared<J> {
    backlog: RefCell<VecDeque<J>>,
    /// The worker that went idle last gets the next job, while its memory is still in the cache.
    idle: RefCell<Vec<Rc<IdleWorker<J>>>>,
    closed: Cell<bool>,
}

/// Where an idle worker is handed its next job.
struct IdleWorker<J> {
    job: Cell<Option<J>>,
    waker: Waker,
}

impl<J: 'static> Pool<J> {
    /// At most `limit` jobs run at once. Workers are spawned when they are first needed.
    pub fn new(limit: usize, work: impl AsyncFn(J) + Clone + 'static) -> Self {
        let shared = Rc::new(Shared {
            backlog: RefCell::default(),
            idle: RefCell::default(),
            closed: false.into(),
        });
        let for_workers = Rc::clone(&shared);
        let spawn_worker = move |first| spawn(Rc::clone(&for_workers).work(first, work.clone()));
        Self {
            shared,
            spawn_worker: Box::new(spawn_worker),
            unspawned: limit.into(),
        }
    }

    pub fn submit(&self, job: J) {
        if let Some(worker) = self.shared.idle.borrow_mut().pop() {
            worker.job.set(Some(job));
            worker.waker.wake_by_ref();
        } else if let Some(unspawned) = self.unspawned.get().checked_sub(1) {
            self.unspawned.set(unspawned);
            (self.spawn_worker)(job);
        } else {
            self.shared.backlog.borrow_mut().push_back(job);
        }
    }
}

impl<J> Shared<J> {
    async fn work(self: Rc<Self>, first: J, work: impl AsyncFn(J)) {
        let waker = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
        let worker = Rc::new(IdleWorker {
            job: Cell::new(None),
            waker,
        });
        let mut next = Some(first);
        while let Some(job) = next {
            work(job).await;
            next = self.backlog.borrow_mut().pop_front();
            if next.is_none() {
                next = self.wait_for_job(&worker).await;
            }
        }
    }

    async fn wait_for_job(&self, worker: &Rc<IdleWorker<J>>) -> Option<J> {
        self.idle.borrow_mut().push(Rc::clone(worker));
        poll_fn(|_| match worker.job.take() {
            None if !self.closed.get() => Poll::Pending,
            job => Poll::Ready(job),
        })
        .await
    }
}

impl<J> Drop for Pool<J> {
    fn drop(&mut self) {
        self.shared.closed.set(true);
        self.shared
            .idle
            .take()
            .iter()
            .for_each(|worker| worker.waker.wake_by_ref());
    }
}

#[cfg(test)]
mod tests {
    use super::super::executor::{run_ready, yield_now};
    use super::*;

    #[test]
    fn every_job_runs_and_no_more_than_the_limit_at_once() {
        let log = Rc::new(RefCell::new(String::new()));
        let shared_log = Rc::clone(&log);
        let pool = Pool::new(2, async move |name: char| {
            shared_log.borrow_mut().push(name);
            yield_now().await;
            shared_log.borrow_mut().push('.');
        });
        "abc".chars().for_each(|name| pool.submit(name));
        while run_ready() {}
        assert_eq!(*log.borrow(), "ab.c..");

        drop(pool);
        while run_ready() {}
        assert_eq!(Rc::strong_count(&log), 1, "the workers have ended");
    }
}
