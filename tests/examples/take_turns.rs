//! A library to preload into programs that poll on one core. Each gives way when it finds no work,
//! and so does not spin until the scheduler's next tick while the other holds what it waits for.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::{ptr, thread};

use nix::libc::{c_int, epoll_event, epoll_pwait};

/// Two rounds of a program that polls two sets of sockets.
const PATIENCE: u32 = 4;

thread_local! {
    static EMPTY_POLLS: Cell<u32> = const { Cell::new(0) };
}

/// # Safety
///
/// As for the C library's function of this name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn epoll_wait(
    set: c_int,
    events: *mut epoll_event,
    most: c_int,
    timeout: c_int,
) -> c_int {
    // SAFETY: without a signal mask, this asks of its arguments what `epoll_wait` does.
    let ready = unsafe { epoll_pwait(set, events, most, timeout, ptr::null()) };
    let empty_polls = if ready == 0 { EMPTY_POLLS.get() + 1 } else { 0 };
    EMPTY_POLLS.set(empty_polls % PATIENCE);
    if empty_polls == PATIENCE {
        thread::yield_now();
    }
    ready
}
