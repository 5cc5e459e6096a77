//! A thread for a drive's blocking calls, which knows when one of them does not return.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use crate::Result;
use crate::reactor::BlockingThread;

pub struct Worker {
    thread: BlockingThread,
    call: Arc<Call>,
}

#[derive(Default)]
struct Call {
    is_running: AtomicBool,
    age: AtomicU32,
}

impl Worker {
    pub fn start(name: &str) -> Result<Self> {
        Ok(Self {
            thread: BlockingThread::start(name)?,
            call: Arc::default(),
        })
    }

    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let call = Arc::clone(&self.call);
        let timed = move || {
            call.age.store(0, Relaxed);
            call.is_running.store(true, Relaxed);
            let result = job();
            call.is_running.store(false, Relaxed);
            result
        };
        self.thread.run(timed).await
    }

    /// Counts a second against the call that is running, and returns how many it has had.
    pub fn age(&self) -> u32 {
        match self.call.is_running.load(Relaxed) {
            true => self.call.age.fetch_add(1, Relaxed),
            false => 0,
        }
    }
}
