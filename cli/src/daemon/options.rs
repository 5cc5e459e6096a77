//! The flags of `davit agent`.

use std::io;
use std::net::SocketAddr;
use std::path::{PathBuf, absolute};

use davit_agent::http::access::snode::parse_network;

#[derive(clap::Args)]
pub struct Options {
    /// Where the agent keeps its state and its sidecars' logs
    #[arg(long, default_value = "/var/lib/davit", value_name = "DIR")]
    pub state_dir: PathBuf,
    /// Serve TCP too, at IP:PORT. Any address but loopback needs TLS
    #[arg(long, value_name = "ADDR", value_parser = listen_address)]
    pub listen: Option<SocketAddr>,
    /// Settings, in YAML or JSON
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Admit simplyblock's control plane from this network; may be repeated
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = parse_network)]
    pub snode_allow: Vec<ipnet::IpNet>,
    /// Where the keys that wrap volume keys are [default: the state folder's path with -keys]
    #[arg(long, value_name = "DIR")]
    key_dir: Option<PathBuf>,
}

impl Options {
    /// By default beside the state folder, so that the keys outlive its loss.
    pub fn key_dir(&self) -> io::Result<PathBuf> {
        let state_dir: PathBuf = absolute(&self.state_dir)?.components().collect();
        let mut beside = state_dir.into_os_string();
        beside.push("-keys");
        absolute(self.key_dir.clone().unwrap_or(beside.into()))
    }
}

fn listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim().replace("localhost:", "127.0.0.1:");
    // A pod's manifest puts brackets around an address whose family it cannot know.
    let without_brackets = |_| text.replace(['[', ']'], "").parse();
    let address = text.parse().or_else(without_brackets);
    address.map_err(|_| "give an IP address and a port, like 127.0.0.1:5000 or [::]:5000")
}
