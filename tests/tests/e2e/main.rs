//! The built programs on files, with real initiators. It needs no privilege.

#![allow(clippy::unwrap_used)]

mod access;
mod crashes;
mod drives;
mod space;
mod usage;
