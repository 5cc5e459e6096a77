//! Many clients, and those that never finish connecting.
