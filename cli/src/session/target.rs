//! Which agent a command talks to, and with which credentials.

use std::path::PathBuf;
use std::{env, fs};

use davit_api::BearerToken;
use davit_client::{Client, Credentials};

use crate::error::CliError;

const DEFAULT_SOCKET: &str = "/run/davit/agent.sock";

/// `DAVIT_SOCKET` and `DAVIT_URL` are not left to clap, because either flag must override both.
#[derive(clap::Args)]
#[command(next_help_heading = "Finding the agent")]
pub struct Target {
    /// The agent's Unix socket [env: DAVIT_SOCKET] [default: /run/davit/agent.sock]
    #[arg(long, global = true, value_name = "PATH", conflicts_with = "url")]
    socket: Option<PathBuf>,
    /// The agent's URL, in place of its socket [env: DAVIT_URL]
    #[arg(long, global = true)]
    url: Option<String>,
    /// The token for the URL. Other users can see arguments, so prefer the variable or a file
    #[arg(long, global = true, env = "DAVIT_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A file that holds the token; used in preference to --token
    #[arg(long, global = true, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The authority that signed the agent's certificate
    #[arg(long, global = true, env = "DAVIT_CA", value_name = "FILE")]
    ca: Option<PathBuf>,
    /// A client certificate, in place of a token
    #[arg(
        long,
        global = true,
        env = "DAVIT_CERT",
        value_name = "FILE",
        requires = "cert_key"
    )]
    cert: Option<PathBuf>,
    /// The key of the client certificate
    #[arg(
        long,
        global = true,
        env = "DAVIT_CERT_KEY",
        value_name = "FILE",
        requires = "cert"
    )]
    cert_key: Option<PathBuf>,
}

impl Target {
    pub fn socket(&self) -> PathBuf {
        let from_env = env::var_os("DAVIT_SOCKET").filter(|path| !path.is_empty());
        (self.socket.clone())
            .or(from_env.map(PathBuf::from))
            .unwrap_or_else(|| DEFAULT_SOCKET.into())
    }

    pub fn client(&self) -> Result<Client, CliError> {
        let from_env = env::var("DAVIT_URL").ok();
        let from_env = from_env.filter(|url| !url.is_empty() && self.socket.is_none());
        let Some(url) = self.url.clone().or(from_env) else {
            return Ok(Client::new(self.socket()));
        };
        let credentials = Credentials {
            token: self.token()?,
            ca: self.ca.clone(),
            certificate_and_key: self.cert.clone().zip(self.cert_key.clone()),
        };
        Ok(Client::remote(&url, credentials)?)
    }

    fn token(&self) -> Result<Option<BearerToken>, CliError> {
        let text = match &self.token_file {
            Some(path) => fs::read_to_string(path)
                .map(Some)
                .map_err(|error| CliError::TokenFile(path.clone(), error))?,
            None => self.token.clone().filter(|token| !token.is_empty()),
        };
        Ok(text.map(|text| text.parse()).transpose()?)
    }
}
