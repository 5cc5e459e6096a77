//! Turns SPDK's completion callbacks into futures.

use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;

use tokio::sync::oneshot;

use crate::{Errno, Result, check};

/// Calls `start` with a context pointer and waits for [`finish`] to be called with it. `start`
/// returns a negative errno if that will not happen.
pub(crate) async fn wait_for<T>(start: impl FnOnce(*mut c_void) -> c_int) -> Result<T> {
    let (sender, receiver) = oneshot::channel::<Result<T>>();
    let context = Box::into_raw(Box::new(sender));
    if let Err(errno) = check(start(context.cast())) {
        // SAFETY: the call was refused, so SPDK has not kept the pointer.
        drop(unsafe { Box::from_raw(context) });
        return Err(errno);
    }
    receiver.await.unwrap_or(Err(Errno::ECANCELED))
}

/// Like [`wait_for`], for calls that report every failure through the callback.
pub(crate) async fn call<T>(start: impl FnOnce(*mut c_void)) -> Result<T> {
    wait_for(|context| {
        start(context);
        0
    })
    .await
}

/// Keeps `owned` until `operation` is complete, and for ever if it is abandoned.
pub(crate) async fn holding<T, R>(owned: T, operation: impl Future<Output = R>) -> (R, T) {
    let owned = ManuallyDrop::new(owned);
    (operation.await, ManuallyDrop::into_inner(owned))
}

/// # Safety
///
/// `context` comes from a `wait_for::<T>`, and is passed here only once.
pub(crate) unsafe extern "C" fn finish<T>(context: *mut c_void, value: T, status: c_int) {
    // SAFETY: `wait_for` boxed a sender of this type and gave up the box.
    let sender = unsafe { Box::from_raw(context.cast::<oneshot::Sender<Result<T>>>()) };
    let _abandoned = sender.send(check(status).map(|()| value));
}

/// # Safety
///
/// As for `finish::<()>`.
pub(crate) unsafe extern "C" fn finish_status(context: *mut c_void, status: c_int) {
    // SAFETY: the caller's promise is the same.
    unsafe { finish(context, (), status) }
}
