//! A bucket that is a folder on a file system, with a file for each object.
//!
//! `object_store` has such a store, but its listings skip files that they fail to examine, and it
//! takes a file system that is not mounted for an empty one. Garbage collection must do neither.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use object_store::PutPayload;
use rustix::fs::{
    AtFlags, StatxAttributes, StatxFlags, Timespec, Timestamps, UTIME_NOW, futimens, statx,
};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use uuid::Uuid;

use crate::REQUEST_LIMIT;
use crate::backend::{Backend, MAX_OBJECT_SIZE, ObjectInfo, Tier};
use crate::store_error::{StoreError, StoreResult};

/// An object is written here, and gets its name once it is complete. No store's folder has this name.
const TEMP_FOLDER: &str = "~drafts";
/// By then its writer has surely died.
const TEMP_FILE_LIFETIME: Duration = Duration::from_secs(24 * 3600);
const RENAME_ATTEMPTS: u8 = 20;

/// A network file system that hangs keeps every thread that touches it.
static THREADS: Semaphore = Semaphore::const_new(32);

pub struct Files {
    bucket: PathBuf,
}

#[async_trait::async_trait]
impl Backend for Files {
    /// The bucket would be made on the host's own disk whenever its file system is not mounted.
    async fn ensure(&self, _: String) -> StoreResult<()> {
        Ok(())
    }

    async fn put(&self, path: String, content: PutPayload) -> StoreResult<()> {
        self.in_bucket(move |bucket| {
            make_folder(&bucket.join(TEMP_FOLDER))?;
            let temp_file = bucket.join(TEMP_FOLDER).join(Uuid::new_v4().to_string());
            let put = write(&temp_file, &content).and_then(|()| publish(&temp_file, bucket, &path));
            put.inspect_err(|_| drop(fs::remove_file(&temp_file)))
        })
        .await
    }

    async fn get(&self, path: String) -> StoreResult<Bytes> {
        let read = move |bucket: &Path| {
            let Some(file) = if_exists(File::open(bucket.join(path)))? else {
                return Ok(Err(StoreError::NoObject));
            };
            if file.metadata()?.len() > MAX_OBJECT_SIZE {
                return Ok(Err(StoreError::TooLong));
            }
            let mut content = Vec::new();
            (&file).read_to_end(&mut content)?;
            Ok(Ok(content.into()))
        };
        self.in_bucket(read).await?
    }

    async fn head(&self, path: String) -> StoreResult<()> {
        self.get(path).await.map(drop)
    }

    async fn list(&self, folder: String) -> StoreResult<Vec<String>> {
        self.in_bucket(move |bucket| files_below(&bucket.join(folder)))
            .await
    }

    async fn inventory(&self, folder: String) -> StoreResult<Vec<(String, ObjectInfo)>> {
        self.in_bucket(move |bucket| {
            let (folder, mut inventory) = (bucket.join(folder), Vec::new());
            for name in files_below(&folder)? {
                if let Some(file) = if_exists(folder.join(&name).metadata())? {
                    let (size, tier) = (file.len(), Tier::Online);
                    inventory.push((name, ObjectInfo { size, tier }));
                }
            }
            Ok(inventory)
        })
        .await
    }

    async fn folders(&self, folder: String) -> StoreResult<Vec<String>> {
        self.in_bucket(move |bucket| Ok(Entries::of(&bucket.join(folder))?.folders))
            .await
    }

    async fn remove(&self, paths: Vec<String>) -> StoreResult<()> {
        self.in_bucket(move |bucket| {
            for path in &paths {
                if_exists(fs::remove_file(bucket.join(path)))?;
            }
            let folders = BTreeSet::from_iter(paths.iter().flat_map(|it| folders_around(it)));
            for folder in folders.iter().rev() {
                // The order of removals must hold through a power cut.
                sync(&bucket.join(folder))?;
                if folder.parent().is_some() {
                    let _not_empty = fs::remove_dir(bucket.join(folder));
                }
            }
            remove_old_temp_files(&bucket.join(TEMP_FOLDER))
        })
        .await
    }
}

