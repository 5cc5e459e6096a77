//! The promises, as checks of what the store shows.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use davit_store::{BLOCKS_PER_LEAF, Change, Error, ImageId, MAX_BLOCKS, PAGE_SIZE, Store};

use crate::drive::Drive;
use crate::model::{Action, Value, Version, value_of};
use crate::world::{Outcome, Stop, Violation, World};

pub fn require(condition: bool, violation: Violation) -> Outcome {
    condition.then_some(()).ok_or(violation.into())
}

impl World {
    /// For an error that a request must not have, unless the drive has failed a write.
    pub fn unexpected(&self, request: &'static str) -> impl Fn(Error) -> Stop {
        move |error| match error {
            Error::Device(_) if self.has_erred.get() => Stop::Failed,
            error => Violation::Refused(request, error).into(),
        }
    }

    /// One bad block costs one leaf, or the two that a leaf of imported checksums covers.
    pub fn note_damage(&self, image: ImageId, block: u64) -> Outcome {
        self.count("damaged reads");
        let leaves = &mut self.model.borrow_mut().damaged_leaves;
        leaves.insert(block / BLOCKS_PER_LEAF);
        let is_explained =
            self.is_damaged.get() && leaves.len() as u64 <= self.profile.imported_chunks.max(1);
        require(is_explained, Violation::WideDamage { image, block })
    }
}

/// Leaves out the blocks that are damaged. `None` means that the image is gone.
pub async fn read(
    store: &Store<Drive>,
    image: ImageId,
    blocks: Range<u64>,
) -> Outcome<Option<Vec<(u64, Value)>>> {
    let world = &store.device().0;
    let (mut found, mut parts) = (Vec::new(), vec![blocks]);
    while let Some(blocks) = parts.pop() {
        let buffer = vec![0xbf; blocks.clone().count() * PAGE_SIZE];
        let (result, buffer) = store.read(image, blocks.start, buffer).await;
        match result {
            Ok(()) => {}
            Err(Error::NotFound(_)) => return Ok(None),
            Err(Error::Damaged(block)) => {
                world.note_damage(image, block)?;
                parts.extend(
                    [blocks.start..block, block + 1..blocks.end]
                        .into_iter()
                        .filter(|it| !it.is_empty()),
                );
                continue;
            }
            Err(error) => return Err(world.unexpected("read")(error)),
        }
        for (block, page) in blocks.zip(buffer.as_chunks().0) {
            found.push((
                block,
                value_of(block, page).ok_or(Violation::WrongData { image, block })?,
            ));
        }
    }
    Ok(Some(found))
}

/// Finds out whether the last command was carried out, and which volumes report a loss.
pub fn compare_images(store: &Store<Drive>) -> Outcome {
    let (world, found) = (&store.device().0, store.images());
    let model = &mut *world.model.borrow_mut();
    if let Some(command) = model.command.take() {
        let done = match command.action {
            Action::Delete(image) => found.iter().all(|it| it.id != image).then_some(image),
            _ => (found.iter().find(|it| it.record == command.record)).map(|it| it.id),
        };
        if let Some(id) = done {
            model.carry_out(command, id, world.scheduler.tick());
        }
    }
    require(found.len() == model.images.len(), Violation::WrongImages)?;
    for info in found {
        let image = model
            .images
            .get_mut(&info.id)
            .ok_or(Violation::WrongImages)?;
        require(
            (info.kind, &info.record) == (image.kind, &image.record),
            Violation::WrongImages,
        )?;
        let mut oldest = u64::MAX;
        if info.losses != image.losses {
            world.count("losses");
            let is_possible =
                world.profile.has_cache && (model.may_have_lost || world.is_damaged.get());
            require(is_possible, Violation::FalseLoss(info.id))?;
            // Rot in the data of the last flush looks like a flush that was cut short.
            oldest = if world.is_damaged.get() {
                1
            } else {
                image.flushed_at
            };
        }
        image.losses = info.losses;
        image.unsettled = Some(image.unsettled.map_or(oldest, |it| it.min(oldest)));
        image.users = 0;
    }
    model.may_have_lost = false;
    Ok(())
}

