//! SPDK's JSON-RPC, on the socket in the working folder of an SPDK process.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

pub use davit_sidecar_protocol::RPC_SOCKET;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

/// Goes through a descriptor, because the folder's path may not fit a socket address.
pub async fn connect(folder: &Path) -> io::Result<UnixStream> {
    let folder = File::open(folder)?;
    UnixStream::connect(format!("/proc/self/fd/{}/{RPC_SOCKET}", folder.as_raw_fd())).await
}

/// SPDK ends each reply with a new line, and has none inside it.
pub async fn exchange(folder: &Path, call: &[u8], has_reply: bool) -> io::Result<Option<Vec<u8>>> {
    let mut stream = connect(folder).await?;
    stream.write_all(call).await?;
    if !has_reply {
        return Ok(None);
    }
    let mut reply = Vec::new();
    BufReader::new(stream).read_until(b'\n', &mut reply).await?;
    if !reply.ends_with(b"\n") {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(Some(reply))
}
