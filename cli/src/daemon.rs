//! `davit agent`: reads the config, locks the state folder, loads the agent, and serves its API.
//! The process may end at any moment; its sidecars keep running.

mod allocator;
mod config;
mod halt;
mod systemd;

use std::fs::{self, File, TryLockError};
use std::io;
use std::net::SocketAddr;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use davit_agent::Agent;
use davit_agent::http::access::snode::{SnodeAcl, parse_network};
use davit_agent::http::access::{TokenError, Tokens};
use davit_agent::http::metrics::ApiMetrics;
use davit_agent::http::server::{Server, Tls, TlsError};
use davit_agent::http::{self, Api};
use davit_agent::listen::{Settings, SocketError, TcpError, bind_socket};
use davit_agent::sidecar::{SidecarError, launcher, workdir};
use davit_keys::{KeyError, Keys};
use davit_snode::Snode;
use davit_state_files::{self as files, FileError};
use rustix::fs::Mode;
use rustix::process::{Resource, getrlimit, umask};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use config::{Config, ConfigError, LogFormat};
pub use halt::halt;

/// An agent that has just been killed holds its lock until the kernel has cleared it away.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);

/// One for the connection, some for the sidecars that its request calls, and as many in reserve.
const FILES_PER_CONNECTION: u64 = 8;

#[derive(clap::Args)]
pub struct Options {
    /// Where the agent keeps its state and its sidecars' logs
    #[arg(long, default_value = "/var/lib/davit", value_name = "DIR")]
    state_dir: PathBuf,
    /// Serve TCP too, at IP:PORT. Any address but loopback needs TLS
    #[arg(long, value_name = "ADDR", value_parser = listen_address)]
    listen: Option<SocketAddr>,
    /// Settings, in YAML or JSON
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Admit simplyblock's control plane from this network; may be repeated
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = parse_network)]
    snode_allow: Vec<ipnet::IpNet>,
    /// Where the keys that wrap volume keys are [default: the state folder's path with -keys]
    #[arg(long, value_name = "DIR")]
    key_dir: Option<PathBuf>,
}

