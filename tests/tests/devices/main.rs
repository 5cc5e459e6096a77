//! The built programs on loop devices, mounts and FUSE. It needs root.

#![allow(clippy::unwrap_used)]

mod consent;
mod durability;
mod hung_drive;
mod kernel_drives;
mod local_users;
mod read_only_state;
