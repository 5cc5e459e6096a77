//! simplyblock's own package, which `scripts/setup snode` installs.
//!
//! Its code calls cloud metadata addresses. So it runs only with `WITHOUT_CLOUD_INFO` set, and
//! where there is no network but loopback.

use std::env;
use std::path::{Path, PathBuf};

pub fn python() -> PathBuf {
    let home = || Path::new(&env::var_os("HOME").unwrap()).join(".cache");
    let cache = env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from);
    let python = cache.join("davit/snode/bin/python");
    assert!(python.exists(), "run scripts/setup snode");
    python
}
