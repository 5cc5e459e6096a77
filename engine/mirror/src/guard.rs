//! The checks that enforce the rules have names, so that the simulator can turn each off and see a
//! promise break. In a release build each guard is the constant `true`.

macro_rules! guards {
    ($($guard:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Guard { $($guard,)* }

        #[cfg(debug_assertions)]
        pub const ALL: &[Guard] = &[$(Guard::$guard,)*];
    };
}

guards! {
    // Rule 1
    AwaitEveryLeg,
    // Rule 2
    LeaveThroughMembership,
    KeepLastLeg,
    KeepCleanLeg,
    // Rule 3
    CopyBeforeMarkingClean,
    FlushBeforeMarkingClean,
    RequireJoiningLeg,
    StoreJoiningLeg,
    CompareEpoch,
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
    SetBitBeforeWriting,
    KeepBitsForOutLegs,
    FlushBeforeClearingBits,
    KeepBitsOfNewWrites,
    MergeBitmaps,
    LostBitmapMeansAllDirty,
    // Rule 8
    CopyAfterReconnecting,
    CopyWhatSourceMayLack,
    CopyAfterFailedWrite,
    CopyBeforeFlushing,
    PreferCleanSource,
    ReadCurrentLegsOnly,
    WriteThroughWhileUnclean,
    SearchTargets,
    CopyAtomically,
    // Rule 9
    OrderWrites,
    OrderCopies,
    OrderClearingBits,
    DistrustOldCopies,
    // Rule 10
    DrainBeforeSnapshot,
    CopyBeforeSnapshot,
    AddSnapshotInItsEpoch,
    TakeMissedSnapshots,
    KeepViewsApart,
    GrowFirst,
    // Rule 11
    AdoptNewerMembership,
    AwaitSecondHost,
    // Rule 12
    KeepOwnHistory,
    // Rule 13
    ReportLoss,
    StoreLossFirst,
}

#[cfg(debug_assertions)]
thread_local! {
    /// The guard that a test has turned off on this thread.
    pub static DISABLED: std::cell::Cell<Option<Guard>> = const { std::cell::Cell::new(None) };
}

impl Guard {
    #[cfg(not(debug_assertions))]
    pub const fn is_on(self) -> bool {
        true
    }

    #[cfg(debug_assertions)]
    pub fn is_on(self) -> bool {
        DISABLED.get() != Some(self)
    }

    pub fn is_off(self) -> bool {
        !self.is_on()
    }

    pub fn allows(self, condition: bool) -> bool {
        condition || self.is_off()
    }

    pub fn applies(self, condition: bool) -> bool {
        condition && self.is_on()
    }
}
