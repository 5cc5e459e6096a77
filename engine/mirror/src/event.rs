//! The inputs and outputs of a [`Node`](crate::Node).

use std::ops::Range;
use std::sync::Arc;

use crate::{
    Change, DriveError, Extent, JobId, Message, Output, PersistedState, Region, RegionSet, Search,
    Timestamp, Timing, ToHead, ToLeg, Token, View, Write,
};
use davit_types::membership::{Membership, SnapshotId};
use thiserror::Error;
use uuid::Uuid;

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
        result: Result<Output<D>, DriveError>,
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
    /// [`Event::Stored`]. Before another [`PersistedState::loss`] is stored, the node's clients
    /// must be revoked. Obsolete snapshots may be deleted afterwards.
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

/// Work for the drive. The task comes back with its result in [`Event::TaskDone`].
#[derive(Debug)]
pub struct Task<D> {
    pub step: Step<D>,
    pub(crate) then: Option<Step<D>>,
    /// `None` for the work at startup.
    pub(crate) caller: Option<Caller>,
}

/// All but a read and a write are durable when they end.
#[derive(Debug)]
pub enum Step<D> {
    /// What lies past a snapshot's end reads as zeros.
    Read {
        extent: Extent,
        view: View,
        past_damage: bool,
    },
    Write(Write<D>),
    Flush,
    SetBits(Range<Region>),
    ClearBits(RegionSet),
    RecordClean,
    /// Includes a flush, and replaces what a failed attempt has left.
    Snapshot(SnapshotId),
    FindChange(Search),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Caller {
    pub head: Uuid,
    pub session: Token,
    pub job: JobId,
}

/// Chosen by the caller, and returned with the response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestId(pub u64);

#[derive(Clone, Debug)]
pub enum Request<D> {
    Read(Extent),
    Write(Write<D>),
    Flush,
    /// The snapshot counts once the controller has added it to the membership.
    Snapshot {
        uuid: Uuid,
    },
}

#[derive(Debug)]
pub enum Response<D> {
    Done,
    Data(D),
    Snapshot(SnapshotId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
pub enum RequestError {
    #[error("another node is the volume's head")]
    NotHead,
    #[error("the bytes lie past the volume's end")]
    PastEnd,
    #[error("the volume's legs are being made equal; try again")]
    Resyncing,
    #[error(transparent)]
    Drive(#[from] DriveError),
}

/// What every rule needs while one event is handled: the time, new tokens, and a place for effects.
pub struct Context<'a, D> {
    pub now: Timestamp,
    pub timing: Timing,
    pub last_token: Token,
    pub effects: &'a mut Vec<Effect<D>>,
}

impl<D> Context<'_, D> {
    pub fn token(&mut self) -> Token {
        self.last_token.serial += 1;
        self.last_token
    }

    pub fn send_to_leg(&mut self, to: Uuid, message: ToLeg<D>) {
        let message = Message::ToLeg(message);
        self.effects.push(Effect::Send { to, message });
    }

    pub fn send_to_head(&mut self, to: Uuid, message: ToHead<D>) {
        let message = Message::ToHead(message);
        self.effects.push(Effect::Send { to, message });
    }
}
