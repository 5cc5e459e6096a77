//! The store's safeguards have names, so that the simulator can turn each off and see a promise
//! break. In a release build each guard is the constant `true`.

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::VariantArray)]
pub enum Guard {
    VerifyData,
    VerifyPages,
    CopyNodes,
    RetryMovedReads,
    FlushBeforeRoot,
    FlushRoots,
    CopyRoot,
    KeepSharedBlocks,
    FollowDeletion,
    RecheckFreeMap,
    HoldWhileDiscarding,
    HoldReserve,
    ReserveBacking,
    AwaitLogRoom,
    ChainLogPages,
    CopyLogPages,
    RepairCopies,
    DetectLogGap,
    RefuseUnreadableLog,
    FlushBeforeOpening,
    VerifyReplay,
    MatchTail,
    RecordUnflushed,
    ReportDroppedWrites,
    CheckpointLosses,
    ConfirmCommands,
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

    pub(crate) fn allows(self, condition: bool) -> bool {
        condition || !self.is_on()
    }

    pub(crate) fn applies(self, condition: bool) -> bool {
        condition && self.is_on()
    }
}
