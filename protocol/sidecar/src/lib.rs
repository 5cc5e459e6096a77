//! How the agent starts a sidecar and commands it.
//!
//! The agent runs `davit-sidecar` in the node's folder, which holds a [`Launch`] in
//! [`LAUNCH_FILE`]. The sidecar listens on [`COMMAND_SOCKET`] there. A connection carries one
//! [`Command`] and one [`Reply`], each a line of JSON, which a chunk's bytes may follow. Every command
//! is safe to repeat, so starting a sidecar and adopting one are the same steps: `Hello`,
//! `OpenDrives`, `Serve`.
//!
//! A sidecar outlives the upgrade of its agent, so the JSON names never change.

#![forbid(unsafe_code)]

mod command;
mod error;
mod launch;
mod reply;

pub use command::{
    ChunkCommand, Command, DesiredVolume, DriveLocation, DriveSource, SecretsKey, VolumeSettings,
    tail_file,
};
pub use error::CommandError;
pub use launch::Launch;
pub use reply::{
    ClientCount, Drive, DriveState, Evacuation, Hello, Reply, Response, SecretsState, SmartLog,
    Snapshot, Status, Traffic, Volume,
};

/// Raised only when an agent could misunderstand an older sidecar; additions do not count.
pub const PROTOCOL_VERSION: u32 = 1;
/// The version of the protocol between legs. Nodes of different versions cannot share a mirror.
pub const PEER_PROTOCOL: u32 = 2;
/// A file of this name says that the sidecar's folder does not outlast the host's boot.
pub const VOLATILE_MARKER: &str = "volatile";

pub const LAUNCH_FILE: &str = "launch.json";
pub const COMMAND_SOCKET: &str = "orders.sock";
/// SPDK's own JSON-RPC socket, for `spdk_top` and `rpc.py`.
pub const RPC_SOCKET: &str = "spdk.sock";
/// A sidecar holds an exclusive `flock` on this file while it lives, so a folder has only one.
pub const LOCK_FILE: &str = "sidecar.lock";

#[cfg(test)]
mod tests {
    use serde_json::json;
    use uuid::Uuid;

    use super::*;

    #[test]
    fn names_on_the_wire_are_those_of_protocol_1() {
        let id = Uuid::nil();
        let diff = ChunkCommand::Diff {
            snapshot: id,
            since: None,
            chunks: 0..1,
        };
        assert!(json!(diff)["survey"].is_object());
        assert_eq!(
            json!(Command::GetMirrorSecret { volume: id }),
            json!({"introduce": {"volume": id}})
        );
        assert_eq!(json!(Response::Diff(Vec::new())), json!({"survey": []}));
        assert_eq!(json!(SecretsState::Wrapped), "sound");
        assert_eq!(json!(CommandError::Resyncing), "unsettled");
        let volume = json!({"uuid": id, "name": "v", "drive": id, "size": 1, "allowedHosts": [], "services": {"pool": "p"}});
        let volume: DesiredVolume = serde_json::from_value(volume).unwrap();
        assert_eq!(json!(volume)["services"]["pool"], "p");
    }
}
