//! Clients that read and write, and an operator who sends one command at a time.

use std::ops::Range;

use davit_store::{BLOCKS_PER_LEAF, DeviceError, Error, ImageId, Kind, MAX_BLOCKS, Scope, Store};

use crate::checks::{self, require};
use crate::drive::Drive;
use crate::model::{Action, Command, Image, content};
use crate::world::{Outcome, Violation, World};

const MAX_IMAGES: usize = 9;

pub async fn client(store: &Store<Drive>) -> Outcome {
    let world = &*store.device().0;
    while let Some(left) = world.steps_left.get().checked_sub(1) {
        world.steps_left.set(left);
        let longest = if world.happens(world.profile.pauses) {
            15_000
        } else {
            10
        };
        world.scheduler.sleep(world.number(..longest)).await;
        let is_read = world.happens(300);
        let Some(id) = pick(world, |it| is_read || it.kind == Kind::Volume)
            .filter(|it| !is_reverting(world, *it))
        else {
            continue;
        };
        let length = world.number(1..=world.profile.settings.largest_write);
        let first = world.pick(&world.profile.stretches).unwrap()
            + world.number(..=world.profile.stretch - length);
        let blocks = first..first + length;
        change_image(world, id, |it| it.users += 1);
        if is_read {
            read(store, id, blocks).await?;
        } else if world.happens(world.profile.flushes) {
            flush(store, id).await?;
        } else if world.happens(world.profile.trims) {
            trim(store, id, blocks).await?;
        } else {
            write(store, id, blocks).await?;
        }
        change_image(world, id, |it| it.users -= 1);
    }
    Ok(())
}

fn pick(world: &World, is_fit: impl Fn(&Image) -> bool) -> Option<ImageId> {
    let images = &world.model.borrow().images;
    let fit = images
        .iter()
        .filter(|(_, it)| it.unsettled.is_none() && is_fit(it));
    world.pick(fit.map(|(id, _)| *id))
}

fn action(world: &World) -> Option<Action> {
    world.model.borrow().command.as_ref().map(|it| it.action)
}

fn is_reverting(world: &World, id: ImageId) -> bool {
    matches!(action(world), Some(Action::Revert(volume, _)) if volume == id)
}

/// `None` if the image has been deleted.
fn change_image<T>(world: &World, id: ImageId, change: impl FnOnce(&mut Image) -> T) -> Option<T> {
    world.model.borrow_mut().images.get_mut(&id).map(change)
}

fn is_deleted(world: &World, id: ImageId) -> bool {
    action(world) == Some(Action::Delete(id)) || !world.model.borrow().images.contains_key(&id)
}

async fn read(store: &Store<Drive>, id: ImageId, blocks: Range<u64>) -> Outcome {
    let world = &*store.device().0;
    let sent = world.scheduler.tick();
    let Some(found) = checks::read(store, id, blocks).await? else {
        return require(is_deleted(world, id), Violation::WrongImages);
    };
    world.count("reads");
    for (block, value) in found {
        let is_allowed = change_image(world, id, |it| it.find(block, value, sent).is_some());
        require(
            is_allowed != Some(false),
            Violation::WrongData { image: id, block },
        )?;
    }
    Ok(())
}

async fn flush(store: &Store<Drive>, id: ImageId) -> Outcome {
    let world = &*store.device().0;
    let sent = world.scheduler.tick();
    match store.flush(id).await {
        Ok(()) => _ = change_image(world, id, |it| it.flushed_at = it.flushed_at.max(sent)),
        Err(Error::NotFound(_)) if is_deleted(world, id) => {}
        Err(error) => return Err(world.unexpected("flush")(error)),
    }
    world.trace(format_args!("{id:?} is flushed as of {sent}"));
    Ok(())
}

/// Whether no snapshot can have had these blocks, all the time since `sent`.
fn is_own(world: &World, id: ImageId, mut blocks: Range<u64>, sent: u64) -> bool {
    let is_written = |image: &mut Image| {
        blocks.all(|block| {
            let mut answered = image
                .versions(block)
                .iter()
                .filter(|it| it.answered.is_some_and(|it| it < sent));
            answered
                .next_back()
                .is_some_and(|it| it.value > image.shared_at)
        })
    };
    change_image(world, id, is_written) == Some(true)
        && action(world) != Some(Action::Snapshot(id))
        && !world.is_damaged.get()
}

