//! The gRPC code of each refusal, chosen by what its caller does next.
//!
//! All callers retry. They differ in whether they take an error as final, which means that the call
//! has left nothing behind, and in the codes that they give a meaning of their own.

use davit_resources::Reason;
use tonic::{Code, Status};

/// The object stays as it was asked for, and the controller goes on with it.
pub const PENDING: Code = Code::Unavailable;

/// For the provisioner, which has a pod scheduled anew after `ResourceExhausted`, and the attacher,
/// which detaches after any error.
pub fn refusal((reason, message): (Reason, &str)) -> Status {
    use Reason::*;
    let code = match reason {
        InvalidSpec => Code::InvalidArgument,
        SourceNotFound => Code::NotFound,
        SizeOutOfRange => Code::OutOfRange,
        PoolLimit | ThresholdReached | NoCapacity => Code::ResourceExhausted,
        HostsRefused | InUse | ClaimHasData | PoolNotReady | ClusterNotReady => {
            Code::FailedPrecondition
        }
        _ => PENDING,
    };
    Status::new(code, message)
}

/// After `ResourceExhausted` it would not let the VolumeSnapshot be deleted.
pub fn for_snapshotter(status: Status) -> Status {
    match status.code() {
        Code::ResourceExhausted => Status::failed_precondition(status.message()),
        _ => status,
    }
}

/// After `FailedPrecondition` it would not try again while a pod uses the claim, and after
/// `ResourceExhausted` it would not heed a request that has been lowered.
pub fn for_resizer(status: Status) -> Status {
    match status.code() {
        Code::FailedPrecondition => Status::new(PENDING, status.message()),
        Code::ResourceExhausted => Status::out_of_range(status.message()),
        _ => status,
    }
}

/// Kubelet too takes `FailedPrecondition` to mean that a volume grows only while it is unused.
pub fn for_node_expansion(status: Status) -> Status {
    match status.code() {
        Code::FailedPrecondition => Status::internal(status.message()),
        _ => status,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lack_of_space_is_final_to_each_caller_and_growth_is_never_offline_only() {
        let codes = |reason| {
            let status = refusal((reason, ""));
            [for_snapshotter, for_resizer].map(|translate| translate(status.clone()).code())
        };
        let for_good = [Code::FailedPrecondition, Code::OutOfRange];
        assert_eq!(codes(Reason::NoCapacity), for_good);
        assert_eq!(codes(Reason::PoolLimit), for_good);
        assert_eq!(codes(Reason::Offline), [PENDING; 2]);
        assert_eq!(codes(Reason::PoolNotReady)[1], PENDING);
    }
}