/// Reads an image back, and makes the model say what it holds.
pub async fn settle(store: &Store<Drive>, id: ImageId) -> Outcome {
    let (world, mut found) = (&store.device().0, BTreeMap::new());
    for first in &world.profile.stretches {
        let blocks = read(store, id, *first..first + world.profile.stretch).await?;
        found.extend(blocks.ok_or(Violation::WrongImages)?);
    }
    let (model, now) = (&mut *world.model.borrow_mut(), world.scheduler.tick());
    let image = model.images.get_mut(&id).unwrap();
    let oldest = image.unsettled.take().unwrap_or(u64::MAX);
    let mut indexes = BTreeMap::new();
    for (&block, &value) in &found {
        world.trace(format_args!("  {id:?} has {value} at {block}"));
        let index = image.find(block, value, oldest);
        indexes.insert(
            block,
            index.ok_or(Violation::WrongData { image: id, block })?,
        );
    }
    for value in found.values().collect::<BTreeSet<_>>() {
        let blocks = model.writes.get(value).cloned().unwrap_or_default();
        for (&block, index) in indexes.range(blocks) {
            let is_whole = image.find(block, *value, 0).is_none_or(|it| it <= *index);
            require(is_whole, Violation::TornWrite { image: id, block })?;
        }
    }
    for (block, versions) in &mut image.blocks {
        let is_used = |first: &u64| (*first..first + world.profile.stretch).contains(block);
        let answered = Some(0);
        match found.get(block) {
            Some(&value) => *versions = vec![Version { value, answered }],
            // A block that is damaged may be mended, and then be any of these.
            None if world.profile.stretches.iter().any(is_used) => {
                versions
                    .iter_mut()
                    .for_each(|it| it.answered = Some(u64::MAX));
            }
            None => versions.retain(|it| it.answered.is_some()),
        }
    }
    image.flushed_at = now;
    Ok(())
}

pub async fn compare_diff(store: &Store<Drive>, image: ImageId, since: Option<ImageId>) -> Outcome {
    let (world, mut found, mut next) = (&store.device().0, Vec::new(), 0);
    while next < MAX_BLOCKS {
        let diff = store.diff(image, since, next..MAX_BLOCKS).await;
        let diff = diff.map_err(world.unexpected("diff"))?;
        if world.is_damaged.get() {
            return Ok(());
        }
        for (blocks, change) in diff.extents {
            found.extend(blocks.take(1000).map(|block| (block, change)));
        }
        next = diff.end;
    }
    let skipped = store.skip_unchanged(image, since, 0).await;
    let skipped = skipped.map_err(world.unexpected("skip"))?;
    require(
        found.first().is_none_or(|it| it.0 >= skipped),
        Violation::WrongDiff,
    )?;
    let images = &world.model.borrow().images;
    let (old, new) = (
        since.map(|it| images[&it].data()).unwrap_or_default(),
        &images[&image],
    );
    let change = |(block, _): &(u64, Value)| match new.value(*block) {
        0 => (*block, Change::Trimmed),
        _ => (*block, Change::Written),
    };
    let wanted: BTreeMap<_, _> = old.symmetric_difference(&new.data()).map(change).collect();
    require(wanted.into_iter().eq(found), Violation::WrongDiff)
}

/// For a store that has nothing left to delete, and no request in flight.
pub fn compare_usage(store: &Store<Drive>) -> Outcome {
    let (world, infos) = (&store.device().0, store.images());
    let model = world.model.borrow();
    if world.is_damaged.get() || model.has_hidden_trees {
        return Ok(());
    }
    world.count("usage checks");
    let data: BTreeMap<_, _> = model
        .images
        .iter()
        .map(|(id, it)| (*id, it.data()))
        .collect();
    for info in &infos {
        let count = |others: &dyn Fn(ImageId) -> bool| {
            let is_shared = |block| {
                data.iter()
                    .any(|(id, it)| others(*id) && it.contains(block))
            };
            data[&info.id].iter().filter(|it| !is_shared(it)).count() as u64
        };
        let has_clones = infos.iter().filter(|it| it.parent == Some(info.id)).count() > 1;
        let own = count(&|other| Some(other) == info.parent);
        let exclusive = if has_clones {
            0
        } else {
            count(&|other| other != info.id)
        };
        let usage = store.usage(info.id).unwrap();
        let text = format!("{:?} has {usage:?}, not {own} and {exclusive}", info.id);
        require(
            (usage.own, usage.exclusive) == (own, exclusive),
            Violation::WrongUsage(text),
        )?;
    }
    Ok(())
}
