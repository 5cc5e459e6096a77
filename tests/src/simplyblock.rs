//! simplyblock's own package, which `scripts/setup snode` installs.
//!
//! Its code calls cloud metadata addresses. So it runs only with `WITHOUT_CLOUD_INFO` set, and
//! where there is no network but loopback.

use std::path::PathBuf;

pub fn python() -> PathBuf {
    let python = crate::installed("snode/bin/python");
    assert!(python.exists(), "run scripts/setup snode");
    python
}
