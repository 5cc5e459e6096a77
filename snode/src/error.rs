//! Why a call of the control plane was refused. The protocol carries only the text.

use std::error::Error;
use std::net::Ipv4Addr;

use davit_agent::listen::TcpError;
use davit_api::{Code, CpuSet, PciAddress, Problem};
use davit_host::drive::DriveError;
use davit_host::nvme::NvmeError;
use davit_state_files::FileError;

pub type Result<T, E = SnodeError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum SnodeError {
    #[error("the agent's config has no `snode.node`, so it lends no drive")]
    NotConfigured,
    #[error("no node has that `numa_node` and `ssd_list`")]
    UnknownNode,
    #[error("`server_ip` is not a loopback address, so the agent's config must set `tls`")]
    NeedsTls,
    #[error("a partition would be empty or pass the drive's end")]
    InvalidPartitions,
    #[error("{0} is not a storage node's address")]
    InvalidAddress(Ipv4Addr),
    #[error("give 1 to {0} cores")]
    CoreCount(usize),
    #[error("`max_lvol` is at most {0}")]
    TooManyVolumes(u8),
    #[error("`distribution` names a reactor that does not exist")]
    NoSuchReactor,
    #[error("a key's name has 1 to {0} letters, digits, `_` and `-`")]
    InvalidKeyName(usize),
    #[error("{0}")]
    NotSupported(&'static str),
    #[error("`snode.node` in the agent's config lists no drive at {0}")]
    DriveNotListed(PciAddress),
    #[error("the drive at {0} is not available. {1}")]
    DriveMissing(PciAddress, String),
    #[error("the drive at {0} cannot leave the kernel; `davit doctor` says why")]
    KernelOnly(PciAddress),
    #[error("the drive at {0} has several namespaces, and the call does not say which")]
    SeveralNamespaces(PciAddress),
    #[error("the node's SPDK does not serve /dev/nbd{0}")]
    NbdNotServed(u16),
    #[error("/dev/nbd{0} {1}")]
    Nbd(u16, DriveError),
    #[error("CPUs {0} are another node's, or `snode.node` rules them out")]
    CpusUnavailable(CpuSet),
    #[error("`nodes_config` does not have CPUs {0}")]
    CpusNotInShare(CpuSet),
    #[error(transparent)]
    Hugepages(#[from] davit_hugepages::Error),
    /// The code of the planner's first blocker, and the text of all.
    #[error("{1}")]
    Blocked(Code, String),
    #[error("no SPDK runs for port {0}")]
    NotRunning(u16),
    #[error("no SPDK runs for port {0}; its log ends:\n{1}")]
    Crashed(u16, String),
    #[error("this host's one SPDK runs for port {0}; kill it first")]
    AlreadyRunning(u16),
    #[error("SPDK runs, but does not take calls")]
    NotResponding,
    #[error("{0} does not answer")]
    PingTimeout(Ipv4Addr),
    #[error("cannot {0}: {1}")]
    Host(String, Box<dyn Error + Send + Sync>),
    #[error(transparent)]
    Nvme(#[from] NvmeError),
    #[error("cannot keep the agent's state: {0}")]
    File(#[from] FileError),
    #[error(transparent)]
    Listen(#[from] TcpError),
}

/// For `map_err`, where the host fails at something that no caller can repair.
pub fn cannot<E: Error + Send + Sync + 'static>(what: &str) -> impl FnOnce(E) -> SnodeError {
    move |error| SnodeError::Host(what.to_owned(), error.into())
}

/// The audit log shows the code.
impl From<SnodeError> for Problem {
    fn from(error: SnodeError) -> Self {
        use SnodeError::*;
        let code = match &error {
            NotConfigured | UnknownNode => Code::NotFound,
            NeedsTls | InvalidPartitions | InvalidAddress(_) | CoreCount(_) | TooManyVolumes(_)
            | NoSuchReactor => Code::InvalidField,
            InvalidKeyName(_) => Code::InvalidName,
            NotSupported(_) => Code::NotSupported,
            DriveNotListed(_) | NbdNotServed(_) => Code::Forbidden,
            DriveMissing(..) | KernelOnly(_) | SeveralNamespaces(_) | Nbd(..) => {
                Code::DriveUnusable
            }
            CpusUnavailable(_) | CpusNotInShare(_) => Code::CpuUnavailable,
            Hugepages(_) => Code::MemoryUnavailable,
            Blocked(code, _) => *code,
            NotRunning(_) | Crashed(..) | PingTimeout(_) => Code::NodeOffline,
            AlreadyRunning(_) => Code::PortInUse,
            NotResponding => Code::Busy,
            Host(..) | File(_) => Code::Internal,
            Nvme(error) => error.code(),
            Listen(error) => error.code(),
        };
        code.because(error)
    }
}
