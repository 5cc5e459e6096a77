//! One history: a new store, some lives that end in crashes, and a last one that ends well.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use davit_store::{BLOCKS_PER_LEAF, Error, ImageId, ImportedImage, Kind, Store, Structure};

use crate::checks::{self, require};
use crate::clients;
use crate::drive::Drive;
use crate::model::{Action, Image, content};
use crate::profile::{Crash, Damage, Profile};
use crate::world::{Outcome, Stats, Stop, Violation, World};

/// No sound life takes so many steps.
const MAX_STEPS: u64 = 2_000_000;

pub fn run(seed: u64, profile: Profile, is_traced: bool) -> Result<Stats, Violation> {
    let world = Rc::new(World::new(seed, profile, is_traced));
    world.trace(format_args!("{:?}", world.profile));
    let outcome = lives(&world);
    match outcome {
        Ok(()) => Ok(world.stats.take()),
        Err(Violation::Refused("open", Error::Unreadable(Structure::Log)))
            if matches!(
                world.profile.damage,
                Some(Damage::LogPage | Damage::LastLogPage)
            ) && world.is_damaged.get() =>
        {
            Ok([("refused logs", 1)].into())
        }
        Err(violation) => Err(violation),
    }
}

fn lives(world: &Rc<World>) -> Result<(), Violation> {
    live(world, None, create(Drive(Rc::clone(world))))?;
    world.is_calm.set(false);
    for crash in &world.profile.crashes {
        // Some crashes come during recovery, and some where a flush is all that is missing.
        let (steps, flushes) = match world.number(..8) {
            0 => (world.number(..60), u64::MAX),
            1 | 2 => (MAX_STEPS, world.number(..5)),
            3 | 4 => (MAX_STEPS, world.number(..world.profile.uptime / 10)),
            _ => (world.number(..world.profile.uptime), u64::MAX),
        };
        world.flushes_left.set(flushes);
        live(world, Some(steps), serve(Drive(Rc::clone(world))))?;
        world.flushes_left.set(u64::MAX);
        if world.happens(300) {
            damage(world);
        }
        world.trace(format_args!("--- {crash:?}"));
        world.count("crashes");
        strike(world, *crash);
    }
    world.is_calm.set(true);
    live(world, None, finish(Drive(Rc::clone(world))))
}

fn strike(world: &World, crash: Crash) {
    let mut medium = world.medium.borrow_mut();
    medium.kill(world);
    if crash != Crash::Kill {
        medium.lose_cache(world);
        world.model.borrow_mut().may_have_lost = true;
    }
    match crash {
        Crash::PowerCut => world.tails[world.host.get()]
            .iter()
            .for_each(|it| it.store(0, Relaxed)),
        Crash::Move => world.host.update(|host| 1 - host),
        Crash::Kill | Crash::Reseat => {}
    }
}

/// Runs `main` and what it spawns, for some steps or to its end.
fn live(
    world: &Rc<World>,
    steps: Option<u64>,
    main: impl Future<Output = Outcome> + 'static,
) -> Result<(), Violation> {
    world.has_erred.set(false);
    world.outcome.take();
    let for_main = Rc::clone(world);
    world.scheduler.spawn(async move {
        let outcome = main.await;
        for_main.outcome.borrow_mut().get_or_insert(outcome);
    });
    let mut is_stalled = steps.is_none();
    for _ in 0..steps.unwrap_or(MAX_STEPS) {
        if !world.scheduler.step(&world.random) {
            is_stalled = true;
            break;
        }
        if world.outcome.borrow().is_some() {
            break;
        }
    }
    world.scheduler.clear();
    match world.outcome.take() {
        Some(Err(Stop::Violation(violation))) => Err(violation),
        None if is_stalled => Err(Violation::Stalled),
        _ => Ok(()),
    }
}

/// The life ends if the task fails.
fn spawn(store: &Rc<Store<Drive>>, task: impl AsyncFnOnce(&Store<Drive>) -> Outcome + 'static) {
    let store = Rc::clone(store);
    Rc::clone(&store.device().0).scheduler.spawn(async move {
        if let Err(stop) = task(&store).await {
            store
                .device()
                .0
                .outcome
                .borrow_mut()
                .get_or_insert(Err(stop));
        }
    });
}

