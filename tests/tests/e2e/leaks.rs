//! A client gets no byte that is not its own.
