//! The inputs and outputs of a [`Node`](crate::Node).

use std::sync::Arc;

use davit_types::membership::Membership;
use uuid::Uuid;

use crate::change::Change;
use crate::membership_store::PersistedState;
use crate::message::{DriveError, Message};
use crate::request::{Request, RequestError, RequestId, Response};
use crate::task::Task;

#[derive(Debug)]
pub enum Event<D> {
    /// Ticks should come several times within the shortest [`Timing`](crate::Timing).
    Tick,
    NewMembership(Arc<Membership>),
    Received {
        from: Uuid,
        message: Message<D>,
    },
    TaskDone {
        task: Task<D>,
        result: Result<Option<D>, DriveError>,
    },
    Stored(Result<(), DriveError>),
    Submitted {
        request_id: RequestId,
        request: Request<D>,
    },
    /// The head must request that this leg be dropped, as soon as the others can do without it.
    Retire(Uuid),
    /// The head must clear all the bits that it can, now.
    ClearBitmap,
    /// The head must start no copy before the next tick, unless flushes wait for the copy.
    Throttle,
}

#[derive(Debug)]
pub enum Effect<D> {
    Send {
        to: Uuid,
        message: Message<D>,
    },
    Run(Task<D>),
    /// Grow the leg to the membership's size, store the state durably, and then answer with
    /// [`Event::Stored`]. Obsolete snapshots may be deleted afterwards.
    Store(PersistedState),
    /// For the controller. The request is repeated until the membership changes.
    RequestChange {
        seen: u64,
        change: Change,
    },
    Complete {
        request_id: RequestId,
        result: Result<Response<D>, RequestError>,
    },
}
