//! An NVMe-oF subsystem with one namespace.

use std::ffi::{CStr, c_int, c_void};
use std::ops::RangeInclusive;
use std::ptr::{self, NonNull};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::registry::{self, Entry};
use super::{ClientQueue, Policy, Secret, Target, queues, status};
use crate::bdev::Bdev;
use crate::callback::{call, finish_status, holding, wait_for};
use crate::{Errno, Result, c_string, check, filled_options, sys};

/// What clients know a volume by.
pub struct SubsystemIdentity<'a> {
    pub nqn: &'a str,
    pub serial: &'a str,
    pub nsid: u32,
    /// The namespace's UUID and NGUID.
    pub uuid: Uuid,
    /// A client refuses a second path whose controller has the id of the first.
    pub cntlids: RangeInclusive<u16>,
}

/// Why changes that have arrived, but are not yet being executed, must fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fence {
    ReadOnly,
    Inaccessible,
}

pub struct Subsystem {
    /// Discovery has none.
    entry: Option<Arc<Entry>>,
    /// Every operation in flight holds a count, and `destroy` needs the last.
    raw: Rc<NonNull<sys::spdk_nvmf_subsystem>>,
}

type StateChange = unsafe extern "C" fn(
    *mut sys::spdk_nvmf_subsystem,
    sys::spdk_nvmf_subsystem_state_change_done,
    *mut c_void,
) -> c_int;

/// A subsystem's queues, also after it is gone.
pub struct Queues(Option<Arc<Entry>>);

impl Queues {
    /// Closes the queues for which `stay` is false, and drops their waiting requests. Fails if the
    /// requests that are being executed have not ended after `limit`.
    pub async fn disconnect(
        &self,
        stay: impl Fn(&ClientQueue) -> bool + Send + Sync + 'static,
        limit: Duration,
    ) -> Result<()> {
        match &self.0 {
            Some(entry) => queues::disconnect(entry, Arc::new(stay), limit).await,
            None => Ok(()),
        }
    }
}

impl Subsystem {
    /// Makes a stopped subsystem that admits no one.
    pub async fn new(
        target: &Target,
        identity: &SubsystemIdentity<'_>,
        bdev: &Bdev,
        policy: Arc<dyn Policy>,
    ) -> Result<Self> {
        let mut subsystem = Self::create(
            target,
            &c_string(identity.nqn)?,
            sys::SPDK_NVMF_SUBTYPE_NVME,
            identity.nsid,
        )?;
        subsystem.entry = Some(registry::add(identity.nqn, policy));
        match subsystem.configure(identity, bdev) {
            Ok(()) => Ok(subsystem),
            Err(errno) => subsystem.destroy().await.and(Err(errno)),
        }
    }

    /// Makes the stopped subsystem that tells each host which others admit it.
    pub fn discovery(target: &Target) -> Result<Self> {
        let nqn =
            CStr::from_bytes_with_nul(sys::SPDK_NVMF_DISCOVERY_NQN).map_err(|_| Errno::EINVAL)?;
        let subsystem = Self::create(target, nqn, sys::SPDK_NVMF_SUBTYPE_DISCOVERY_CURRENT, 0)?;
        subsystem.allow_any_host(true)?;
        Ok(subsystem)
    }

    fn create(
        target: &Target,
        nqn: &CStr,
        kind: sys::spdk_nvmf_subtype,
        namespaces: u32,
    ) -> Result<Self> {
        // SAFETY: the target is live, and SPDK checks and copies the name.
        let raw = unsafe {
            sys::spdk_nvmf_subsystem_create(target.raw.as_ptr(), nqn.as_ptr(), kind, namespaces)
        };
        Ok(Self {
            entry: None,
            raw: Rc::new(NonNull::new(raw).ok_or(Errno::EINVAL)?),
        })
    }

    fn configure(&self, identity: &SubsystemIdentity<'_>, bdev: &Bdev) -> Result<()> {
        let serial = c_string(identity.serial)?;
        // SAFETY: the subsystem is live, and SPDK checks and copies the text.
        check(unsafe { sys::spdk_nvmf_subsystem_set_sn(self.raw(), serial.as_ptr()) })?;
        // SAFETY: as above.
        check(unsafe { sys::spdk_nvmf_subsystem_set_mn(self.raw(), c"Davit".as_ptr()) })?;
        // A client refuses a controller whose ANA support changes, so it is on from the start.
        // SAFETY: the subsystem is live.
        check(unsafe { sys::spdk_nvmf_subsystem_set_ana_reporting(self.raw(), true) })?;
        let (first, last) = identity.cntlids.clone().into_inner();
        // SAFETY: the subsystem is live, and SPDK checks the range.
        check(unsafe { sys::spdk_nvmf_subsystem_set_cntlid_range(self.raw(), first, last) })?;

        let mut opts = filled_options(sys::spdk_nvmf_ns_opts_get_defaults);
        let size = size_of_val(&opts);
        opts.nsid = identity.nsid;
        opts.nguid = identity.uuid.into_bytes();
        opts.uuid.u.raw = identity.uuid.into_bytes();
        let name = bdev.name().as_ptr();
        // SAFETY: SPDK copies the options, and opens the bdev by name.
        let nsid = unsafe {
            sys::spdk_nvmf_subsystem_add_ns_ext(
                self.raw(),
                name,
                &raw const opts,
                size,
                ptr::null(),
            )
        };
        (nsid == identity.nsid).then_some(()).ok_or(Errno::EINVAL)
    }