async fn write(store: &Store<Drive>, id: ImageId, blocks: Range<u64>) -> Outcome {
    let world = &*store.device().0;
    let value = world.scheduler.tick();
    if change_image(world, id, |it| it.is_changing(blocks.clone())) != Some(false) {
        return Ok(());
    }
    change_image(world, id, |it| {
        blocks.clone().for_each(|block| it.begin(block, value))
    });
    world
        .model
        .borrow_mut()
        .writes
        .insert(value, blocks.clone());
    world.trace(format_args!("{id:?} writes {value} to {blocks:?}"));
    let pages: Vec<_> = blocks.clone().map(|block| content(block, value)).collect();
    let durable = value.is_multiple_of(8);
    let (result, _) = (store.write(id, blocks.start, pages.into_flattened(), durable)).await;
    world.trace(format_args!("{id:?} has written {value}: {result:?}"));
    match &result {
        Ok(()) => world.count("writes"),
        Err(Error::NotFound(_)) if is_deleted(world, id) => {}
        Err(Error::NoSpace) if !is_own(world, id, blocks.clone(), value) => world.count("full"),
        // The store goes on if only this write's data has failed.
        Err(Error::Device(DeviceError::Io)) if store.trim(id, 0..0).await.is_ok() => {}
        Err(error) => return Err(world.unexpected("write")(error.clone())),
    }
    let answered = result.ok().map(|()| world.scheduler.tick());
    change_image(world, id, |it| {
        blocks.for_each(|block| it.end(block, answered))
    });
    Ok(())
}

async fn trim(store: &Store<Drive>, id: ImageId, mut blocks: Range<u64>) -> Outcome {
    let world = &*store.device().0;
    let leaf = blocks.start - blocks.start % BLOCKS_PER_LEAF;
    // The model reads back only the stretches, so a wide trim must have no imported blocks.
    match world.number(..4) {
        _ if world.profile.imported_chunks > 0 => {}
        0 => blocks = leaf..leaf + BLOCKS_PER_LEAF,
        1 => blocks = 0..MAX_BLOCKS,
        _ => {}
    }
    let (sent, stretches) = (world.scheduler.tick(), world.profile.stretches.iter());
    let used = stretches.flat_map(|first| *first..first + world.profile.stretch);
    let used: Vec<_> = used.filter(|block| blocks.contains(block)).collect();
    if change_image(world, id, |it| it.is_changing(blocks.clone())) != Some(false) {
        return Ok(());
    }
    change_image(world, id, |it| {
        used.iter().for_each(|block| it.begin(*block, 0))
    });
    world.trace(format_args!("{id:?} trims {blocks:?}"));
    let result = store.trim(id, blocks.clone()).await;
    world.trace(format_args!("{id:?} has trimmed {blocks:?}: {result:?}"));
    match result {
        Ok(()) => world.count("trims"),
        // It may have trimmed some leaves. The blocks stay unknown until they are read back.
        Err(Error::NotFound(_)) if is_deleted(world, id) => return Ok(()),
        Err(Error::NoSpace) if !is_own(world, id, blocks, sent) => {
            world.count("refused trims");
            return Ok(());
        }
        Err(error) => return Err(world.unexpected("trim")(error)),
    }
    let answered = Some(world.scheduler.tick());
    change_image(world, id, |it| {
        used.iter().for_each(|block| it.end(*block, answered))
    });
    Ok(())
}

pub async fn operator(store: &Store<Drive>) -> Outcome {
    let world = &*store.device().0;
    while world.steps_left.get() > 0 {
        let snapshot = || pick(world, |it| it.kind == Kind::Snapshot);
        let volume = || pick(world, |it| it.kind == Kind::Volume);
        let is_crowded = world.model.borrow().images.len() >= MAX_IMAGES;
        let action = match world.number(..20) {
            _ if volume().is_none() && !is_crowded => Some(Action::Create(snapshot())),
            _ if is_crowded => pick(world, |_| true).map(Action::Delete),
            0 => Some(Action::Create(None)),
            1 => Some(Action::Create(snapshot())),
            2..8 => volume().map(Action::Snapshot),
            8..11 => snapshot().map(Action::Delete),
            11 => volume().map(Action::Delete),
            12 => (pick(world, |it| it.kind == Kind::Volume && it.users == 0).zip(snapshot()))
                .map(|(volume, to)| Action::Revert(volume, to)),
            13 => pick(world, |_| true).map(Action::Update),
            _ => None,
        };
        match action {
            Some(action) => command(store, action).await?,
            None => maintain(store).await?,
        }
        world
            .scheduler
            .sleep(world.number(..world.profile.command_pause))
            .await;
    }
    Ok(())
}

