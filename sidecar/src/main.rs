//! `davit-sidecar` serves one node's volumes. `davit_sidecar_protocol` says how the agent drives it.
//!
//! Each layer imports only those below it:
//!
//! | Layer | Job | Runs on |
//! |---|---|---|
//! | [`control`] | Carries out the agent's commands | the main reactor |
//! | [`node`] | The drives, volumes and snapshots that are loaded, and their locks | the main reactor |
//! | [`target`] | NVMe/TCP subsystems, and who may connect | the main reactor; checks on any |
//! | [`volume`] | Limits, fences and encryption for each request | any reactor |
//! | [`redundancy`] | One leg, or a mirror of several | any reactor; a mirror's rules on one |
//! | [`drive`] | Space, records and snapshots on one drive | I/O on any; changes on the main reactor |
//!
//! Beside them, [`peers`] carries a mirror's messages, and [`background`] does the long work of
//! evacuations and scrubs.

#![forbid(unsafe_code)]

mod background;
mod boot;
mod control;
mod drive;
mod node;
mod peers;
mod redundancy;
mod target;
mod volume;

use std::convert::Infallible;
use std::fs::{self, File};
use std::io;
use std::process::{self, ExitCode};

use davit_sidecar_protocol::{LAUNCH_FILE, LOCK_FILE, Launch, RPC_SOCKET};
use davit_spdk::{Errno, app};
use davit_types::DmaAddressing;

use node::Node;

#[derive(Debug, thiserror::Error)]
enum StartError {
    #[error("cannot read {LAUNCH_FILE}: {0}; `davit agent` starts this program")]
    NoLaunch(io::Error),
    #[error("{LAUNCH_FILE} is not valid: {0}")]
    BadLaunch(#[from] serde_json::Error),
    #[error("cannot lock {LOCK_FILE}, so another sidecar may be running here: {0}")]
    Locked(io::Error),
    #[error("SPDK cannot start: {0}")]
    Spdk(#[from] Errno),
    #[error("cannot listen for commands: {0}")]
    Control(io::Error),
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
}

fn main() -> ExitCode {
    if std::env::args_os().any(|argument| argument == "--version") {
        println!("davit-sidecar {}", env!("CARGO_PKG_VERSION"));
        return ExitCode::SUCCESS;
    }
    // A panic must not leave a sidecar that lives on without one of its threads.
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!("{panic}");
        process::abort();
    }));
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false)
        // The subscriber would panic when the log cannot be written.
        .log_internal_errors(false)
        .init();
    let Err(error) = run();
    tracing::error!("{error}");
    ExitCode::FAILURE
}

fn run() -> Result<Infallible, StartError> {
    let launch: Launch =
        serde_json::from_slice(&fs::read(LAUNCH_FILE).map_err(StartError::NoLaunch)?)?;
    let lock = File::create(LOCK_FILE).map_err(StartError::Locked)?;
    lock.try_lock()
        .map_err(|error| StartError::Locked(error.into()))?;
    let listener = control::bind().map_err(StartError::Control)?;
    let options = app::Options {
        cpus: launch.cpus.clone(),
        memory: launch.memory,
        hugepage_mount: launch.hugepage_mount.clone(),
        pci: match launch.dma {
            None => app::Pci::Off,
            Some(DmaAddressing::Virtual) => app::Pci::VirtualAddresses,
            Some(DmaAddressing::Physical) => app::Pci::PhysicalAddresses,
        },
        rpc_socket: RPC_SOCKET.into(),
        always_poll: launch.always_poll,
        volumes: launch.max_volumes,
    };
    let start = async || {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        let runtime = runtime.map_err(StartError::Control)?;
        target::load_clients().map_err(StartError::Thread)?;
        let node = Node::new(launch, runtime.handle().clone()).await?;
        control::serve(listener, node, runtime).map_err(StartError::Control)
    };
    Ok(app::run(&options, async {
        if let Err(error) = start().await {
            tracing::error!("{error}");
            davit_spdk::exit(1);
        }
    })?)
}
