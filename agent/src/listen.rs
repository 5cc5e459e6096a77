//! Listening on sockets and ports, and why that failed.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use davit_api::Code;
use tokio::net::{UnixListener, UnixStream};

/// Linux's `sun_path`, without its final zero.
const MAX_SOCKET_PATH: usize = 107;

const NODE_SETTINGS: Settings = Settings {
    ip: "`dataAddress` or `dataIfname`",
    port: "`nvmfPort`",
};

/// The settings that chose an address, as their user writes them.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub ip: &'static str,
    pub port: &'static str,
}

#[derive(Debug, thiserror::Error)]
pub enum SocketError {
    #[error("another process is listening on {0}; stop it or choose another --socket")]
    InUse(PathBuf),
    #[error("{0} exists and is not a socket; choose another --socket")]
    NotASocket(PathBuf),
    #[error(
        "cannot listen on {0}: its path has {1} bytes, and a socket's may have {MAX_SOCKET_PATH}; choose a shorter --socket"
    )]
    TooLong(PathBuf, usize),
    #[error("cannot listen on {0}: {cause}", cause = explain(.1))]
    Io(PathBuf, io::Error),
}

fn explain(error: &io::Error) -> String {
    use ErrorKind::*;
    String::from(match error.kind() {
        PermissionDenied => {
            "this user has no permission for it or its folder; run as root, or choose a --socket in a folder of your own"
        }
        NotFound => "its folder is missing and cannot be made; make it, or choose another --socket",
        NotADirectory | AlreadyExists => {
            "a part of its path is a file, not a folder; choose another --socket"
        }
        ReadOnlyFilesystem | StorageFull => {
            "its file system is read-only or full; choose a --socket on another, such as /run"
        }
        _ => return error.to_string(),
    })
}

pub async fn bind_socket(socket: &Path) -> Result<UnixListener, SocketError> {
    let length = socket.as_os_str().len();
    if length > MAX_SOCKET_PATH {
        return Err(SocketError::TooLong(socket.to_owned(), length));
    }
    let failed = |error: io::Error| match error.kind() {
        ErrorKind::AddrInUse => SocketError::InUse(socket.to_owned()),
        _ => SocketError::Io(socket.to_owned(), error),
    };
    if let Ok(existing) = fs::symlink_metadata(socket) {
        if !existing.file_type().is_socket() {
            return Err(SocketError::NotASocket(socket.to_owned()));
        }
        match UnixStream::connect(socket).await {
            Ok(_) => return Err(SocketError::InUse(socket.to_owned())),
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                fs::remove_file(socket).map_err(failed)?
            }
            Err(error) => return Err(failed(error)),
        }
    }
    if let Some(folder) = socket.parent() {
        fs::create_dir_all(folder).map_err(failed)?;
    }
    let listener = UnixListener::bind(socket).map_err(failed)?;
    fs::set_permissions(socket, Permissions::from_mode(0o600)).map_err(failed)?;
    Ok(listener)
}

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}")]
pub struct TcpError {
    address: SocketAddr,
    cause: TcpCause,
}

/// Each with the setting to change.
#[derive(Debug, thiserror::Error)]
enum TcpCause {
    #[error("the port is in use; stop what listens there, or choose another {0}")]
    InUse(&'static str),
    #[error("this host does not have that address now; bring it up, or change {0}")]
    NotLocal(&'static str),
    #[error("this host has IPv6 turned off; turn it on, or change {0}")]
    NoIpv6(&'static str),
    #[error("a link-local address is ambiguous without its interface; change {0}")]
    LinkLocal(&'static str),
    #[error(
        "a port below 1024 needs permission; grant CAP_NET_BIND_SERVICE, or choose a higher {0}"
    )]
    Privileged(&'static str),
    #[error("the host's security policy gives no permission; allow it there")]
    Denied,
    #[error(transparent)]
    Other(io::Error),
}

impl TcpError {
    pub fn new(address: SocketAddr, error: io::Error, Settings { ip, port }: Settings) -> Self {
        let is_link_local =
            matches!(address, SocketAddr::V6(it) if it.ip().is_unicast_link_local());
        let cause = match error.raw_os_error() {
            Some(libc::EADDRINUSE) => TcpCause::InUse(port),
            Some(libc::EADDRNOTAVAIL) => TcpCause::NotLocal(ip),
            Some(libc::EAFNOSUPPORT) => TcpCause::NoIpv6(ip),
            Some(libc::EINVAL) if is_link_local => TcpCause::LinkLocal(ip),
            Some(libc::EACCES) if address.port() < 1024 => TcpCause::Privileged(port),
            Some(libc::EACCES | libc::EPERM) => TcpCause::Denied,
            _ => TcpCause::Other(error),
        };
        Self { address, cause }
    }

    pub fn code(&self) -> Code {
        use TcpCause::*;
        match self.cause {
            InUse(_) => Code::PortInUse,
            NotLocal(_) | NoIpv6(_) | LinkLocal(_) => Code::AddressNotLocal,
            Privileged(_) | Denied => Code::InvalidField,
            Other(_) => Code::Internal,
        }
    }
}

/// Why a node could not serve its clients on `address`, if it could not.
pub fn probe(address: SocketAddr) -> Option<TcpError> {
    let error = TcpListener::bind(address).err()?;
    Some(TcpError::new(address, error, NODE_SETTINGS))
}

/// SPDK does not say why it cannot listen, so the agent tries the node's addresses itself.
pub fn probe_node(addresses: impl Iterator<Item = SocketAddr>) -> Option<TcpError> {
    // The sidecar itself may hold those before the one that failed.
    (addresses.filter_map(probe)).min_by_key(|error| error.code() == Code::PortInUse)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_failure_has_its_own_cause_and_advice() {
        for (address, errno, code, advice) in [
            (
                "10.0.0.1:4420",
                libc::EADDRINUSE,
                Code::PortInUse,
                "another `nvmfPort`",
            ),
            (
                "10.0.0.1:4420",
                libc::EADDRNOTAVAIL,
                Code::AddressNotLocal,
                "`dataAddress`",
            ),
            (
                "[::1]:4420",
                libc::EAFNOSUPPORT,
                Code::AddressNotLocal,
                "IPv6",
            ),
            (
                "[fe80::1]:4420",
                libc::EINVAL,
                Code::AddressNotLocal,
                "link-local",
            ),
            (
                "10.0.0.1:1023",
                libc::EACCES,
                Code::InvalidField,
                "CAP_NET_BIND_SERVICE",
            ),
            (
                "10.0.0.1:1024",
                libc::EACCES,
                Code::InvalidField,
                "security policy",
            ),
            ("10.0.0.1:4420", libc::EMFILE, Code::Internal, "open files"),
        ] {
            let error = io::Error::from_raw_os_error(errno);
            let error = TcpError::new(address.parse().unwrap(), error, NODE_SETTINGS);
            assert_eq!(error.code(), code, "{error}");
            assert!(error.to_string().contains(advice), "{error}");
        }
    }
}
