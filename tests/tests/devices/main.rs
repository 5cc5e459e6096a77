//! The built programs on loop devices, mounts and FUSE. It needs root.

#![allow(clippy::unwrap_used)]

mod durability;
mod kernel_drives;
