//! `davit pool`, `davit thresholds` and `davit keys`.

use clap::Subcommand;
use davit_api::client::Method;
use davit_api::services::{KeyVersion, Rewrapped};
use davit_api::{Name, Pool, PoolSpec, Size, Threshold, Thresholds, ThresholdsSpec, word};
use serde_json::json;

use super::volumes::LimitArgs;
use super::{CliError, Session, render};

#[derive(Subcommand)]
pub enum PoolCommand {
    /// Create a pool, or bring it to this wish
    Create {
        name: Name,
        /// The most that its volumes' sizes may add up to
        #[arg(long, value_name = "SIZE")]
        capacity_limit: Option<Size>,
        /// The largest volume
        #[arg(long, value_name = "SIZE")]
        max_volume_size: Option<Size>,
        #[command(flatten)]
        limits: LimitArgs,
    },
    /// List the pools
    List,
    /// Show a pool
    Show { name: Name },
    /// Delete a pool that has no volumes
    Delete { name: Name },
}

#[derive(Subcommand)]
pub enum ThresholdsCommand {
    /// Show the thresholds, and how the host stands to them
    Show,
    /// Replace the thresholds; those not given are off
    Set {
        /// Warn when a drive is this full
        #[arg(long, value_name = "PERCENT", default_value_t)]
        warning: u8,
        /// Give out no more of a drive that is this full
        #[arg(long, value_name = "PERCENT", default_value_t)]
        critical: u8,
        /// Warn when the volumes' sizes add up to this much of the capacity
        #[arg(long, value_name = "PERCENT", default_value_t)]
        provisioned_warning: u32,
        /// Let the volumes' sizes add up to no more of the capacity
        #[arg(long, value_name = "PERCENT", default_value_t)]
        provisioned_critical: u32,
    },
}

#[derive(Subcommand)]
pub enum KeysCommand {
    /// Make a new version of the key that wraps volume keys
    Rotate,
    /// Wrap the key of every volume and snapshot with the newest version
    Rewrap,
}

impl Session {
    pub(super) fn pool(&self, command: PoolCommand) -> Result<(), CliError> {
        let one = |pool| pools(vec![pool]);
        match command {
            PoolCommand::Create {
                name,
                capacity_limit,
                max_volume_size,
                limits,
            } => {
                let spec = json!(PoolSpec {
                    capacity_limit: capacity_limit.unwrap_or_default(),
                    logical_volume_max_size: max_volume_size.unwrap_or_default(),
                    qos: limits.into(),
                });
                self.change(Method::PUT, &format!("/v1/pools/{name}"), Some(&spec), one)
            }
            PoolCommand::List => self.show("/v1/pools", pools),
            PoolCommand::Show { name } => self.show(&format!("/v1/pools/{name}"), one),
            PoolCommand::Delete { name } => {
                self.delete(&format!("/v1/pools/{name}"), &format!("pool {name}"))
            }
        }
    }

    pub(super) fn thresholds(&self, command: ThresholdsCommand) -> Result<(), CliError> {
        match command {
            ThresholdsCommand::Show => self.show("/v1/thresholds", thresholds),
            ThresholdsCommand::Set {
                warning,
                critical,
                provisioned_warning,
                provisioned_critical,
            } => {
                let threshold = |capacity, provisioned_capacity| Threshold {
                    capacity,
                    provisioned_capacity,
                };
                let spec = json!(ThresholdsSpec {
                    warning_threshold: threshold(warning, provisioned_warning),
                    critical_threshold: threshold(critical, provisioned_critical),
                });
                self.change(Method::PUT, "/v1/thresholds", Some(&spec), thresholds)
            }
        }
    }

    pub(super) fn keys(&self, command: KeysCommand) -> Result<(), CliError> {
        match command {
            KeysCommand::Rotate => {
                self.change(Method::POST, "/v1/keys/rotate", None, |key: KeyVersion| {
                    format!(
                        "Version {} wraps new keys; `davit keys rewrap` does the others.",
                        key.version
                    )
                })
            }
            KeysCommand::Rewrap => {
                self.change(Method::POST, "/v1/keys/rewrap", None, |done: Rewrapped| {
                    format!("Keys rewrapped: {}.", done.rewrapped)
                })
            }
        }
    }
}

fn pools(pools: Vec<Pool>) -> String {
    let row = |pool: Pool| {
        [
            pool.name.to_string(),
            pool.volumes.to_string(),
            Size(pool.provisioned).to_string(),
            if_set(Size(pool.capacity_limit)),
            if_set(Size(pool.logical_volume_max_size)),
            if_set(pool.qos.iops),
            if_set(pool.qos.throughput.read_write),
            if_set(pool.qos.throughput.read),
            if_set(pool.qos.throughput.write),
        ]
    };
    let header = [
        "NAME",
        "VOLUMES",
        "PROVISIONED",
        "LIMIT",
        "LARGEST",
        "IOPS",
        "BYTES/S",
        "READ/S",
        "WRITE/S",
    ];
    render::table(header, pools.into_iter().map(row))
}

fn thresholds(it: Thresholds) -> String {
    let (warning, critical) = (it.warning_threshold, it.critical_threshold);
    let rows = [
        [
            "used".to_owned(),
            if_set(warning.capacity),
            if_set(critical.capacity),
            word(it.capacity_level),
        ],
        [
            "provisioned".to_owned(),
            if_set(warning.provisioned_capacity),
            if_set(critical.provisioned_capacity),
            word(it.provisioned_capacity_level),
        ],
    ];
    render::table(
        ["SPACE", "WARNING %", "CRITICAL %", "LEVEL"],
        rows.into_iter(),
    )
}

fn if_set<T: Default + PartialEq + ToString>(limit: T) -> String {
    if limit == T::default() {
        "-".to_owned()
    } else {
        limit.to_string()
    }
}
