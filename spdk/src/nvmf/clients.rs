//! Counts a subsystem's controllers, for which SPDK has no call.

use std::cell::Cell;
use std::ptr::NonNull;

use crate::{Result, reactor, sys};

thread_local! {
    static POLL_GROUP: Cell<Option<NonNull<sys::spdk_nvmf_poll_group>>> = const { Cell::new(None) };
}

/// The group must be this reactor's, and never be destroyed.
pub fn remember_poll_group(group: NonNull<sys::spdk_nvmf_poll_group>) {
    POLL_GROUP.set(Some(group));
}

/// `subsystem` is the address of one, and is only compared.
pub async fn count(subsystem: usize) -> Result<usize> {
    let mut count = 0;
    for reactor in reactor::all() {
        count += reactor.run(async move || count_here(subsystem)).await?;
    }
    Ok(count)
}

/// Each has one admin queue.
fn count_here(subsystem: usize) -> usize {
    // SAFETY: only this thread changes its group's list, and a listed queue keeps its controller.
    unsafe {
        let first = POLL_GROUP
            .get()
            .and_then(|group| group.as_ref().qpairs.tqh_first.as_ref());
        std::iter::successors(first, |queue| queue.link.tqe_next.as_ref())
            .filter(|queue| queue.qid == 0 && !queue.ctrlr.is_null())
            .filter(|queue| sys::spdk_nvmf_ctrlr_get_subsystem(queue.ctrlr).addr() == subsystem)
            .count()
    }
}
