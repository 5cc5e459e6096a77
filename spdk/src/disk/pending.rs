//! This reactor's I/O in flight, by the number that the kernel or the NVMe driver echoes back.

use std::cell::RefCell;
use std::future::poll_fn;
use std::task::{Poll, Waker};

use slab::Slab;

use crate::Result;

enum State {
    InFlight(Option<Waker>),
    Done(Result<usize>),
}

thread_local! {
    static PENDING: RefCell<Slab<State>> = const { RefCell::new(Slab::new()) };
}

pub fn count() -> usize {
    PENDING.with_borrow(Slab::len)
}

pub fn any() -> bool {
    count() > 0
}

/// Calls `submit` with a fresh number, and unless it fails waits for [`complete`] with that number.
pub async fn run(submit: impl FnOnce(usize) -> Result<()>) -> Result<usize> {
    let number = PENDING.with_borrow_mut(|pending| pending.insert(State::InFlight(None)));
    if let Err(errno) = submit(number) {
        complete(number, Err(errno));
    }
    poll_fn(|context| {
        PENDING.with_borrow_mut(|pending| match &mut pending[number] {
            State::InFlight(waker) => {
                *waker = Some(context.waker().clone());
                Poll::Pending
            }
            &mut State::Done(result) => {
                pending.remove(number);
                Poll::Ready(result)
            }
        })
    })
    .await
}

pub fn complete(number: usize, result: Result<usize>) {
    crate::reactor::stay_awake();
    let before = PENDING.with_borrow_mut(|pending| {
        pending
            .get_mut(number)
            .map(|state| std::mem::replace(state, State::Done(result)))
    });
    if let Some(State::InFlight(Some(waker))) = before {
        waker.wake();
    }
}
