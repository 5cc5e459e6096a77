//! Running the system's own programs.

use std::process::Command;

use crate::{Error, Result};

pub fn run(command: &mut Command) -> Result<()> {
    read_output(command, None).map(drop)
}

/// What it printed, or `None` if it ended with the code that means "nothing found".
pub fn read_output(command: &mut Command, nothing: Option<i32>) -> Result<Option<String>> {
    let program = command.get_program().to_string_lossy().into_owned();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    match command.output() {
        Ok(output) if output.status.success() => Ok(Some(text(&output.stdout))),
        Ok(output) if nothing.is_some() && output.status.code() == nothing => Ok(None),
        Ok(output) => Err(Error::Tool(program, text(&output.stderr))),
        Err(error) => Err(Error::Tool(program, format!("{error}; is it installed?"))),
    }
}
