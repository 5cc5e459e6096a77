//! The points after each effect, at which tests kill the controller.

/// In a debug build, dies as by `kill -9` if `DAVIT_DIE_AFTER` is `anything`.
pub fn done(step: std::fmt::Arguments) {
    #[cfg(debug_assertions)]
    if std::env::var_os("DAVIT_DIE_AFTER").is_some_and(|wanted| wanted == "anything") {
        use rustix::process::{Signal, getpid, kill_process};
        tracing::warn!("dying after {step}");
        let _ = kill_process(getpid(), Signal::KILL);
    }
    tracing::debug!("{step}");
}