/// Nearly a quarter of the smallest tail.
const LONG_RECORD: usize = 16 << 10;

pub async fn command(store: &Store<Drive>, action: Action) -> Outcome {
    let world = &*store.device().0;
    let sent = world.scheduler.tick();
    let mut record = sent.to_le_bytes().to_vec();
    record.resize(
        if world.happens(world.profile.long_records) {
            LONG_RECORD
        } else {
            8
        },
        (sent % 2) as u8,
    );
    let command = Command {
        action,
        record: record.clone(),
        sent,
    };
    world.model.borrow_mut().command = Some(command.clone());
    world.trace(format_args!("{action:?} at {sent}"));
    let result = match action {
        Action::Create(origin) => store.create(origin, record).await,
        Action::Snapshot(volume) => store.snapshot(volume, record).await,
        Action::Revert(volume, to) => store.revert(volume, to, record).await.map(|()| volume),
        Action::Update(image) => store.update(image, record).await.map(|()| image),
        Action::Delete(image) => {
            let children = store
                .images()
                .into_iter()
                .filter(|it| it.parent == Some(image));
            world.model.borrow_mut().has_hidden_trees |= children.count() > 1;
            store.delete(image).await.map(|()| image)
        }
    };
    world.trace(format_args!("{action:?} gives {result:?}"));
    match result {
        Err(Error::NoSpace) if !matches!(action, Action::Delete(_)) => {
            world.model.borrow_mut().command = None;
            Ok(())
        }
        Err(error) => Err(world.unexpected("command")(error)),
        Ok(id) => {
            world.count("commands");
            world.model.borrow_mut().command = None;
            (world.model.borrow_mut()).carry_out(command, id, world.scheduler.tick());
            match action {
                Action::Snapshot(_) => checks::settle(store, id).await,
                _ => Ok(()),
            }
        }
    }
}

async fn maintain(store: &Store<Drive>) -> Outcome {
    let world = &*store.device().0;
    let snapshot = || pick(world, |it| it.kind == Kind::Snapshot);
    match (world.number(..6), snapshot()) {
        _ if store.unchecked_blocks() > 0 && world.happens(500) => {
            match store.checksum_imported().await {
                Err(Error::NoSpace) => Ok(()),
                result => result.map_err(world.unexpected("checksums")),
            }
        }
        (0 | 1, Some(image)) => checks::compare_diff(store, image, snapshot()).await,
        (2, _) => scrub(store).await,
        (4, _) => (store.erase_old_records().await).map_err(world.unexpected("erase")),
        (3, _) => {
            let (growth, mut geometry) = (&world.profile.growth, world.geometry.borrow_mut());
            if growth.is_empty() || geometry.areas.contains(growth) {
                return Ok(());
            }
            geometry.areas.push(growth.clone());
            store.grow(growth.clone()).map_err(world.unexpected("grow"))
        }
        _ => store
            .checkpoint()
            .await
            .map_err(world.unexpected("checkpoint")),
    }
}

async fn scrub(store: &Store<Drive>) -> Outcome {
    let (world, mut next) = (&*store.device().0, 0);
    let Some(image) = pick(world, |_| true) else {
        return Ok(());
    };
    while next < MAX_BLOCKS {
        let scrubbed = store.scrub(image, Scope::All, next).await;
        let scrubbed = scrubbed.map_err(world.unexpected("scrub"))?;
        for blocks in scrubbed.damaged {
            world.note_damage(image, blocks.start)?;
            world.note_damage(image, blocks.end - 1)?;
        }
        next = scrubbed.end;
    }
    Ok(())
}
