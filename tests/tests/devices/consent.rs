//! Drives that may hold data or have another user.
