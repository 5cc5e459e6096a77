//! The checks that carry the rules have names, so that a test can take each out and see the
//! simulator fail. Outside tests each one is the constant `true`.

macro_rules! guards {
    ($($guard:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Guard { $($guard,)* }

        #[cfg(test)]
        pub const ALL: &[Guard] = &[$(Guard::$guard,)*];
    };
}

guards! {
    // Rule 1
    AwaitEveryLeg,
    // Rule 2
    LeaveThroughRecord,
    KeepLastLeg,
    KeepWholeLeg,
    // Rule 3
    CopyBeforeVouching,
    FlushBeforeVouching,
    BindBeforeJoining,
    BindDurably,
    NameEpoch,
    // Rule 4
    PromoteInSyncOnly,
    // Rule 5
    RefuseOtherHeads,
    RefuseOldSessions,
    DrainBeforeOpening,
    StoreBeforeFollowing,
    // Rule 6
    HoldLeases,
    CountFromAsking,
    AllowForDrift,
    WaitOutLease,
    WaitAfterRestart,
    // Rule 7
    MarkBeforeWriting,
    KeepMarksForOutLegs,
    FlushBeforeUnmarking,
    KeepMarksOfNewWrites,
    UniteMarks,
    LostMarksMeanEverything,
    // Rule 8
    CopyAfterReconnecting,
    CopyWhatSourceMayLack,
    CopyAfterFailedWrite,
    CopyBeforeFlushing,
    PreferWholeSource,
    ReadCurrentLegsOnly,
    WriteThroughWhileInDoubt,
    // Rule 9
    OrderWrites,
    OrderCopies,
    OrderUnmarking,
    DistrustOldCopies,
    // Rule 10
    DrainBeforeSnapshot,
    CopyBeforeSnapshot,
    RecordSnapshotInItsEpoch,
    TakeMissedSnapshots,
    KeepViewsApart,
    GrowFirst,
    // Rule 11
    TakeUpNewerRecord,
    AwaitSecondHost,
    // Rule 12
    KeepOwnHistory,
}

#[cfg(test)]
thread_local! {
    pub static TAKEN_OUT: std::cell::Cell<Option<Guard>> = const { std::cell::Cell::new(None) };
}

impl Guard {
    #[cfg(not(test))]
    pub const fn is_on(self) -> bool {
        true
    }

    #[cfg(test)]
    pub fn is_on(self) -> bool {
        TAKEN_OUT.get() != Some(self)
    }

    pub fn is_off(self) -> bool {
        !self.is_on()
    }

    pub fn allows(self, condition: bool) -> bool {
        condition || self.is_off()
    }

    pub fn objects(self, condition: bool) -> bool {
        condition && self.is_on()
    }
}
