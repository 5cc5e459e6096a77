//! `davit thresholds`.

use clap::Subcommand;
use davit_api::{Level, Threshold, Thresholds, ThresholdsSpec, wire_name};
use davit_client::routes;

use crate::error::CliError;
use crate::render::{Column, if_set, table};
use crate::session::Session;

#[derive(Subcommand)]
pub enum ThresholdsCommand {
    /// Show the thresholds, and which of them the host has crossed
    Show,
    /// Change the thresholds that are given, and keep the rest; 0 turns one off
    Set {
        /// Warn when a drive is this full
        #[arg(long, value_name = "PERCENT")]
        warning: Option<u8>,
        /// Allocate no more space on a drive that is this full
        #[arg(long, value_name = "PERCENT")]
        critical: Option<u8>,
        /// Warn when the volumes' sizes add up to this much of the capacity
        #[arg(long, value_name = "PERCENT")]
        provisioned_warning: Option<u32>,
        /// Let the volumes' sizes add up to no more of the capacity
        #[arg(long, value_name = "PERCENT")]
        provisioned_critical: Option<u32>,
    },
}

impl ThresholdsCommand {
    pub fn run(self, session: &Session) -> Result<(), CliError> {
        match self {
            Self::Show => session.show(routes::get_thresholds(), thresholds),
            Self::Set {
                warning,
                critical,
                provisioned_warning,
                provisioned_critical,
            } => {
                let old = session.send(routes::get_thresholds())?;
                let or = |used: Option<u8>, provisioned: Option<u32>, old: Threshold| Threshold {
                    capacity: used.unwrap_or(old.capacity),
                    provisioned_capacity: provisioned.unwrap_or(old.provisioned_capacity),
                };
                let spec = ThresholdsSpec {
                    warning_threshold: or(warning, provisioned_warning, old.warning_threshold),
                    critical_threshold: or(critical, provisioned_critical, old.critical_threshold),
                };
                session.change(routes::put_thresholds(&spec), thresholds)
            }
        }
    }
}

fn thresholds(it: Thresholds) -> String {
    let both = [it.warning_threshold, it.critical_threshold];
    let used = both.map(|threshold| u32::from(threshold.capacity));
    let provisioned = both.map(|threshold| threshold.provisioned_capacity);
    let rows = [
        ("used", used, it.capacity_level),
        ("provisioned", provisioned, it.provisioned_capacity_level),
    ];
    let columns: &[Column<(&str, [u32; 2], Level)>] = &[
        ("SPACE", |(space, ..)| space.to_string()),
        ("WARNING %", |(_, [warning, _], _)| if_set(*warning)),
        ("CRITICAL %", |(_, [_, critical], _)| if_set(*critical)),
        ("LEVEL", |(.., level)| wire_name(level)),
    ];
    table(&rows, columns)
}
