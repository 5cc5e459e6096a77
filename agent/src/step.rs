//! The points between the steps of a change, at which tests kill the agent.

/// In a debug build, dies as by `kill -9` if `DAVIT_DIE_AFTER` names this step.
pub fn done(step: &str) {
    tracing::debug!(step, "done");
    #[cfg(debug_assertions)]
    if std::env::var_os("DAVIT_DIE_AFTER").is_some_and(|wanted| wanted == step) {
        use rustix::process::{Signal, getpid, kill_process};
        let _ = kill_process(getpid(), Signal::KILL);
    }
}
