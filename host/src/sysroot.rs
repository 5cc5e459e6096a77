//! The folder that stands for a host's `/`.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{fs, io};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) const ANSWERS_FILE: &str = "davit-capture.json";
const ANSWERS_VERSION: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum HostError {
    #[error("{}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("{} is missing; a sysroot holds a host's sys/, proc/ and dev/", .0.display())]
    Missing(PathBuf),
    #[error("{} holds {text:?}, which was not expected", path.display())]
    Unexpected { path: PathBuf, text: String },
    #[error("the capture has version {0}; read it with the newer Davit that made it")]
    NewerCapture(u32),
    #[error(transparent)]
    Hugepages(#[from] davit_hugepages::Error),
}

/// What a capture holds in place of things that are not files, or not fit to be copied.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Answers {
    version: u32,
    #[serde(default)]
    answers: BTreeMap<String, Value>,
}

/// Reads a host, and remembers what it read so that a capture can hold exactly that.
#[derive(Debug)]
pub(crate) struct Sysroot {
    pub root: PathBuf,
    pub visited: RefCell<BTreeSet<PathBuf>>,
    pub answers: RefCell<Answers>,
}

pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> HostError {
    move |source| HostError::Io {
        path: path.to_owned(),
        source,
    }
}

/// A device can go between listing and reading, and sysfs has several ways of saying so.
fn unless_gone<T>(path: &Path, result: io::Result<T>) -> Result<Option<T>, HostError> {
    const GONE: [i32; 4] = [libc::ENOENT, libc::ENOTDIR, libc::ENODEV, libc::ENXIO];
    match result {
        Err(error) if error.raw_os_error().is_some_and(|it| GONE.contains(&it)) => Ok(None),
        other => other.map(Some).map_err(at(path)),
    }
}

impl Sysroot {
    /// Each one sees the host anew; none is kept across a change.
    pub fn open(root: &Path) -> Result<Self, HostError> {
        let root = root.canonicalize().map_err(at(root))?;
        let path = root.join(ANSWERS_FILE);
        let stored = if root == Path::new("/") {
            None
        } else {
            unless_gone(&path, fs::read(&path))?
        };
        let answers = match stored {
            Some(json) => serde_json::from_slice(&json).map_err(|error| at(&path)(error.into()))?,
            None => Answers {
                version: ANSWERS_VERSION,
                answers: BTreeMap::new(),
            },
        };
        if answers.version > ANSWERS_VERSION {
            return Err(HostError::NewerCapture(answers.version));
        }
        Ok(Self {
            root,
            visited: RefCell::default(),
            answers: answers.into(),
        })
    }

    pub fn is_live(&self) -> bool {
        self.root == Path::new("/")
    }

    /// The full path of `path`, which a capture will include.
    pub fn visit(&self, path: impl AsRef<Path>) -> PathBuf {
        self.visited.borrow_mut().insert(path.as_ref().to_owned());
        self.root.join(path)
    }

    pub fn exists(&self, path: &str) -> bool {
        self.visit(path).exists()
    }

    /// The text of a file, without padding.
    pub fn text(&self, path: &str) -> Result<Option<String>, HostError> {
        self.visit(path);
        self.private_text(path)
    }

    /// Like [`Self::text`], for a file that stays out of captures.
    pub fn private_text(&self, path: &str) -> Result<Option<String>, HostError> {
        let path = self.root.join(path);
        let bytes = unless_gone(&path, fs::read(&path))?;
        let padding = |c: char| c.is_whitespace() || c == '\0';
        Ok(bytes.map(|bytes| {
            String::from_utf8_lossy(&bytes)
                .trim_matches(padding)
                .to_owned()
        }))
    }

    pub fn value<T: FromStr>(&self, path: &str) -> Result<Option<T>, HostError> {
        self.text(path)?
            .map(|text| self.parse(path, &text))
            .transpose()
    }

    /// The value on the line of a file such as `meminfo` that has `key:`.
    pub fn field(&self, path: &str, key: &str) -> Result<Option<String>, HostError> {
        let text = self.text(path)?.unwrap_or_default();
        let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
        let found = pairs.find(|(name, _)| name.split_whitespace().last() == Some(key));
        Ok(found.map(|(_, value)| value.trim().to_owned()))
    }

    pub fn parse<T: FromStr>(&self, path: &str, text: &str) -> Result<T, HostError> {
        text.parse().map_err(|_| HostError::Unexpected {
            path: self.root.join(path),
            text: text.to_owned(),
        })
    }

    pub fn missing(&self, path: &str) -> HostError {
        HostError::Missing(self.root.join(path))
    }

    /// The sorted names in a folder. A capture holds only those that are then visited.
    pub fn list(&self, folder: &str) -> Result<Vec<String>, HostError> {
        let folder = self.visit(folder);
        let mut names = Vec::new();
        let entries = unless_gone(&folder, fs::read_dir(&folder))?;
        for entry in entries.into_iter().flatten() {
            let name = entry.map_err(at(&folder))?.file_name();
            names.push(name.to_string_lossy().into_owned());
        }
        names.sort_unstable();
        Ok(names)
    }

    /// The last part of a link's target.
    pub fn link_name(&self, path: &str) -> Result<Option<String>, HostError> {
        let path = self.visit(path);
        let target = unless_gone(&path, fs::read_link(&path))?;
        Ok(target.and_then(|target| Some(target.file_name()?.to_string_lossy().into_owned())))
    }

    /// The answer that was captured for `question`, or else the one that `find` gives.
    pub fn ask<T: Serialize + DeserializeOwned>(
        &self,
        question: &str,
        find: impl FnOnce() -> Result<T, HostError>,
    ) -> Result<T, HostError> {
        let malformed = |error: serde_json::Error| at(&self.root.join(ANSWERS_FILE))(error.into());
        if let Some(answer) = self.answers.borrow().answers.get(question) {
            return T::deserialize(answer).map_err(malformed);
        }
        let answer = find()?;
        let value = serde_json::to_value(&answer).map_err(malformed)?;
        self.answers
            .borrow_mut()
            .answers
            .insert(question.to_owned(), value);
        Ok(answer)
    }
}
