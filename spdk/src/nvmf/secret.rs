//! DH-HMAC-CHAP secrets, in SPDK's keyring and never in a file.

use std::cell::Cell;
use std::ffi::{CString, c_int, c_void};
use std::ptr::{self, NonNull};

use crate::{Errno, Result, c_string, check, reactor, sys};

/// A secret must outlive its use by a subsystem, or authentication fails.
pub struct Secret {
    name: CString,
    key: NonNull<sys::spdk_key>,
}

/// What the keyring stores for each key.
#[derive(Clone, Copy)]
struct Text {
    bytes: [u8; 128],
    length: u8,
}

thread_local! {
    static MODULE: *mut sys::spdk_keyring_module = register_module();
    static MADE: Cell<u64> = const { Cell::new(0) };
}

impl Secret {
    pub fn new(secret: &str) -> Result<Self> {
        reactor::require_main()?;
        let mut text = Text {
            bytes: [0; _],
            length: u8::try_from(secret.len()).map_err(|_| Errno::E2BIG)?,
        };
        text.bytes
            .get_mut(..secret.len())
            .ok_or(Errno::E2BIG)?
            .copy_from_slice(secret.as_bytes());
        let name = c_string(format!("secret{}", MADE.replace(MADE.get() + 1)))?;
        let opts = sys::spdk_key_opts {
            size: size_of::<sys::spdk_key_opts>(),
            name: name.as_ptr(),
            module: MODULE.with(|module| *module),
            ctx: (&raw mut text).cast(),
        };
        // SAFETY: SPDK copies the name, and `add` copies the text before the call returns.
        check(unsafe { sys::spdk_keyring_add_key(&raw const opts) })?;
        // SAFETY: the name is a C string. Drop gives the count back.
        let key = NonNull::new(unsafe { sys::spdk_keyring_get_key(name.as_ptr()) })
            .ok_or(Errno::ENOKEY)?;
        Ok(Self { name, key })
    }

    pub(super) fn raw_or_null(secret: Option<&Self>) -> *mut sys::spdk_key {
        secret.map_or(ptr::null_mut(), |it| it.key.as_ptr())
    }
}

impl Drop for Secret {
    fn drop(&mut self) {
        // SAFETY: `new` added the key and took one count of it.
        unsafe {
            sys::spdk_keyring_put_key(self.key.as_ptr());
            sys::spdk_keyring_remove_key(self.name.as_ptr(), MODULE.with(|module| *module));
        }
    }
}

fn register_module() -> *mut sys::spdk_keyring_module {
    let module = Box::into_raw(Box::new(sys::spdk_keyring_module {
        name: c"davit".as_ptr(),
        add_key: Some(add),
        remove_key: Some(remove),
        get_key: Some(get),
        get_ctx_size: Some(text_size),
        ..Default::default()
    }));
    // SAFETY: the module is never freed, and only the main reactor changes SPDK's list.
    unsafe { sys::spdk_keyring_register_module(module) };
    module
}

extern "C" fn text_size() -> usize {
    size_of::<Text>()
}

unsafe extern "C" fn add(key: *mut sys::spdk_key, text: *mut c_void) -> c_int {
    // SAFETY: `new` passes a text, and the key has room for one, which needs no alignment.
    unsafe {
        sys::spdk_key_get_ctx(key)
            .cast::<Text>()
            .write(*text.cast())
    };
    0
}

extern "C" fn remove(_: *mut sys::spdk_key) {}

unsafe extern "C" fn get(key: *mut sys::spdk_key, into: *mut c_void, room: c_int) -> c_int {
    // SAFETY: `add` wrote the text, and nothing changes it.
    let text = unsafe { &*sys::spdk_key_get_ctx(key).cast::<Text>() };
    if room < text.length.into() {
        return -libc::ENOBUFS;
    }
    // SAFETY: SPDK's buffer has `room` bytes.
    unsafe { ptr::copy_nonoverlapping(text.bytes.as_ptr(), into.cast(), text.length.into()) };
    text.length.into()
}
