//! The routes of the protocol. Handlers only read requests and shape answers.

#![allow(
    unused_qualifications,
    reason = "in the code that utoipa writes for `params`"
)]

use std::net::Ipv4Addr;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use davit_agent::http::{Extra, Route};
use davit_api::PciAddress;
use serde::Deserialize;
use utoipa::{IntoParams, OpenApi, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::error::{SnodeError, cannot};
use crate::instance::{DEFAULT_PORT, Start};
use crate::key_file::KeyFile;
use crate::observed::{ObservedHost, test_link};
use crate::partitions::Partitioning;
use crate::roles::{MAX_CORES, Roles};
use crate::share::Persist;
use crate::wire::{Envelope, Parameters, Reply};
use crate::{Snode, ping, root};

type Shared = State<Arc<Snode>>;

const ROUTES: &[Route<Arc<Snode>>] = &[
    || routes!(live),
    || routes!(check),
    || routes!(info),
    || routes!(scan_devices),
    || routes!(ifc_is_tcp),
    || routes!(ifc_is_roce),
    || routes!(ping_ip),
    || routes!(read_allowed_list),
    || routes!(recalculate_cores_distribution),
    || routes!(persist_node_config),
    || routes!(set_hugepages),
    || routes!(apply_config),
    || routes!(bind_device_to_spdk),
    || routes!(bind_device_to_nvme),
    || routes!(format_device_with_4k),
    || routes!(delete_dev_gpt_partitions),
    || routes!(make_gpt_partitions),
    || routes!(spdk_process_start),
    || routes!(spdk_process_is_up),
    || routes!(spdk_process_kill),
    || routes!(spdk_proxy_restart),
    || routes!(spdk_thread_state),
    || routes!(write_key_file),
    || routes!(nvme_connect),
    || routes!(disconnect_nqn),
    || routes!(join_swarm),
    || routes!(leave_swarm),
];

#[derive(OpenApi)]
#[openapi(components(schemas(Envelope)))]
struct Schemas;

impl Snode {
    /// The protocol's routes, for the agent to serve beside its own.
    pub fn routes(self: Arc<Self>) -> Extra {
        let mut router = Router::new();
        for route in ROUTES {
            let (_schemas, paths, handlers) = route();
            for path in paths.paths.into_keys() {
                // The protocol allows a trailing slash.
                if !path.ends_with('/') {
                    router = router.route(&format!("{path}/"), handlers.clone());
                }
                router = router.route(&path, handlers.clone());
            }
        }
        Extra {
            router: router.with_state(self),
            document: || {
                let schemas = OpenApiRouter::with_openapi(Schemas::openapi());
                let documented = ROUTES.iter().fold(schemas, |all, it| all.routes(it()));
                documented.into_openapi()
            },
        }
    }
}

#[derive(Deserialize, ToSchema)]
struct Device {
    #[schema(value_type = String)]
    device_pci: PciAddress,
}

#[derive(Deserialize, ToSchema)]
struct Cores {
    cores: Vec<u32>,
    number_of_alceml_devices: usize,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Port {
    rpc_port: Option<u16>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Nic {
    nic: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Ping {
    #[param(value_type = String)]
    ip: Ipv4Addr,
    ifname: String,
}

impl Port {
    fn get(&self) -> u16 {
        self.rpc_port.unwrap_or(DEFAULT_PORT)
    }
}

fn not_served(why: &'static str) -> Reply {
    Reply::done(Err(SnodeError::NotSupported(why)))
}

/// simplyblock's liveness check
#[utoipa::path(get, path = "/")]
async fn live() -> Reply {
    Reply::of(Ok("Live"))
}

/// The agent answers
#[utoipa::path(get, path = "/snode/check")]
async fn check() -> Reply {
    Reply::done(Ok(()))
}

/// The host, and the node that it offers
#[utoipa::path(get, path = "/snode/info")]
async fn info(State(snode): Shared) -> Reply {
    Reply::of(snode.info().await)
}

/// The drives, by driver
#[utoipa::path(get, path = "/snode/scan_devices")]
async fn scan_devices() -> Reply {
    Reply::of(ObservedHost::read().map(|observed| observed.devices()))
}

/// Whether an interface has an IPv4 address
#[utoipa::path(get, path = "/snode/ifc_is_tcp", params(Nic))]
async fn ifc_is_tcp(Parameters(Nic { nic }): Parameters<Nic>) -> Reply {
    Reply::of(test_link(&nic, |link| Ok(link.ipv4.is_some())))
}

/// Whether an interface is on an RDMA device
#[utoipa::path(get, path = "/snode/ifc_is_roce", params(Nic))]
async fn ifc_is_roce(Parameters(Nic { nic }): Parameters<Nic>) -> Reply {
    Reply::of(test_link(&nic, |link| link.has_rdma(root())))
}

/// Pings an address, then tells whether an interface has a carrier
#[utoipa::path(get, path = "/snode/ping_ip", params(Ping))]
async fn ping_ip(Parameters(Ping { ip, ifname }): Parameters<Ping>) -> Reply {
    let has_carrier = |()| test_link(&ifname, |link| Ok(link.has_carrier(root())));
    Reply::of(ping::ping(ip).await.and_then(has_carrier))
}

/// The CPUs that the node holds
#[utoipa::path(get, path = "/snode/read_allowed_list")]
async fn read_allowed_list(State(snode): Shared) -> Reply {
    let cpus = snode.record().map(|record| record.plan.cpus);
    Reply::of(Ok(cpus.unwrap_or_default()))
}

/// Assigns roles to reactors, and changes nothing
#[utoipa::path(post, path = "/snode/recalculate_cores_distribution", request_body = Cores)]
async fn recalculate_cores_distribution(Parameters(request): Parameters<Cores>) -> Reply {
    Reply::of(match request.cores.len() {
        cores @ 1..=MAX_CORES => Ok(Roles::assign(cores, request.number_of_alceml_devices)),
        _ => Err(SnodeError::CoreCount(MAX_CORES)),
    })
}

/// Keeps the control plane's sizes and cores
#[utoipa::path(post, path = "/snode/persist_node_config", request_body = Persist)]
async fn persist_node_config(
    State(snode): Shared,
    Parameters(request): Parameters<Persist>,
) -> Reply {
    Reply::done(snode.persist(request).await)
}

/// Reserves the node's hugepages
#[utoipa::path(post, path = "/snode/set_hugepages")]
async fn set_hugepages(State(snode): Shared) -> Reply {
    Reply::done(snode.reserve_pages().await)
}

/// The same as `set_hugepages`
#[utoipa::path(post, path = "/snode/apply_config")]
async fn apply_config(snode: Shared) -> Reply {
    set_hugepages(snode).await
}

/// Takes a listed drive from the kernel
#[utoipa::path(post, path = "/snode/bind_device_to_spdk", request_body = Device)]
async fn bind_device_to_spdk(State(snode): Shared, Parameters(drive): Parameters<Device>) -> Reply {
    Reply::done(snode.bind_to_spdk(drive.device_pci).await).or_conflict()
}

/// Gives a listed drive back to the kernel
#[utoipa::path(post, path = "/snode/bind_device_to_nvme", request_body = Device)]
async fn bind_device_to_nvme(State(snode): Shared, Parameters(drive): Parameters<Device>) -> Reply {
    Reply::done(snode.bind_to_kernel(drive.device_pci).await)
}

/// Erases a listed drive, and gives it 4 KiB blocks
#[utoipa::path(post, path = "/snode/format_device_with_4k", request_body = Device)]
async fn format_device_with_4k(
    State(snode): Shared,
    Parameters(drive): Parameters<Device>,
) -> Reply {
    Reply::done(snode.format_4k(drive.device_pci).await).or_conflict()
}

/// Erases a listed drive's partitions
#[utoipa::path(post, path = "/snode/delete_dev_gpt_partitions", request_body = Device)]
async fn delete_dev_gpt_partitions(
    State(snode): Shared,
    Parameters(drive): Parameters<Device>,
) -> Reply {
    Reply::done(snode.erase(drive.device_pci).await)
}

/// Partitions a drive that the node's SPDK shows over NBD
#[utoipa::path(post, path = "/snode/make_gpt_partitions", request_body = Partitioning)]
async fn make_gpt_partitions(
    State(snode): Shared,
    Parameters(request): Parameters<Partitioning>,
) -> Reply {
    Reply::done(snode.partition(&request))
}

/// Starts the program that the config names, and its proxy
#[utoipa::path(post, path = "/snode/spdk_process_start", request_body = Start)]
async fn spdk_process_start(State(snode): Shared, Parameters(request): Parameters<Start>) -> Reply {
    Reply::done(snode.start(request).await)
}

/// Whether SPDK takes calls
#[utoipa::path(get, path = "/snode/spdk_process_is_up", params(Port))]
async fn spdk_process_is_up(State(snode): Shared, Parameters(port): Parameters<Port>) -> Reply {
    Reply::done(snode.ensure_up(port.get()).await)
}

/// Kills SPDK, and waits for its end
#[utoipa::path(get, path = "/snode/spdk_process_kill", params(Port))]
async fn spdk_process_kill(State(snode): Shared, Parameters(port): Parameters<Port>) -> Reply {
    Reply::done(snode.kill(port.get()).await).or_conflict()
}

/// Restarts the proxy
#[utoipa::path(get, path = "/snode/spdk_proxy_restart", params(Port))]
async fn spdk_proxy_restart(State(snode): Shared, Parameters(port): Parameters<Port>) -> Reply {
    Reply::done(snode.restart_proxy(port.get()).await)
}

/// What SPDK's threads do for a second
#[utoipa::path(get, path = "/snode/spdk_thread_state", params(Port))]
async fn spdk_thread_state(State(snode): Shared, Parameters(port): Parameters<Port>) -> Reply {
    let watch = async {
        let (_, process) = snode.running_on(port.get())?;
        let threads = process.sample_threads().await;
        threads.map_err(cannot("watch SPDK"))
    };
    Reply::of(watch.await)
}

/// Stores a key for SPDK, and gives its path
#[utoipa::path(post, path = "/snode/write_key_file", request_body = KeyFile)]
async fn write_key_file(State(snode): Shared, Parameters(key): Parameters<KeyFile>) -> Reply {
    let path = snode.write_key(&key);
    Reply::of(path.map(|path| path.display().to_string()))
}

/// Not served
#[utoipa::path(post, path = "/snode/nvme_connect")]
async fn nvme_connect() -> Reply {
    not_served("Davit does not connect its host to other targets; use `nvme connect`")
}

/// Not served
#[utoipa::path(post, path = "/snode/disconnect_nqn")]
async fn disconnect_nqn() -> Reply {
    not_served("Davit does not disconnect its host from targets; use `nvme disconnect`")
}

/// Not served
#[utoipa::path(post, path = "/snode/join_swarm")]
async fn join_swarm() -> Reply {
    not_served("Davit does not run Docker")
}

/// Not served
#[utoipa::path(get, path = "/snode/leave_swarm")]
async fn leave_swarm() -> Reply {
    not_served("Davit does not run Docker")
}
