//! Damage to the state folder.
