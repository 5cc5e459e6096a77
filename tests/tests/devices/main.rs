//! The built programs on loop devices, mounts and FUSE. It needs root.

#![allow(clippy::unwrap_used)]

mod consent;
mod durability;
mod hung_drive;
mod kernel_drives;
mod read_only_state;
