//! Finds out whether a subsystem has connections, for which SPDK has no call.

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
pub async fn any(subsystem: usize) -> Result<bool> {
    for reactor in reactor::all() {
        if reactor.run(async move || any_here(subsystem)).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn any_here(subsystem: usize) -> bool {
    // SAFETY: only this thread changes its group's list, and a listed queue keeps its controller.
    unsafe {
        let first = POLL_GROUP
            .get()
            .and_then(|group| group.as_ref().qpairs.tqh_first.as_ref());
        std::iter::successors(first, |queue| queue.link.tqe_next.as_ref())
            .filter(|queue| !queue.ctrlr.is_null())
            .any(|queue| sys::spdk_nvmf_ctrlr_get_subsystem(queue.ctrlr).addr() == subsystem)
    }
}
