//! The notes that an agent keeps as a witness. Only the leading controller writes them, so they are
//! read once for each link.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use davit_api::membership::Membership;
use davit_api::witness::Note;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use uuid::Uuid;

use crate::names;

/// For this long, an agent that could not store a note is not asked again.
const PAUSE: Duration = Duration::from_secs(30);

/// A note without its manifests.
#[derive(Clone, Debug)]
pub struct Summary {
    pub name: String,
    pub membership: Option<Membership>,
    pub hosts: Vec<(Uuid, String)>,
    /// The claim that its PersistentVolume is reserved for, as `NAMESPACE/NAME`.
    claim: Option<String>,
    digest: Digest,
}

/// An agent keeps a note's PersistentVolume when a later one has none, so that counts apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Digest {
    persistent_volume: Option<Uuid>,
    rest: Uuid,
}

#[derive(Debug, Default)]
pub struct Notes {
    /// False for an agent that is too old to keep any.
    is_witness: bool,
    held: BTreeMap<Uuid, Arc<Summary>>,
    /// By the hash of each name and of each claim.
    index: BTreeSet<(u64, Uuid)>,
    hasher: RandomState,
    sent: HashMap<Uuid, Sending>,
    failed_at: Option<Instant>,
}

/// The latest note that is on its way.
#[derive(Debug, Default)]
struct Sending {
    name: String,
    digest: Digest,
    turn: Arc<Mutex<()>>,
}

impl Digest {
    fn of(note: &Note) -> Self {
        let is_pv = |it: &&Value| it["kind"] == "PersistentVolume";
        let (pv, others): (Vec<_>, Vec<_>) = note.manifests.iter().partition(is_pv);
        let rest = json!([note.name, note.membership, note.hosts, others]);
        Self {
            persistent_volume: pv.first().map(|it| names::derive(&[&it.to_string()])),
            rest: names::derive(&[&rest.to_string()]),
        }
    }

    /// What an agent that holds `held` makes of it.
    fn over(self, held: Self) -> Self {
        Self {
            persistent_volume: self.persistent_volume.or(held.persistent_volume),
            ..self
        }
    }
}

impl Summary {
    pub fn of(note: &Note) -> Arc<Self> {
        Arc::new(Self {
            name: note.name.to_string(),
            membership: note.membership.clone(),
            hosts: note.hosts.clone().into_iter().collect(),
            claim: note.manifests.iter().find_map(reserving_claim),
            digest: Digest::of(note),
        })
    }

    pub fn epoch(&self) -> Option<u64> {
        self.membership.as_ref().map(|membership| membership.epoch)
    }

    fn keys(&self) -> impl Iterator<Item = &String> {
        [&self.name].into_iter().chain(&self.claim)
    }
}

/// One with a UID has released the volume.
fn reserving_claim(manifest: &Value) -> Option<String> {
    let claim = Some(&manifest["spec"]["claimRef"]).filter(|it| it["uid"].is_null())?;
    let (namespace, name) = (claim["namespace"].as_str()?, claim["name"].as_str()?);
    Some(format!("{namespace}/{name}"))
}

impl Notes {
    pub fn new(all: &BTreeMap<Uuid, Note>) -> Self {
        let mut notes = Self {
            is_witness: true,
            ..Self::default()
        };
        for (uuid, note) in all {
            notes.insert(*uuid, Summary::of(note));
        }
        notes
    }

    pub fn get(&self, uuid: Uuid) -> Option<&Arc<Summary>> {
        self.held.get(&uuid)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Uuid, &Arc<Summary>)> {
        self.held.iter().map(|(uuid, note)| (*uuid, note))
    }

    /// `key` is a name on the agents, or that of a claim.
    pub fn find(&self, key: &str) -> impl Iterator<Item = (Uuid, &Arc<Summary>)> {
        let hash = self.hasher.hash_one(key);
        let alike = self.index.range((hash, Uuid::nil())..=(hash, Uuid::max()));
        (alike.filter_map(|(_, uuid)| Some((*uuid, self.get(*uuid)?))))
            .filter(move |it| it.1.keys().any(|it| it == key))
    }

    fn insert(&mut self, uuid: Uuid, mut note: Arc<Summary>) {
        if let Some(held) = (self.get(uuid)).filter(|it| note.digest.over(it.digest) != note.digest)
        {
            let note = Arc::make_mut(&mut note);
            (note.claim, note.digest) = (held.claim.clone(), note.digest.over(held.digest));
        }
        self.remove(uuid);
        (self.index).extend(note.keys().map(|key| (self.hasher.hash_one(key), uuid)));
        self.held.insert(uuid, note);
    }

    pub(super) fn remove(&mut self, uuid: Uuid) {
        if let Some(note) = self.held.remove(&uuid) {
            for key in note.keys() {
                self.index.remove(&(self.hasher.hash_one(key), uuid));
            }
        }
    }

    pub(super) fn begin_sending(&mut self, uuid: Uuid, note: &Summary) -> Option<Arc<Mutex<()>>> {
        let sent = self.sent.get(&uuid).map(|it| it.digest);
        let known = sent.or(self.get(uuid).map(|it| it.digest));
        if !self.are_taken() || known.is_some_and(|it| note.digest.over(it) == it) {
            return None;
        }
        let sending = self.sent.entry(uuid).or_default();
        (sending.name, sending.digest) = (note.name.clone(), note.digest);
        Some(sending.turn.clone())
    }

    pub(super) fn is_latest(&self, uuid: Uuid, note: &Summary) -> bool {
        self.sent
            .get(&uuid)
            .is_some_and(|it| it.digest == note.digest)
    }

    pub(super) fn finish_sending(&mut self, uuid: Uuid, note: Arc<Summary>, is_stored: bool) {
        if self.is_latest(uuid, &note) {
            self.sent.remove(&uuid);
        }
        if !is_stored {
            self.failed_at = Some(Instant::now());
        } else if self.get(uuid).is_none_or(|it| it.epoch() <= note.epoch()) {
            self.insert(uuid, note);
        }
    }

    /// That in the note which it has or is about to. A copy in another cluster has another.
    pub fn name_of(&self, uuid: Uuid) -> Option<&str> {
        let sent = self.sent.get(&uuid).map(|it| &*it.name);
        sent.or(self.get(uuid).map(|it| &*it.name))
    }

    pub fn are_taken(&self) -> bool {
        self.is_witness && self.failed_at.is_none_or(|at| at.elapsed() > PAUSE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_without_its_persistent_volume_is_no_news_and_leaves_the_claim() {
        let note = |size: u8, claim: Option<&str>| {
            let pv = claim.map(|name| json!({"kind": "PersistentVolume", "spec": {"claimRef": {"namespace": "app", "name": name}}}));
            let manifests = Vec::from_iter(
                [json!({"kind": "Volume", "size": size})]
                    .into_iter()
                    .chain(pv),
            );
            let note = json!({"name": "v.davit", "hosts": {}, "manifests": manifests});
            serde_json::from_value::<Note>(note).unwrap()
        };
        let uuid = Uuid::nil();
        let is_news = |later: Note| {
            let mut notes = Notes::new(&[(uuid, note(1, Some("data")))].into());
            let is_sent = notes.begin_sending(uuid, &Summary::of(&later)).is_some();
            notes.insert(uuid, Summary::of(&later));
            (is_sent, notes.find("app/data").count())
        };
        assert_eq!(is_news(note(1, None)), (false, 1));
        assert_eq!(is_news(note(2, None)), (true, 1));
        assert_eq!(is_news(note(1, Some("other"))), (true, 0));
    }
}