impl Options {
    /// By default beside the state folder, so that the keys outlive its loss.
    fn key_dir(&self) -> io::Result<PathBuf> {
        let state_dir: PathBuf = path::absolute(&self.state_dir)?.components().collect();
        let mut beside = state_dir.into_os_string();
        beside.push("-keys");
        path::absolute(self.key_dir.clone().unwrap_or(beside.into()))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum DaemonError {
    #[error("another agent is using {0}; stop it or choose another --state-dir")]
    StateInUse(PathBuf),
    #[error("cannot open {0}: {1}; repair that, or choose another --state-dir")]
    Lock(PathBuf, io::Error),
    #[error(transparent)]
    Socket(#[from] SocketError),
    #[error(transparent)]
    Launcher(#[from] launcher::RunError),
    #[error(transparent)]
    Tcp(TcpError),
    #[error(
        "{0} is not a loopback address, so it needs TLS; set `tls` in the file that --config names"
    )]
    NeedsTls(SocketAddr),
    #[error("the agent may open {0} files, enough for {most} connections; lower `limits.connections` or raise `ulimit -n`", most = .0 / FILES_PER_CONNECTION)]
    TooFewFiles(u64),
    #[error("cannot stop the node in {0}: {1}")]
    Stop(PathBuf, Box<SidecarError>),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Token(#[from] TokenError),
    #[error(transparent)]
    Keys(#[from] KeyError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error("cannot run the agent: {0}")]
    Io(#[from] io::Error),
}

pub fn run(options: &Options, socket: &Path) -> Result<(), DaemonError> {
    let config = options.config.as_deref().map(Config::read);
    let config = config.transpose()?.unwrap_or_default();
    if let Some(address) = options.listen {
        check_tcp(address, &config)?;
    }
    start_log(config.log_format);
    allocator::return_large_buffers();
    // Every file and socket of the agent and its sidecars is private from its creation.
    umask(Mode::RWXG | Mode::RWXO);
    if let Some(worker) = config.kubernetes.clone() {
        worker.install()?;
    }
    workdir::set_fallback_beside(socket)?;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()?;
    let state_dir = path::absolute(&options.state_dir)?;
    files::create_folder(&state_dir)?;
    let state_dir = state_dir.canonicalize()?;
    // Kept to the end of the process, since tasks write to the folder until then.
    std::mem::forget(lock_state(&state_dir)?);
    let outcome = runtime.block_on(serve(&state_dir, socket, options, config));
    runtime.shutdown_background();
    outcome
}

fn check_tcp(address: SocketAddr, config: &Config) -> Result<(), DaemonError> {
    if config.tls.is_none() && !address.ip().to_canonical().is_loopback() {
        return Err(DaemonError::NeedsTls(address));
    }
    // Otherwise TCP clients could take the descriptors that the socket needs.
    let needed = u64::from(config.limits.connections.get()) * FILES_PER_CONNECTION;
    match getrlimit(Resource::Nofile).current {
        Some(files) if files < needed => Err(DaemonError::TooFewFiles(files)),
        _ => Ok(()),
    }
}

pub fn launcher(socket: &Path) -> Result<(), DaemonError> {
    start_log(LogFormat::Text);
    Ok(launcher::run(socket)?)
}

fn start_log(format: LogFormat) {
    let log = tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    match format {
        LogFormat::Text => log.init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
}

async fn serve(
    state_dir: &Path,
    socket: &Path,
    options: &Options,
    config: Config,
) -> Result<(), DaemonError> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let vault = config.hashicorp_vault_settings.clone();
    let keys = Keys::new(options.key_dir()?, vault, config.key_provider)?;
    let tokens = Tokens::ensure(state_dir)?;
    let metrics = Arc::new(ApiMetrics::default());
    let load_tls = |files| Tls::load(files, metrics.tls_reload_failed.clone());
    let tls = config.tls.clone().map(load_tls).transpose()?;
    let tcp = match options.listen {
        Some(address) => Some(listen_tcp(address).await?),
        None => None,
    };
    let unix = bind_socket(socket).await?;
    let agent = Agent::start(state_dir, keys.into(), config.hooks, config.backup_folder).await?;
    let server = Server::new(config.limits, tls, metrics.clone());
    let acl = SnodeAcl {
        networks: options.snode_allow.clone(),
        has_client_ca: config.tls.iter().any(|tls| tls.client_ca.is_some()),
    };
    let planner = agent.planner.clone();
    let snode = Snode::load(
        state_dir,
        planner,
        config.snode,
        server.clone(),
        acl.clone(),
    )
    .await?;
    let api = Api {
        agent,
        limits: config.limits,
        device_file_folders: config.device_file_folders.into(),
        snode_acl: acl.into(),
        tokens: tokens.into(),
        metrics,
    };
    let rpc_ports = http::rpc::keep_open(api.clone(), server.clone(), options.listen);
    tokio::spawn(rpc_ports);
    let router = http::router(api, snode.routes());
    let address = tcp.as_ref().map(TcpListener::local_addr).transpose()?;
    let address = address.map(tracing::field::display);
    tracing::info!(socket = %socket.display(), address, "listening");
    if let Some(tcp) = tcp {
        tokio::spawn(server.clone().serve_tcp(tcp, router.clone()));
    }
    let server = tokio::spawn(server.serve_socket(unix, router));
    tokio::spawn(systemd::report(socket.to_owned()));
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    // Removed while this agent still answers, so that the socket cannot be the next agent's.
    let _ = fs::remove_file(socket);
    server.abort();
    Ok(())
}

fn lock_state(state_dir: &Path) -> Result<File, DaemonError> {
    // A read-only state folder can be locked too, but NFS wants a file that is open for writing.
    let path = state_dir.join("agent.lock");
    let file = File::create(&path).or_else(|error| File::open(&path).map_err(|_| error));
    let file = file.map_err(|error| DaemonError::Lock(path, error))?;
    let deadline = Instant::now() + LOCK_TIMEOUT;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(5))
            }
            Err(TryLockError::WouldBlock) => {
                return Err(DaemonError::StateInUse(state_dir.to_owned()));
            }
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
    }
}

async fn listen_tcp(address: SocketAddr) -> Result<TcpListener, DaemonError> {
    let listener = TcpListener::bind(address).await;
    let settings = Settings {
        ip: "the address in --listen",
        port: "port in --listen",
    };
    listener.map_err(|error| DaemonError::Tcp(TcpError::new(address, error, settings)))
}

fn listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim().replace("localhost:", "127.0.0.1:");
    // A pod's manifest puts brackets around an address whose family it cannot know.
    let without_brackets = |_| text.replace(['[', ']'], "").parse();
    let address = text.parse().or_else(without_brackets);
    address.map_err(|_| "give an IP address and a port, like 127.0.0.1:5000 or [::]:5000")
}
