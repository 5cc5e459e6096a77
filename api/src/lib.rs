//! What Davit's programs say to each other and to their users.

#![forbid(unsafe_code)]

mod pci;
pub mod sidecar;

pub use pci::{InvalidPciAddress, PciAddress};