impl Files {
    pub fn new(bucket: PathBuf) -> Self {
        Self { bucket }
    }

    /// Gives `work` a path that stays on the bucket's file system even if that is unmounted. So
    /// whatever `work` does not find is really gone.
    async fn in_bucket<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> StoreResult<T> {
        let bucket = self.bucket.clone();
        let request = async {
            let thread = THREADS.acquire().await;
            let run = move || {
                let _thread = thread;
                let folder = open_bucket(&bucket)?;
                work(format!("/proc/self/fd/{}", folder.as_raw_fd()).as_ref())
            };
            spawn_blocking(run).await?
        };
        let outcome = timeout(REQUEST_LIMIT, request).await;
        (outcome.unwrap_or_else(|_| Err(ErrorKind::TimedOut.into())))
            .map_err(|error| self.explain(&error))
    }

    fn explain(&self, error: &io::Error) -> StoreError {
        let advice = match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "; make room on its file system",
            ErrorKind::ReadOnlyFilesystem => "; mount its file system for writing",
            ErrorKind::PermissionDenied => "; let the agent's user read and write there",
            ErrorKind::TimedOut => "; check the server of its file system",
            ErrorKind::StaleNetworkFileHandle => "; mount its file system again",
            _ => "",
        };
        StoreError::Failed(format!("{}: {error}{advice}", self.bucket.display()))
    }
}

fn open_bucket(path: &Path) -> io::Result<File> {
    let missing = "there is no such folder; mount its file system, and make it there if it is new";
    let folder = if_exists(File::open(path))?.ok_or_else(|| io::Error::other(missing))?;
    let status = statx(&folder, "", AtFlags::EMPTY_PATH, StatxFlags::empty())?;
    if status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) {
        return Err(io::Error::other(
            "it is a mount point, and would pass for an empty bucket whenever it is not mounted; \
             mount its file system one level higher, and make the bucket inside",
        ));
    }
    Ok(folder)
}

#[derive(Default)]
struct Entries {
    files: Vec<String>,
    folders: Vec<String>,
}

impl Entries {
    /// A folder exists only while it has objects, so a missing one is empty.
    fn of(folder: &Path) -> io::Result<Self> {
        let mut entries = Self::default();
        for entry in if_exists(fs::read_dir(folder))?.into_iter().flatten() {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            match if_exists(entry.file_type())? {
                Some(kind) if kind.is_dir() => entries.folders.push(name),
                Some(_) => entries.files.push(name),
                None => {}
            }
        }
        Ok(entries)
    }
}

fn files_below(folder: &Path) -> io::Result<Vec<String>> {
    let Entries { mut files, folders } = Entries::of(folder)?;
    // A resumed backup relies on what is listed, whose writer may have died before its own sync.
    sync(folder).or_else(|error| match error.kind() {
        // Read-only media have nothing to sync, and say so in these ways.
        ErrorKind::ReadOnlyFilesystem | ErrorKind::InvalidInput => Ok(()),
        _ => Err(error),
    })?;
    for inner in folders {
        let below = files_below(&folder.join(&inner))?;
        files.extend(below.iter().map(|name| format!("{inner}/{name}")));
    }
    Ok(files)
}

fn write(temp_file: &Path, content: &PutPayload) -> io::Result<()> {
    let mut options = File::options();
    let mut file = options
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(temp_file)?;
    content.iter().try_for_each(|part| file.write_all(part))?;
    file.sync_all()
}

fn publish(temp_file: &Path, bucket: &Path, path: &str) -> io::Result<()> {
    let object = bucket.join(path);
    let place = || {
        make_folder(object.parent().unwrap_or(bucket))?;
        fs::rename(temp_file, &object)
    };
    // A removal takes away the folders that it leaves empty, perhaps the very one just made.
    (1..RENAME_ATTEMPTS).fold(place(), |outcome, _| outcome.or_else(|_| place()))?;
    folders_around(path).try_for_each(|folder| sync(&bucket.join(folder)))
}

