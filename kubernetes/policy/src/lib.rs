//! Every decision of the controller.

#![forbid(unsafe_code)]
