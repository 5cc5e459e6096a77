//! What tasks share.

use std::sync::{Mutex, MutexGuard, PoisonError};

use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Gives each listener every item. Unlike a broadcast channel it drops none, since no timer would
/// make up for a change that was missed.
pub struct Fanout<T>(Mutex<Vec<UnboundedSender<T>>>);

impl<T> Default for Fanout<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone + Send + 'static> Fanout<T> {
    pub fn send(&self, item: &T) {
        lock(&self.0).retain(|listener| listener.send(item.clone()).is_ok());
    }

    pub fn listen(&self) -> BoxStream<'static, T> {
        let (sender, mut receiver) = unbounded_channel();
        lock(&self.0).push(sender);
        stream::poll_fn(move |waker| receiver.poll_recv(waker)).boxed()
    }
}
