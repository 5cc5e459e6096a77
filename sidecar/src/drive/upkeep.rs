//! What a drive that is online does by itself, until it fails or is closed.

use std::rc::Rc;
use std::time::{Duration, Instant};

use davit_store::Error;

use super::Drive;
use super::block_device::{DeviceFailure, next_second};
use super::store_device::Store;

const START_DELAY: Duration = Duration::from_secs(2);

impl Drive {
    pub(super) async fn keep_up(self: Rc<Self>) {
        let Some(catalog) = &self.catalog else {
            return;
        };
        let store = &*catalog.store;
        let run = async {
            match store.run().await {
                Error::Closed => {}
                cause => self.device.fail(DeviceFailure::Store(cause)),
            }
        };
        let abort = async {
            self.device.failure().await;
            store.abort();
        };
        let read_all = async {
            // Clients that have waited for the drive come first.
            self.device.sleep(START_DELAY).await;
            self.add_checksums(store).await;
            self.scrub_monthly(catalog).await;
        };
        tokio::join!(run, abort, self.follow_size(), read_all);
    }

    async fn follow_size(&self) {
        let mut size = self.device.disk().size();
        while !self.device.has_failed() {
            if std::mem::replace(&mut size, self.device.disk().size()) != size {
                self.use_all_room().await;
            }
            self.apply_fill_limit();
            next_second().await;
        }
    }

    pub(super) async fn use_all_room(&self) {
        match self.grow().await {
            Ok(()) => self.changed.notify_one(),
            Err(error) => tracing::warn!("drive {} cannot use its new room: {error}", self.id),
        }
    }

    /// Reads what format 1 wrote, and takes a fifth of the drive's time for that.
    async fn add_checksums(&self, store: &Store) {
        while store.unchecked_blocks() > 0 && !self.device.has_failed() {
            let started = Instant::now();
            let pause = match store.checksum_imported().await {
                Ok(()) => 4 * started.elapsed(),
                // The drive is full, or is about to go.
                Err(_) => Duration::from_secs(10),
            };
            self.device.sleep(pause).await;
        }
    }
}
