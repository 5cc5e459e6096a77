use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

/// Davit's CSI driver. It finds Kubernetes from inside a pod, or by KUBECONFIG.
#[derive(Parser)]
#[command(name = "davit-csi", version)]
enum Command {
    /// Serve the provisioner, attacher, resizer and snapshotter
    Controller {
        #[arg(long, value_parser = socket)]
        socket: PathBuf,
    },
    /// Serve a worker's kubelet
    Node {
        #[arg(long, value_parser = socket)]
        socket: PathBuf,
        #[arg(long, env = "NODE_NAME")]
        node_name: String,
        /// Register with the kubelet that watches this folder. It must find --socket by the same path
        #[arg(long, value_name = "DIR")]
        registration_dir: Option<PathBuf>,
    },
}

fn socket(text: &str) -> std::io::Result<PathBuf> {
    std::path::absolute(text.strip_prefix("unix://").unwrap_or(text))
}

async fn run(command: &Command) -> Result<(), davit_csi::Error> {
    match command {
        Command::Controller { socket } => davit_csi::serve_controller(socket).await,
        Command::Node {
            socket,
            node_name,
            registration_dir,
        } => davit_csi::serve_node(socket, node_name, registration_dir.as_deref()).await,
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::io::Result<ExitCode> {
    let command = Command::parse();
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .init();
    // A container's first process ignores signals that it does not ask for.
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        Err(error) = run(&command) => {
            tracing::error!("{error}");
            Ok(ExitCode::FAILURE)
        }
        // Every call can be resumed, so none is waited for.
        _ = terminate.recv() => {
            if let Command::Node { socket, registration_dir: Some(registry), .. } = &command {
                davit_csi::deregister(socket, registry);
            }
            std::process::exit(0)
        }
    }
}