    /// Serves on the target's addresses, which must be listening. The clients of a subsystem that is
    /// not `accessible` connect, and hold their I/O.
    pub async fn start(&self, target: &Target, accessible: bool) -> Result<()> {
        let mut opts = filled_options(sys::spdk_nvmf_subsystem_listener_opts_init);
        opts.ana_state = ana_state(accessible);
        for address in &target.addresses {
            // SAFETY: `holding` keeps the subsystem, and SPDK copies what it needs of the rest.
            let add = call::<()>(|done| unsafe {
                sys::spdk_nvmf_subsystem_add_listener_ext(
                    self.raw(),
                    address,
                    Some(finish_status),
                    done,
                    &raw mut opts,
                );
            });
            holding(Rc::clone(&self.raw), add).await.0?;
        }
        self.change_state(sys::spdk_nvmf_subsystem_start).await
    }

    /// Tells the clients of a started subsystem.
    pub async fn set_accessible(&self, target: &Target, accessible: bool) -> Result<()> {
        const ALL_GROUPS: u32 = 0;
        self.change_state(pause).await?;
        let (state, mut result) = (ana_state(accessible), Ok(()));
        for address in &target.addresses {
            // SAFETY: `holding` keeps the subsystem, which is paused.
            let set = call::<()>(|done| unsafe {
                sys::spdk_nvmf_subsystem_set_ana_state(
                    self.raw(),
                    address,
                    state,
                    ALL_GROUPS,
                    Some(finish_status),
                    done,
                );
            });
            result = result.and(holding(Rc::clone(&self.raw), set).await.0);
        }
        self.change_state(sys::spdk_nvmf_subsystem_resume)
            .await
            .and(result)
    }

    /// Grows the bdev of a started subsystem. SPDK tells the clients between a pause and a resume
    /// of its own, which would undo a stop that came between them, so this waits for both.
    pub async fn grow(&self, bdev: &Bdev, size: u64) -> Result<()> {
        if !bdev.grow(size)? {
            return Ok(());
        }
        // SAFETY: this is an SPDK thread. Its messages keep their order, so SPDK's pause is queued
        // by the time that this one arrives.
        wait_for::<()>(|done| unsafe {
            sys::spdk_thread_send_msg(sys::spdk_get_thread(), Some(succeed), done)
        })
        .await?;
        self.change_state(pause).await?;
        self.change_state(sys::spdk_nvmf_subsystem_resume).await
    }

    /// Calls `change` while a started subsystem has no I/O in flight.
    pub async fn while_paused(&self, change: impl FnOnce()) -> Result<()> {
        self.change_state(pause_io).await?;
        change();
        self.change_state(sys::spdk_nvmf_subsystem_resume).await
    }

    /// How many controllers are connected.
    pub fn clients(&self) -> u32 {
        self.entry.as_ref().map_or(0, |entry| entry.clients())
    }

    /// Fails the changes that wait in the transport now, for their turn or for their data.
    pub fn fence(&self, fence: Fence) {
        let status = match fence {
            Fence::ReadOnly => status::WRITE_PROTECTED,
            Fence::Inaccessible => status::PATH_INACCESSIBLE,
        };
        self.entry.iter().for_each(|it| it.raise_fence(status));
    }

    pub fn queues(&self) -> Queues {
        Queues(self.entry.clone())
    }

    /// Tells the clients of a started subsystem that its namespace is gone, and fails their I/O.
    pub async fn remove_namespace(&self) -> Result<()> {
        // SAFETY: the subsystem is live and paused. The highest namespace is the only one.
        self.while_paused(|| unsafe {
            let nsid = sys::spdk_nvmf_subsystem_get_max_nsid(self.raw());
            sys::spdk_nvmf_subsystem_remove_ns(self.raw(), nsid);
        })
        .await
    }

    async fn change_state(&self, change: StateChange) -> Result<()> {
        unsafe extern "C" fn changed(
            _: *mut sys::spdk_nvmf_subsystem,
            done: *mut c_void,
            status: c_int,
        ) {
            // SAFETY: the context comes from the `wait_for` below.
            unsafe { finish_status(done, status) }
        }
        // SAFETY: `holding` keeps the subsystem, and SPDK refuses a change that its state forbids.
        let change = wait_for(|done| unsafe { change(self.raw(), Some(changed), done) });
        holding(Rc::clone(&self.raw), change).await.0
    }

