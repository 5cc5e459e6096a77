//! The `davit` program: the agent's daemon, and the commands that call its API.
//!
//! - `commands` lists the commands. Each has a file in `commands/` with its arguments and its code.
//! - `flags` holds the groups of flags that several commands take.
//! - `session` sends a command's calls to the agent, and prints the responses as text or JSON.
//! - `render` holds the tables that several commands print.
//! - `daemon` reads the config file, and wires up the crates `agent`, `keys` and `snode`.

mod commands;
mod daemon;
mod error;
mod flags;
mod render;
mod session;
mod yaml;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use clap::Parser;
use davit_client::ClientError;
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use serde_json::json;

use commands::Args;
use error::CliError;

fn main() -> ExitCode {
    // A core dump would hold keys and secrets. Unlike an rlimit, this also stops a piped core
    // handler. It ends at exec, so hooks and other children keep the host's settings.
    if let Err(error) = set_dumpable_behavior(DumpableBehavior::NotDumpable) {
        let _ = writeln!(io::stderr(), "davit: cannot turn core dumps off: {error}");
        return ExitCode::FAILURE;
    }
    let args = Args::parse();
    let json = args.json;
    let message = match args.run() {
        Ok(()) => return ExitCode::SUCCESS,
        // The reader of the output, such as `head`, has ended.
        Err(CliError::Io(error)) if error.kind() == ErrorKind::BrokenPipe => {
            return ExitCode::SUCCESS;
        }
        Err(CliError::Client(ClientError::Refused(problem))) if json => {
            format!("{:#}", json!(problem))
        }
        Err(error) => format!("davit: {error}"),
    };
    let _ = writeln!(io::stderr(), "{message}");
    ExitCode::FAILURE
}
