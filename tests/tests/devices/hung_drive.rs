//! A drive that stops answering.