    /// A host needs both this or [`Self::add_host`], and the consent of the [`Policy`].
    pub fn allow_any_host(&self, anyone: bool) -> Result<()> {
        // SAFETY: the subsystem is live.
        check(unsafe { sys::spdk_nvmf_subsystem_set_allow_any_host(self.raw(), anyone) })
    }

    /// With a secret the host must prove itself. With a second secret the host may ask the same of
    /// the target.
    pub fn add_host(&self, host: &str, secrets: [Option<&Secret>; 2]) -> Result<()> {
        let host = c_string(host)?;
        let [dhchap_key, dhchap_ctrlr_key] = secrets.map(Secret::raw_or_null);
        let size = size_of::<sys::spdk_nvmf_host_opts>();
        let mut opts = sys::spdk_nvmf_host_opts {
            size,
            params: ptr::null(),
            dhchap_key,
            dhchap_ctrlr_key,
        };
        // SAFETY: the subsystem is live. SPDK checks and copies the name, and counts the keys.
        check(unsafe {
            sys::spdk_nvmf_subsystem_add_host_ext(self.raw(), host.as_ptr(), &raw mut opts)
        })
    }

    /// Changes the secrets that an admitted host needs for its next connection.
    pub fn set_secrets(&self, host: &str, secrets: [Option<&Secret>; 2]) -> Result<()> {
        let host = c_string(host)?;
        let [dhchap_key, dhchap_ctrlr_key] = secrets.map(Secret::raw_or_null);
        let size = size_of::<sys::spdk_nvmf_subsystem_key_opts>();
        let mut opts = sys::spdk_nvmf_subsystem_key_opts {
            size,
            dhchap_key,
            dhchap_ctrlr_key,
        };
        // SAFETY: the subsystem is live, and SPDK counts the keys.
        check(unsafe {
            sys::spdk_nvmf_subsystem_set_keys(self.raw(), host.as_ptr(), &raw mut opts)
        })
    }

    /// Removes a host, which must have been disconnected first: a host that is in the middle of
    /// connecting would be asked for no secret.
    pub fn remove_host(&self, host: &str) -> Result<()> {
        let host = c_string(host)?;
        // SAFETY: the subsystem is live.
        check(unsafe { sys::spdk_nvmf_subsystem_remove_host(self.raw(), host.as_ptr()) })
    }

    /// Disconnects every client once its I/O has ended, and frees the subsystem, which closes its bdev.
    pub async fn destroy(self) -> Result<()> {
        self.change_state(sys::spdk_nvmf_subsystem_stop).await?;
        self.entry.iter().for_each(registry::remove);
        let raw = Rc::into_inner(self.raw).ok_or(Errno::EBUSY)?;
        // SAFETY: that was the last count. SPDK calls back only if it says that it is not done yet.
        wait_for(|done| unsafe {
            match sys::spdk_nvmf_subsystem_destroy(raw.as_ptr(), Some(succeed), done) {
                0 => succeed(done),
                status if status != -libc::EINPROGRESS => return status,
                _ => {}
            }
            0
        })
        .await
    }

    fn raw(&self) -> *mut sys::spdk_nvmf_subsystem {
        self.raw.as_ptr()
    }
}

fn ana_state(accessible: bool) -> sys::spdk_nvme_ana_state {
    if accessible {
        sys::SPDK_NVME_ANA_OPTIMIZED_STATE
    } else {
        sys::SPDK_NVME_ANA_INACCESSIBLE_STATE
    }
}

unsafe extern "C" fn pause(
    subsystem: *mut sys::spdk_nvmf_subsystem,
    paused: sys::spdk_nvmf_subsystem_state_change_done,
    done: *mut c_void,
) -> c_int {
    // SAFETY: the caller's arguments are passed on. Namespace 0 means that I/O goes on.
    unsafe { sys::spdk_nvmf_subsystem_pause(subsystem, 0, paused, done) }
}

unsafe extern "C" fn pause_io(
    subsystem: *mut sys::spdk_nvmf_subsystem,
    paused: sys::spdk_nvmf_subsystem_state_change_done,
    done: *mut c_void,
) -> c_int {
    // SAFETY: the caller's arguments are passed on. The highest namespace is the only one.
    unsafe {
        let nsid = sys::spdk_nvmf_subsystem_get_max_nsid(subsystem);
        sys::spdk_nvmf_subsystem_pause(subsystem, nsid, paused, done)
    }
}

unsafe extern "C" fn succeed(done: *mut c_void) {
    // SAFETY: it is only given contexts from a `wait_for::<()>`.
    unsafe { finish_status(done, 0) }
}
