//! Exports volumes over NVMe/TCP.
//!
//! An [`Export`] is one volume's bdev and subsystem. Its `policy` answers the transport's questions
//! from the [`HostAcl`], the volume's limits and its `sessions`. The `client_file` carries sessions
//! over to the next sidecar.

mod acl;
mod client_file;
mod export;
mod policy;
mod sessions;

pub use acl::HostAcl;
pub use client_file::load as load_clients;
pub use export::{CNTLID_RANGES, Export, Revoker, client_count, note_deleted, nqn_of};
