//! The sidecar's log. The sidecar appends to it directly, so it needs no agent to be running.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::time::Duration;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::io::Interest;
use tokio::task::block_in_place;

const CURRENT: &str = "sidecar.log";
const PREVIOUS: &str = "sidecar.log.1";
const MAX_SIZE: u64 = 1 << 20;

pub fn open(folder: &Path) -> io::Result<File> {
    File::options()
        .append(true)
        .create(true)
        .open(folder.join(CURRENT))
}

pub fn tail(folder: &Path, lines: usize) -> io::Result<String> {
    let bytes = [
        read_end(&folder.join(PREVIOUS))?,
        read_end(&folder.join(CURRENT))?,
    ]
    .concat();
    let text = String::from_utf8_lossy(&bytes);
    let all: Vec<_> = text.split_inclusive('\n').collect();
    Ok(all[all.len().saturating_sub(lines)..].concat())
}

/// Adds the log in `from` to that in `to`.
pub fn append(from: &Path, to: &Path) -> io::Result<()> {
    open(to)?.write_all(tail(from, usize::MAX)?.as_bytes())
}

/// What goes into an error, since a failed first start takes the log with it.
pub fn last_lines(folder: &Path) -> String {
    tail(folder, 10).unwrap_or_default().trim_end().to_owned()
}

/// Rotates the log whenever it has grown too long, and sleeps while nothing is written.
pub async fn keep_rotated(folder: &Path) -> Infallible {
    let Err(error) = rotate_when_long(folder).await;
    tracing::warn!(folder = %folder.display(), %error, "a log is no longer rotated");
    std::future::pending().await
}

async fn rotate_when_long(folder: &Path) -> io::Result<Infallible> {
    let log = open(folder)?;
    let writes = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
    inotify::add_watch(&writes, folder.join(CURRENT), WatchFlags::MODIFY)?;
    let writes = super::pollable(writes)?;
    loop {
        if log.metadata()?.len() > MAX_SIZE {
            block_in_place(|| {
                // On a full file system the old lines go, and make room for new ones.
                let _ = fs::write(folder.join(PREVIOUS), read_end(&folder.join(CURRENT))?);
                log.set_len(0)
            })?;
        }
        let read = |fd: &_| Ok(rustix::io::read(fd, &mut [0; 1024])?);
        writes.async_io(Interest::READABLE, read).await?;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

fn read_end(path: &Path) -> io::Result<Vec<u8>> {
    let mut file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        file => file?,
    };
    file.seek(SeekFrom::Start(
        file.metadata()?.len().saturating_sub(MAX_SIZE),
    ))?;
    let mut bytes = Vec::new();
    file.take(MAX_SIZE).read_to_end(&mut bytes)?;
    Ok(bytes)
}
