//! Groups of flags that several commands take.

mod node_spec;

use std::path::{Path, PathBuf};
use std::{fs, io};

use davit_api::{Dhchap, DhchapSecret, Limits, Secrets, Size, Throughput};

use crate::error::CliError;
pub use node_spec::{DriveArgs, SpecArgs, given_fields};

/// Secrets come in files, since anyone can read a command line.
#[derive(clap::Args)]
pub struct SecretArgs {
    /// The DH-HMAC-CHAP secret with which hosts authenticate
    #[arg(long, value_name = "FILE")]
    host_secret_file: Option<PathBuf>,
    /// The secret with which the volume authenticates to its hosts
    #[arg(long, value_name = "FILE", requires = "host_secret_file")]
    controller_secret_file: Option<PathBuf>,
}

#[derive(clap::Args, Default, PartialEq)]
pub struct LimitArgs {
    /// Maximum reads and writes per second; 0 is no limit
    #[arg(long)]
    iops: Option<u64>,
    /// Maximum bytes per second, read and written together, like 100Mi
    #[arg(long, value_name = "SIZE")]
    throughput: Option<Size>,
    /// Maximum bytes read per second
    #[arg(long, value_name = "SIZE")]
    read_throughput: Option<Size>,
    /// Maximum bytes written per second
    #[arg(long, value_name = "SIZE")]
    write_throughput: Option<Size>,
}

impl SecretArgs {
    /// The host's, then the controller's.
    pub fn read(&self) -> Result<[Option<DhchapSecret>; 2], CliError> {
        let read = |path: &Option<PathBuf>| path.as_deref().map(read_secret).transpose();
        Ok([
            read(&self.host_secret_file)?,
            read(&self.controller_secret_file)?,
        ])
    }

    /// With `clear` and no file, turns authentication off.
    pub fn dhchap(&self, clear: bool) -> Result<Option<Dhchap>, CliError> {
        let [host, controller] = self.read()?.map(|it| it.map(|it| it.expose().to_owned()));
        let given = host.map(|host| Dhchap::Secrets(Secrets { host, controller }));
        Ok(given.or(clear.then_some(Dhchap::OFF)))
    }
}

fn read_secret(path: &Path) -> Result<DhchapSecret, CliError> {
    let read = || fs::read_to_string(path)?.parse().map_err(io::Error::other);
    read().map_err(|error: io::Error| CliError::Read(path.to_owned(), error.to_string()))
}

impl LimitArgs {
    /// A limit that is not given keeps its value in `current`.
    pub fn or(self, current: Limits) -> Limits {
        let rates = current.throughput;
        Limits {
            iops: self.iops.unwrap_or(current.iops),
            throughput: Throughput {
                read: self.read_throughput.unwrap_or(rates.read),
                write: self.write_throughput.unwrap_or(rates.write),
                read_write: self.throughput.unwrap_or(rates.read_write),
            },
        }
    }
}
