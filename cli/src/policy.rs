//! `davit pool` and `davit thresholds`.

use clap::Subcommand;
use davit_api::{Name, Pool, PoolSpec, Size, Threshold, Thresholds, ThresholdsSpec, wire_name};
use davit_client::Method;
use serde_json::{Value, json};

use super::volumes::LimitArgs;
use super::{CliError, Session, render};

#[derive(Subcommand)]
pub enum PoolCommand {
    /// Create a pool. If the name is taken, nothing changes
    Create(PoolArgs),
    /// Change the bounds that are given, and keep the rest
    Set(PoolArgs),
    /// List the pools
    List,
    /// Show a pool
    Show { name: Name },
    /// Delete a pool that has no volumes
    Delete { name: Name },
}

#[derive(clap::Args)]
pub struct PoolArgs {
    name: Name,
    /// The most that its volumes' sizes may add up to; 0 is no limit
    #[arg(long, value_name = "SIZE")]
    capacity_limit: Option<Size>,
    /// The largest volume
    #[arg(long, value_name = "SIZE")]
    max_volume_size: Option<Size>,
    #[command(flatten)]
    limits: LimitArgs,
}

impl PoolArgs {
    fn or(self, present: PoolSpec) -> Value {
        json!(PoolSpec {
            capacity_limit: self.capacity_limit.unwrap_or(present.capacity_limit),
            logical_volume_max_size: (self.max_volume_size)
                .unwrap_or(present.logical_volume_max_size),
            qos: self.limits.or(present.qos),
        })
    }
}

#[derive(Subcommand)]
pub enum ThresholdsCommand {
    /// Show the thresholds, and how the host stands to them
    Show,
    /// Change the thresholds that are given, and keep the rest; 0 turns one off
    Set {
        /// Warn when a drive is this full
        #[arg(long, value_name = "PERCENT")]
        warning: Option<u8>,
        /// Give out no more of a drive that is this full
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

impl Session {
    pub(super) fn pool(&self, command: PoolCommand) -> Result<(), CliError> {
        let one = |pool| pools(vec![pool]);
        match command {
            PoolCommand::Create(args) => {
                let path = format!("/v1/pools/{}?create=true", args.name);
                self.change(Method::PUT, &path, Some(&args.or(PoolSpec::default())), one)
            }
            PoolCommand::Set(args) => {
                let path = format!("/v1/pools/{}", args.name);
                let pool: Pool = serde_json::from_value(self.call(Method::GET, &path, None)?)?;
                let spec = args.or(PoolSpec {
                    capacity_limit: Size(pool.capacity_limit),
                    logical_volume_max_size: Size(pool.logical_volume_max_size),
                    qos: pool.qos,
                });
                self.change(Method::PUT, &path, Some(&spec), one)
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
                let present = self.call(Method::GET, "/v1/thresholds", None)?;
                let present: Thresholds = serde_json::from_value(present)?;
                let or = |used: Option<u8>, provisioned: Option<u32>, it: Threshold| Threshold {
                    capacity: used.unwrap_or(it.capacity),
                    provisioned_capacity: provisioned.unwrap_or(it.provisioned_capacity),
                };
                let spec = json!(ThresholdsSpec {
                    warning_threshold: or(warning, provisioned_warning, present.warning_threshold),
                    critical_threshold: or(
                        critical,
                        provisioned_critical,
                        present.critical_threshold
                    ),
                });
                self.change(Method::PUT, "/v1/thresholds", Some(&spec), thresholds)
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
            wire_name(it.capacity_level),
        ],
        [
            "provisioned".to_owned(),
            if_set(warning.provisioned_capacity),
            if_set(critical.provisioned_capacity),
            wire_name(it.provisioned_capacity_level),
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
