//! A library to preload into programs that poll on one core. One that finds no work waits for its
//! sockets, and so does not spin through its time slice while the other holds what it needs.
//!
//! Yielding would not do: the scheduler gives each session an equal share, whatever it yields.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::ptr;

use nix::libc::{POLLIN, c_int, epoll_event, epoll_pwait, poll, pollfd};

/// Enough for a program to finish what it has taken in.
const POLLS_PER_TURN: u32 = 16;
const LONGEST_WAIT_MS: c_int = 1;

thread_local! {
    static EMPTY_POLLS: Cell<u32> = const { Cell::new(0) };
    static EMPTY_SETS: RefCell<Vec<pollfd>> = const { RefCell::new(Vec::new()) };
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
    match (ready, timeout) {
        (0, 0) => EMPTY_SETS.with_borrow_mut(|sets| note_empty(set, sets)),
        _ => EMPTY_POLLS.set(0),
    }
    ready
}

fn note_empty(set: c_int, sets: &mut Vec<pollfd>) {
    if sets.iter().all(|it| it.fd != set) {
        sets.push(pollfd {
            fd: set,
            events: POLLIN,
            revents: 0,
        });
    }
    EMPTY_POLLS.set((EMPTY_POLLS.get() + 1) % POLLS_PER_TURN);
    if EMPTY_POLLS.get() == 0 {
        // SAFETY: the pointer and the length are those of one vector.
        unsafe { poll(sets.as_mut_ptr(), sets.len() as _, LONGEST_WAIT_MS) };
        sets.clear();
    }
}
