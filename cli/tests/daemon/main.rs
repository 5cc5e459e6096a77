//! The `davit` program as a daemon without a sidecar: its API, its state folder and its socket.

#![allow(clippy::unwrap_used, clippy::panic)]

mod bad_requests;
mod drives;
mod state;
mod support;
