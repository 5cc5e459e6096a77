//! This reactor's I/O in flight, by the number that the kernel or the NVMe driver echoes back.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use slab::Slab;

use crate::{Errno, Result};

enum State {
    /// `age` counts the seconds in which the reactor ran, so that a pause is not taken for a hang.
    InFlight {
        waker: Option<Waker>,
        age: u32,
    },
    /// Nobody waits for the I/O any more, but the kernel may still use its memory.
    Abandoned {
        _memory: Vec<u8>,
    },
    Done(Result<usize>),
}

thread_local! {
    static PENDING: RefCell<Slab<State>> = const { RefCell::new(Slab::new()) };
    static LAST_AGED: Cell<Option<Instant>> = const { Cell::new(None) };
}

pub fn count() -> usize {
    PENDING.with_borrow(Slab::len)
}

/// Calls `submit` with a fresh number, and unless it fails waits for [`complete`] with that number.
///
/// `give_up` is told the age in seconds, at least once a second. If it returns the I/O's memory,
/// that is kept until the I/O ends, and the wait ends with `ETIMEDOUT`.
pub async fn run(
    submit: impl FnOnce(usize) -> Result<()>,
    mut give_up: impl FnMut(u32) -> Option<Vec<u8>>,
) -> Result<usize> {
    let new = State::InFlight {
        waker: None,
        age: 0,
    };
    let number = PENDING.with_borrow_mut(|pending| pending.insert(new));
    if let Err(errno) = submit(number) {
        complete(number, Err(errno));
    }
    poll_fn(|context| {
        PENDING.with_borrow_mut(|pending| match &mut pending[number] {
            State::InFlight { waker, age } => {
                let Some(memory) = give_up(*age) else {
                    *waker = Some(context.waker().clone());
                    return Poll::Pending;
                };
                pending[number] = State::Abandoned { _memory: memory };
                Poll::Ready(Err(Errno::ETIMEDOUT))
            }
            State::Abandoned { .. } => Poll::Ready(Err(Errno::ETIMEDOUT)),
            &mut State::Done(result) => {
                pending.remove(number);
                Poll::Ready(result)
            }
        })
    })
    .await
}

pub fn complete(number: usize, result: Result<usize>) {
    super::stay_awake();
    let before = PENDING.with_borrow_mut(|pending| match pending.get_mut(number)? {
        State::Abandoned { .. } => Some(pending.remove(number)),
        state => Some(std::mem::replace(state, State::Done(result))),
    });
    if let Some(State::InFlight {
        waker: Some(waker), ..
    }) = before
    {
        waker.wake();
    }
}

/// Once a second, ages all I/O in flight and wakes its waiters.
pub fn age() {
    let now = Instant::now();
    if LAST_AGED
        .get()
        .is_some_and(|last| now - last < Duration::from_secs(1))
    {
        return;
    }
    LAST_AGED.set(Some(now));
    PENDING.with_borrow_mut(|pending| {
        for (_, state) in pending {
            if let State::InFlight { waker, age } = state {
                *age = age.saturating_add(1);
                waker.iter().for_each(Waker::wake_by_ref);
            }
        }
    });
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::Context;

    use super::*;

    #[test]
    fn an_abandoned_request_keeps_its_number_and_memory_until_it_ends() {
        let mut context = Context::from_waker(Waker::noop());
        let mut request = pin!(run(|_| Ok(()), |age| (age > 0).then(|| vec![7])));
        assert_eq!(request.as_mut().poll(&mut context), Poll::Pending);
        age();
        assert_eq!(
            request.poll(&mut context),
            Poll::Ready(Err(Errno::ETIMEDOUT))
        );
        PENDING.with_borrow(|pending| {
            assert!(matches!(&pending[0], State::Abandoned { _memory } if *_memory == [7]));
        });
        complete(0, Ok(1));
        assert_eq!(count(), 0);
    }
}
