//! A client that keeps a connection to each path of a Volume, as the CSI driver has the kernel do.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{Api, CLIENT_NQN, Namespace};
use crate::{DISCONNECTED, Initiator, Status, Volume};

/// A path that is silent for this long is given up, as with the driver's keep-alive timeout.
const SILENCE: Duration = Duration::from_secs(3);
const KEEP_ALIVE: Duration = Duration::from_secs(10);
const LOOK_AGAIN: Duration = Duration::from_millis(250);
const ABORTED_WITH_ITS_QUEUE: Status = 0x08;

type Path = Mutex<Option<Initiator>>;
type Paths = Mutex<BTreeMap<String, Arc<Path>>>;

pub struct Multipath {
    paths: Arc<Paths>,
    current: usize,
    /// How often a request had to be sent again.
    pub retries: u64,
}

impl Multipath {
    pub fn new(ns: &Namespace, volume: &str) -> Self {
        let (paths, volumes) = (Arc::default(), ns.path("volumes"));
        let mut names = BTreeSet::from([volume.to_owned()]);
        let (weak, api) = (Arc::downgrade(&paths), Api::connect());
        thread::spawn(move || {
            while let Some(paths) = weak.upgrade() {
                follow(&paths, &joint_status(&api, &volumes, &mut names));
                drop(paths);
                thread::sleep(LOOK_AGAIN);
            }
        });
        Self::over(paths)
    }

    /// For a lone host's volume, whose paths never change.
    pub fn to(volume: &Volume) -> Self {
        let paths = Arc::<Paths>::default();
        follow(&paths, &volume.0);
        Self::over(paths)
    }

    fn over(paths: Arc<Paths>) -> Self {
        Self {
            paths,
            current: 0,
            retries: 0,
        }
    }

    /// Tries one path after another. An error that a kernel would pass on is a panic.
    #[track_caller]
    pub fn run<T>(&mut self, request: impl Fn(&mut Initiator) -> Result<T, Status>) -> T {
        let deadline = Instant::now() + Duration::from_secs(120);
        loop {
            let paths: Vec<_> = self.paths.lock().unwrap().values().cloned().collect();
            if let Some(path) = paths.get(self.current % paths.len().max(1)) {
                let mut path = path.lock().unwrap();
                match path.as_mut().map(&request) {
                    Some(Ok(answer)) => return answer,
                    Some(Err(DISCONNECTED | ABORTED_WITH_ITS_QUEUE)) => *path = None,
                    Some(Err(status)) => assert_eq!(status >> 8, 3, "an I/O error: {status:#x}"),
                    None => {}
                }
            }
            assert!(Instant::now() < deadline, "no path serves the volume");
            (self.current, self.retries) = (self.current + 1, self.retries + 1);
            thread::sleep(Duration::from_millis(2));
        }
    }
}

/// A replicated volume has the paths of each copy that admits clients. `names` gains its copies.
fn joint_status(api: &Api, volumes: &str, names: &mut BTreeSet<String>) -> Value {
    let (mut nqn, mut connections) = (Value::Null, Vec::new());
    for name in names.clone() {
        let volume = api.get(&format!("{volumes}/{name}"));
        let (other, status) = (volume["spec"]["counterpart"].as_str(), &volume["status"]);
        names.extend(other.and_then(|it| Some(it.split_once('/')?.1.to_owned())));
        if status["nqn"].is_string() && (other.is_none() || status["allowedHosts"].is_array()) {
            nqn = status["nqn"].clone();
            connections.extend(
                status["connections"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .cloned(),
            );
        }
    }
    json!({"nqn": nqn, "connections": connections})
}

fn follow(paths: &Paths, status: &Value) {
    let wanted = status["connections"].as_array().into_iter().flatten();
    let wanted: BTreeMap<_, _> = wanted.map(|it| (it.to_string(), it)).collect();
    let mut paths = paths.lock().unwrap();
    paths.retain(|key, _| wanted.contains_key(key));
    for (key, address) in wanted {
        paths.entry(key).or_insert_with(|| {
            let path = Arc::default();
            let volume = Volume(json!({"nqn": status["nqn"], "connections": [address]}));
            let weak = Arc::downgrade(&path);
            thread::spawn(move || keep(&weak, &volume));
            path
        });
    }
}

/// The lock is not held while it waits, since a dead path must not hold up the others.
fn keep(path: &Weak<Path>, volume: &Volume) {
    let mut asked = Instant::now();
    while let Some(path) = path.upgrade() {
        if path.lock().unwrap().is_none() {
            let new = Initiator::with_limit(volume, CLIENT_NQN, KEEP_ALIVE, SILENCE);
            *path.lock().unwrap() = new.ok();
        } else if asked.elapsed() > Duration::from_secs(1) {
            let mut taken = path.lock().unwrap().take();
            taken.take_if(|it| !it.is_alive());
            (*path.lock().unwrap(), asked) = (taken, Instant::now());
        }
        drop(path);
        thread::sleep(LOOK_AGAIN);
    }
}