/// With imported chunks, a snapshot has the first, and its volume the second in its place or beside it.
async fn create(drive: Drive) -> Outcome {
    let (world, mut images) = (Rc::clone(&drive.0), Vec::new());
    let (geometry, mut blocks) = (world.profile.geometry.clone(), Default::default());
    let mut unused = geometry.areas[0].clone();
    for index in 0..world.profile.imported_chunks as usize {
        let (kind, value) = (
            [Kind::Snapshot, Kind::Volume][index],
            world.scheduler.tick(),
        );
        let mut image = Image::new(kind, vec![index as u8], world.scheduler.tick());
        let leaf = world.pick(&world.profile.stretches).unwrap() / BLOCKS_PER_LEAF;
        image.blocks = blocks;
        for (block, place) in (leaf * BLOCKS_PER_LEAF..)
            .zip(unused.start..)
            .take(BLOCKS_PER_LEAF as usize)
        {
            world
                .medium
                .borrow_mut()
                .put(place, Rc::new(content(block, value)));
            image.begin(block, value);
            image.end(block, Some(0));
        }
        images.push(ImportedImage {
            parent: index.checked_sub(1),
            kind,
            record: image.record.clone(),
            chunks: vec![(leaf, Some(unused.start))],
        });
        (blocks, unused.start) = (image.blocks.clone(), unused.start + BLOCKS_PER_LEAF);
        world
            .model
            .borrow_mut()
            .images
            .insert(ImageId(index as u64 + 1), image);
    }
    let imported = davit_store::import(drive, geometry, &[unused], &images, world.number(..)).await;
    imported.map_err(world.unexpected("import"))
}

async fn open(drive: Drive) -> Outcome<Rc<Store<Drive>>> {
    let world = Rc::clone(&drive.0);
    let geometry = world.geometry.borrow().clone();
    let store = Store::open(drive, geometry, world.profile.settings, world.number(..)).await;
    let store = Rc::new(store.map_err(world.unexpected("open"))?);
    checks::compare_images(&store)?;
    spawn(&store, async |store| match store.run().await {
        Error::Closed => Ok(()),
        cause => Err(store.device().0.unexpected("run")(cause)),
    });
    for image in store.images() {
        checks::settle(&store, image.id).await?;
    }
    Ok(store)
}

async fn work(store: &Rc<Store<Drive>>) {
    let world = &store.device().0;
    let running = Rc::new(Cell::new(world.profile.clients + 1));
    for index in 0..running.get() {
        let running = Rc::clone(&running);
        spawn(store, async move |store| {
            match index {
                0 => clients::operator(store).await?,
                _ => clients::client(store).await?,
            }
            running.update(|it| it - 1);
            Ok(())
        });
    }
    while running.get() > 0 {
        world.scheduler.sleep(2000).await;
    }
}

async fn serve(drive: Drive) -> Outcome {
    let store = open(drive).await?;
    spawn(&store, async |store| {
        let world = &store.device().0;
        world
            .scheduler
            .sleep(world.number(..10 * world.profile.uptime))
            .await;
        world.has_all_checksums.set(store.unchecked_blocks() == 0);
        damage(world);
        Ok(())
    });
    let world = &store.device().0;
    world.steps_left.update(|it| it.max(10));
    work(&store).await;
    Ok(())
}

fn damage(world: &World) {
    if let Some(damage) = world.profile.damage
        && !world.is_damaged.get()
        && world.has_all_checksums.get()
    {
        let is_damaged = world.medium.borrow_mut().damage(world, damage).is_some();
        world.is_damaged.set(is_damaged);
    }
}

/// After the last steps, all is deleted, and all space must come back.
async fn finish(drive: Drive) -> Outcome {
    let world = Rc::clone(&drive.0);
    check(&drive).await?;
    let store = open(drive.clone()).await?;
    work(&store).await;
    for image in store.images() {
        checks::settle(&store, image.id).await?;
    }
    loop {
        store
            .checkpoint()
            .await
            .map_err(world.unexpected("checkpoint"))?;
        if store.is_deleting() {
            continue;
        }
        checks::compare_usage(&store)?;
        match world.pick(store.images()) {
            Some(image) if world.happens(900) => {
                clients::command(&store, Action::Delete(image.id)).await?
            }
            _ => break,
        }
    }
    store.close().await.map_err(world.unexpected("close"))?;
    check(&drive).await
}

async fn check(drive: &Drive) -> Outcome {
    let world = &drive.0;
    let geometry = world.geometry.borrow().clone();
    let report = davit_store::check(drive.clone(), geometry, world.profile.settings).await;
    let report = report.map_err(world.unexpected("open"))?;
    let is_whole =
        report.leaked == 0 && report.damaged.is_empty() && report.damaged_structures.is_empty();
    let is_sound = report.misallocated == 0 && (is_whole || world.is_damaged.get());
    let text = format!(
        "{:?}",
        davit_store::Report {
            images: Vec::new(),
            ..report
        }
    );
    require(is_sound, Violation::WrongAllocation(text))
}
