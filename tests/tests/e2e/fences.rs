//! No earlier write lands after a fence has answered.
