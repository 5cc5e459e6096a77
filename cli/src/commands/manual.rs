//! Man pages and shell completions, made from the grammar of the command line.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use clap_complete::Shell;

use crate::error::CliError;

#[derive(clap::Subcommand)]
pub enum ManualCommand {
    /// Print the script that completes these commands in a shell
    Completions { shell: Shell },
    /// Write a man page for each command into a folder
    Manual { folder: PathBuf },
}

impl ManualCommand {
    pub fn run(self, mut grammar: clap::Command) -> Result<(), CliError> {
        match self {
            Self::Completions { shell } => {
                // The generator panics if it cannot write, as to a closed pipe.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut grammar, "davit", &mut script);
                Ok(io::stdout().write_all(&script)?)
            }
            Self::Manual { folder } => fs::create_dir_all(&folder)
                .and_then(|()| clap_mangen::generate_to(grammar, &folder))
                .map_err(|error| CliError::Write(folder, error)),
        }
    }
}
