//! A client that writes, flushes and checks what it reads, until it is told to stop.

use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::{Multipath, Namespace};
use crate::{BLOCK, MIB, assert_same, noise, wait_until};

/// It leaves the first MiB alone.
const START: usize = MIB;
/// The blocks lie this far apart, so that a volume of 16 MiB has them in all of its regions.
const STRIDE: usize = 128 << 10;
const BLOCKS: usize = 120;

pub struct Load {
    progress: Arc<Mutex<Progress>>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Progress {
    rounds: u64,
    longest_pause: Duration,
    must_stop: bool,
}

impl Load {
    /// The volume has 16 MiB or more, and nothing but its first MiB has been written.
    pub fn start(ns: &Namespace, volume: &str) -> Self {
        Self::through(Multipath::new(ns, volume))
    }

    pub fn through(client: Multipath) -> Self {
        let progress = Arc::default();
        let shared = Arc::clone(&progress);
        let thread = Some(thread::spawn(move || work(client, &shared)));
        let load = Self { progress, thread };
        load.goes_on();
        load
    }

    /// Waits for rounds that have begun after this call.
    #[track_caller]
    pub fn goes_on(&self) {
        let rounds = || self.progress.lock().unwrap().rounds;
        let before = rounds();
        wait_until("I/O", || {
            assert!(
                !self.thread.as_ref().unwrap().is_finished(),
                "the client has failed"
            );
            rounds() > before + 5
        });
    }

    /// The longest that a request has taken since the last call.
    pub fn longest_pause(&self) -> Duration {
        std::mem::take(&mut self.progress.lock().unwrap().longest_pause)
    }

    /// Reads everything back.
    #[track_caller]
    pub fn finish(mut self) {
        self.goes_on();
        self.progress.lock().unwrap().must_stop = true;
        self.thread.take().unwrap().join().unwrap();
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.progress.lock().unwrap().must_stop = true;
    }
}

fn work(mut client: Multipath, progress: &Mutex<Progress>) {
    let offset = |block: usize| START + block * STRIDE;
    let mut flushed = vec![vec![0; BLOCK]; BLOCKS];
    let timed = |request: &mut dyn FnMut()| {
        let start = Instant::now();
        request();
        let longest = &mut progress.lock().unwrap().longest_pause;
        *longest = start.elapsed().max(*longest);
    };
    while !progress.lock().unwrap().must_stop {
        let [block, other, loose] = [(); 3].map(|()| fastrand::usize(..BLOCKS));
        let data = noise(fastrand::u64(..), BLOCK);
        // A flush on another connection says nothing of a write, whose cache may be gone.
        let mut retries = None;
        while retries.replace(client.retries) != Some(client.retries) {
            timed(&mut || client.run(|it| it.write(offset(block), &data)));
            timed(&mut || client.run(|it| it.flush()));
        }
        // This one may be lost, but not by one leg alone.
        timed(&mut || client.run(|it| it.write(offset(loose) + BLOCK, &data)));
        flushed[block] = data;
        for block in [block, other] {
            timed(&mut || {
                assert_same(
                    &client.run(|it| it.read(offset(block), BLOCK)),
                    &flushed[block],
                )
            });
        }
        progress.lock().unwrap().rounds += 1;
        thread::sleep(Duration::from_millis(10));
    }
    for (block, data) in flushed.iter().enumerate() {
        assert_same(&client.run(|it| it.read(offset(block), BLOCK)), data);
    }
}
