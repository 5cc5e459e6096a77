//! Data and protection go only when someone asks for just that.
