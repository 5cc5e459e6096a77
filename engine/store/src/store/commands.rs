//! Makes, changes and deletes images. Each command is atomic, and durable once it returns.

use davit_format::store::{ImageId, Op};

use super::pages;
use super::shared::Store;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::state::admission::{Demand, Purpose};
use crate::state::{ImageInfo, Usage};

const ERASED_AT_ONCE: u64 = 16;

impl<D: Device> Store<D> {
    /// Parents come before their children.
    pub fn images(&self) -> Vec<ImageInfo> {
        self.state().images.list()
    }

    /// It changes whenever an image is made, reverted or deleted.
    pub fn images_version(&self) -> (u64, usize) {
        let images = &self.state().images;
        (images.last.0, images.count())
    }

    pub fn image(&self, id: ImageId) -> Result<ImageInfo> {
        let images = &self.state().images;
        Ok(images.info(images.find(id)?.1))
    }

    pub fn count_children(&self, id: ImageId) -> Result<usize> {
        self.state().images.count_children(id)
    }

    pub fn usage(&self, id: ImageId) -> Result<Usage> {
        self.state().images.usage(id)
    }

    /// Whether deleted images are still giving back their space.
    pub fn is_deleting(&self) -> bool {
        self.state().is_deleting()
    }

    /// Makes an empty volume, or a clone of a snapshot.
    pub async fn create(&self, origin: Option<ImageId>, record: Vec<u8>) -> Result<ImageId> {
        let demand = self.demand(Purpose::Growth, &record)?;
        self.command(Op::Create { origin, record }, Some(demand))
            .await
    }

    /// The snapshot has every write that was answered before the call.
    pub async fn snapshot(&self, volume: ImageId, record: Vec<u8>) -> Result<ImageId> {
        let demand = self.demand(Purpose::Growth, &record)?;
        self.command(Op::Snapshot { volume, record }, Some(demand))
            .await
    }

    /// Gives the volume a snapshot's content, and a new record with it.
    pub async fn revert(&self, volume: ImageId, snapshot: ImageId, record: Vec<u8>) -> Result<()> {
        let demand = self.demand(Purpose::Metadata, &record)?;
        let op = Op::Revert {
            volume,
            snapshot,
            record,
        };
        self.command(op, Some(demand)).await.map(drop)
    }

    /// A record that does not grow needs no space.
    pub async fn update(&self, image: ImageId, record: Vec<u8>) -> Result<()> {
        let grows = self.sound()?.images.find(image)?.1.image.record.len() < record.len();
        let demand = Some(self.demand(Purpose::Metadata, &record)?).filter(|_| grows);
        self.command(Op::Update { image, record }, demand)
            .await
            .map(drop)
    }

    /// The space comes back in the background. That of a snapshot with several children comes back
    /// once only one of them is left.
    pub async fn delete(&self, image: ImageId) -> Result<()> {
        self.command(Op::Delete(image), None).await.map(drop)
    }

    /// Overwrites what the catalog and the log still have of records that were replaced or deleted.
    pub async fn erase_old_records(&self) -> Result<()> {
        self.state().is_compaction_asked = true;
        self.checkpoint().await?;
        let end = self.state().log.first_page;
        loop {
            // Meanwhile the log takes no page of the ring.
            let _turn = self.turns.sync.lock().await;
            let numbers = self.sound()?.log.take_unerased(end, ERASED_AT_ONCE);
            if numbers.is_empty() {
                return Ok(self.device.flush().await?);
            }
            let places = numbers.flat_map(|number| self.geometry.log_places(number));
            pages::erase(&self.device, &Vec::from_iter(places)).await?;
        }
    }

    /// Returns the id that the operation has given out, if it has.
    async fn command(&self, op: Op, demand: Option<Demand>) -> Result<ImageId> {
        let tail = self.tail()?;
        let mut grant = match demand {
            Some(demand) => Some(self.admit(demand).await?),
            None => None,
        };
        let appended = self.when_room_for(&op, |state, bytes| {
            if let Some(grant) = grant.take() {
                state.end_grant(grant, true);
                self.note_progress();
            }
            let end = state.append(&op, bytes, tail)?;
            Ok((ImageId(state.images.last.0), end, state.log.last_write))
        });
        let (id, end, last_write) = appended.await?;
        self.confirm(end, last_write).await?;
        self.jobs.checkpoint.notify_one();
        Ok(id)
    }

    fn demand(&self, purpose: Purpose, record: &[u8]) -> Result<Demand> {
        if record.len() > self.state().log.longest_record() {
            return Err(Error::RecordTooLarge(record.len()));
        }
        Ok(Demand {
            purpose,
            blocks: 0,
            record: record.len() as u64 + 1,
        })
    }
}
