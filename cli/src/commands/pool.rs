//! `davit pool`.

use clap::Subcommand;
use davit_api::{Name, Pool, PoolSpec, Size};
use davit_client::{Call, routes};

use crate::error::CliError;
use crate::flags::LimitArgs;
use crate::render::{Column, if_set, table};
use crate::session::Session;

#[derive(Subcommand)]
pub enum PoolCommand {
    /// Create a pool. If the name is taken, nothing changes
    Create(PoolArgs),
    /// Change the limits that are given, and keep the rest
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

impl PoolCommand {
    pub fn run(self, session: &Session) -> Result<(), CliError> {
        let one = |pool| pools(vec![pool]);
        match self {
            Self::Create(args) => session.change(args.put(PoolSpec::default()).create_only(), one),
            Self::Set(args) => {
                let pool = session.send(routes::get_pool(&args.name))?;
                let current = PoolSpec {
                    capacity_limit: Size(pool.capacity_limit),
                    logical_volume_max_size: Size(pool.logical_volume_max_size),
                    qos: pool.qos,
                };
                session.change(args.put(current), one)
            }
            Self::List => session.show(routes::list_pools(), pools),
            Self::Show { name } => session.show(routes::get_pool(&name), one),
            Self::Delete { name } => {
                session.delete(routes::delete_pool(&name), &format!("pool {name}"))
            }
        }
    }
}

impl PoolArgs {
    /// A limit that is not given keeps its value in `spec`.
    fn put(self, mut spec: PoolSpec) -> Call<Pool> {
        spec.capacity_limit = self.capacity_limit.unwrap_or(spec.capacity_limit);
        spec.logical_volume_max_size = self.max_volume_size.unwrap_or(spec.logical_volume_max_size);
        spec.qos = self.limits.or(spec.qos);
        routes::put_pool(&self.name, &spec)
    }
}

fn pools(pools: Vec<Pool>) -> String {
    let columns: &[Column<Pool>] = &[
        ("NAME", |it| it.name.to_string()),
        ("VOLUMES", |it| it.volumes.to_string()),
        ("PROVISIONED", |it| Size(it.provisioned).to_string()),
        ("LIMIT", |it| if_set(Size(it.capacity_limit))),
        ("LARGEST", |it| if_set(Size(it.logical_volume_max_size))),
        ("IOPS", |it| if_set(it.qos.iops)),
        ("BYTES/S", |it| if_set(it.qos.throughput.read_write)),
        ("READ/S", |it| if_set(it.qos.throughput.read)),
        ("WRITE/S", |it| if_set(it.qos.throughput.write)),
    ];
    table(&pools, columns)
}
