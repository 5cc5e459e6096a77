//! The command line.

use std::net::SocketAddr;

/// Turns Davit's Kubernetes resources into orders for agents, and their reports into status
#[derive(Clone, Debug, clap::Parser)]
#[command(version)]
pub struct Options {
    /// Where its Lease and its Secrets are. It serves all namespaces
    #[arg(long, env = "POD_NAMESPACE", default_value = "davit")]
    pub namespace: String,
    /// Its name in the Lease, which no other running replica may have
    #[arg(long, env = "POD_NAME", default_value_t = host_name())]
    pub identity: String,
    /// Where it serves the admission webhook and its probes, over TLS
    #[arg(long, default_value = "0.0.0.0:9443")]
    pub listen: SocketAddr,
    /// A further DNS name or address at which the API server calls the webhook
    #[arg(long = "webhook-name", value_name = "NAME")]
    pub webhook_names: Vec<String>,
    /// Agents are started by someone else: make no pods
    #[arg(long)]
    pub external_agents: bool,
    /// How long its certificates last. They are renewed after two thirds of that
    #[arg(long, default_value_t = 90, value_parser = clap::value_parser!(u16).range(1..=3650))]
    pub certificate_days: u16,
    /// Make the Volumes, Snapshots and PersistentVolumes that the agents hold and Kubernetes lacks, and end
    #[arg(long)]
    pub recover: bool,
    #[command(flatten)]
    pub workloads: WorkloadOptions,
}

#[derive(Clone, Debug, clap::Args)]
#[group(id = "workloads")]
pub struct WorkloadOptions {
    /// The image for pods whose resources name none that is trusted. Its repository is trusted
    #[arg(long, default_value = concat!("localhost/davit:", env!("CARGO_PKG_VERSION")))]
    pub image: String,
    /// A further repository whose images may run, as root, on workers
    #[arg(long = "trusted-repository", value_name = "REPOSITORY")]
    pub trusted_repositories: Vec<String>,
    /// A Secret with which pods pull their images
    #[arg(long = "pull-secret", value_name = "NAME")]
    pub pull_secrets: Vec<String>,
    /// Stop the running controller, take Davit off every worker, and end. Data and resources stay
    #[arg(long)]
    pub uninstall: bool,
}

fn host_name() -> String {
    let system = rustix::system::uname();
    system.nodename().to_string_lossy().into_owned()
}
