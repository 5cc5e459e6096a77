//! One unbroken time as leader.
//!
//! After a break another replica may have led, or etcd may have gone back in time. So a term has a
//! runtime of its own: all its tasks, caches and connections end with it, and the next lists anew.

use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

use crate::runtime::error::Error;

pub struct Term {
    runtime: Option<Runtime>,
    work: JoinHandle<Error>,
}

impl Term {
    pub fn start(work: impl Future<Output = Error> + Send + 'static) -> Result<Self, Error> {
        let mut builder = Builder::new_multi_thread();
        let runtime = builder.worker_threads(2).enable_all().build();
        let runtime = runtime.map_err(Error::Threads)?;
        Ok(Self {
            work: runtime.spawn(work),
            runtime: Some(runtime),
        })
    }

    pub async fn failure(&mut self) -> Error {
        (&mut self.work).await.unwrap_or(Error::Ended)
    }
}

impl Drop for Term {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