fn remove_old_temp_files(temp_folder: &Path) -> io::Result<()> {
    let names = Entries::of(temp_folder)?.files;
    if names.is_empty() {
        return Ok(());
    }
    let now = file_system_time(temp_folder)?;
    for name in names {
        let temp_file = temp_folder.join(name);
        let written = if_exists(temp_file.metadata().and_then(|it| it.modified()))?;
        // One from the far future was written before the clock was put right.
        let distance = |at| now.duration_since(at).unwrap_or_else(|it| it.duration());
        if written.is_some_and(|at| distance(at) > TEMP_FILE_LIFETIME) {
            if_exists(fs::remove_file(temp_file))?;
        }
    }
    Ok(())
}

/// By the clock that dates its files, which on a network file system is not this host's.
fn file_system_time(folder: &Path) -> io::Result<SystemTime> {
    let now = Timespec {
        tv_sec: 0,
        tv_nsec: UTIME_NOW,
    };
    let times = Timestamps {
        last_access: now,
        last_modification: now,
    };
    let folder = File::open(folder)?;
    futimens(&folder, &times)?;
    folder.metadata()?.modified()
}

/// From the innermost to the bucket itself, whose path is empty.
fn folders_around(path: &str) -> impl Iterator<Item = &Path> {
    Path::new(path).ancestors().skip(1)
}

fn make_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn sync(folder: &Path) -> io::Result<()> {
    if_exists(File::open(folder))?.map_or(Ok(()), |it| it.sync_all())
}

fn if_exists<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use tempfile::TempDir;

    use super::*;

    fn bucket() -> (TempDir, Files) {
        let folder = TempDir::new().unwrap();
        let files = Files::new(folder.path().to_owned());
        (folder, files)
    }

    #[tokio::test]
    async fn objects_come_and_go_side_by_side_and_leave_no_folder() {
        let (folder, files) = bucket();
        let come_and_go = async |name: u8| {
            let path = format!("a/b/{name}");
            for _ in 0..20 {
                files.put(path.clone(), vec![name].into()).await.unwrap();
                let listed = files.list("a".into()).await.unwrap();
                assert!(listed.contains(&format!("b/{name}")));
                assert_eq!(files.get(path.clone()).await.unwrap(), [name][..]);
                files.remove(vec![path.clone()]).await.unwrap();
            }
        };
        join_all((0..3).map(come_and_go)).await;
        assert_eq!(Entries::of(folder.path()).unwrap().folders, [TEMP_FOLDER]);
        let gone = files.get("a/b/0".into()).await;
        assert!(matches!(gone, Err(StoreError::NoObject)));
    }

    #[tokio::test]
    async fn a_missing_bucket_is_neither_empty_nor_made() {
        let folder = TempDir::new().unwrap();
        let files = Files::new(folder.path().join("unmounted"));
        for outcome in [
            files.put("a".into(), "text".into()).await,
            files.get("a".into()).await.map(drop),
            files.list("a".into()).await.map(drop),
            files.remove(vec!["a".into()]).await,
        ] {
            assert!(matches!(outcome, Err(StoreError::Failed(why)) if why.contains("mount")));
        }
        assert!(!files.bucket.exists());
    }

    #[tokio::test]
    async fn a_mount_point_is_no_bucket() {
        let outcome = Files::new("/".into()).get("no-such-object".into()).await;
        assert!(matches!(outcome, Err(StoreError::Failed(why)) if why.contains("mount point")));
    }

    #[tokio::test]
    async fn a_removal_takes_only_the_drafts_of_writers_that_died() {
        let (folder, files) = bucket();
        let temp_folder = folder.path().join(TEMP_FOLDER);
        make_folder(&temp_folder).unwrap();
        File::create(temp_folder.join("new")).unwrap();
        let old = File::create(temp_folder.join("old")).unwrap();
        old.set_modified(SystemTime::now() - 2 * TEMP_FILE_LIFETIME)
            .unwrap();
        let ahead = File::create(temp_folder.join("ahead")).unwrap();
        (ahead.set_modified(SystemTime::now() + 365 * TEMP_FILE_LIFETIME)).unwrap();
        files.remove(Vec::new()).await.unwrap();
        assert_eq!(Entries::of(&temp_folder).unwrap().files, ["new"]);
    }
}
