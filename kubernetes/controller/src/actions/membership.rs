//! The only ways in which a volume's membership changes.

use davit_api::membership::Membership;
use davit_mirror::{Change, ChangeError};
use davit_policy::failover::{self, ObservedHost};
use davit_resources::{MirrorStatus, Volume, VolumeStatus};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use crate::runtime::Result;
use crate::state::Context;

/// The Volume's own reconciler writes its status too.
const WRITE_ATTEMPTS: usize = 5;

/// Makes the change in `status`, which the caller must store before any leg hears of it.
pub fn change(
    context: &Context,
    volume: &Volume,
    status: &mut VolumeStatus,
    change: Change,
) -> Result<(), ChangeError> {
    let is_everyone_heard = context.is_everyone_heard(volume, status);
    let observed = context.observe_mirror(volume, status);
    failover::commit(status, change, is_everyone_heard, &observed)
}

/// Replaces the membership in `status` by one that the hosts have.
pub fn adopt(
    context: &Context,
    status: &mut MirrorStatus,
    new: &Membership,
    hosts: &[ObservedHost],
) {
    let registered_host = |node| context.host_of(node);
    failover::adopt(status, new, hosts, registered_host, Timestamp::now());
}

/// Makes and stores a change from outside the volume's own reconcile, which then tells the legs.
pub async fn store(
    context: &Context,
    volume: &Volume,
    request: Change,
) -> Result<Result<(), ChangeError>> {
    let (uncached, mut attempts) = (context.api_beside::<Volume>(volume), 0);
    loop {
        let fresh = uncached.get_opt(&volume.name_any()).await?;
        let fresh = fresh.filter(|it| it.uid() == volume.uid());
        let Some((mut status, fresh)) = fresh.and_then(|it| Some((it.status.clone()?, it))) else {
            return Ok(Err(ChangeError::Outdated));
        };
        if let Err(refusal) = change(context, &fresh, &mut status, request) {
            return Ok(Err(refusal));
        }
        match context.volumes.set_status(&fresh, &status).await {
            Err(error) if error.is_race() && attempts < WRITE_ATTEMPTS => attempts += 1,
            written => return written.map(|_| Ok(())),
        }
    }
}
