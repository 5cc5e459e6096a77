//! The commands of `docs/tasks/runbook.md`, so that tests run them as they are printed.

use std::process::Command;

const RUNBOOK: &str = include_str!("../../docs/tasks/runbook.md");

/// A shell that runs the block of this number, counted from 0, under a heading of the third level.
#[track_caller]
pub fn runbook(heading: &str, block: usize) -> Command {
    let (_, section) = RUNBOOK.split_once(&format!("\n### {heading}\n")).unwrap();
    let section = section.split("\n##").next().unwrap();
    let rest = section.split("```sh\n").nth(block + 1).unwrap();
    let mut shell = Command::new("bash");
    shell.args(["-euc", rest.split_once("```").unwrap().0]);
    shell
}
