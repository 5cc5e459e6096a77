//! `davit volume`.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::Subcommand;
use davit_api::mirror::Scrub;
use davit_api::{
    AccessMode, Dhchap, DhchapSecret, HostNqn, Limits, Name, Origin, Secrets, Size, Snapshot,
    Throughput, Volume, VolumeChange, VolumeSpec, wire_name,
};
use davit_client::Method;
use serde_json::json;

use super::{CliError, Session, render, snapshots};

#[derive(Subcommand)]
pub enum VolumeCommand {
    /// Create a volume. If the name is taken, nothing changes
    Create(Box<CreateArgs>),
    /// Change the settings that are given, and keep the rest
    Set(Box<SetArgs>),
    /// Grow a volume
    Resize {
        name: Name,
        /// Bytes, or a size like 10Gi
        #[arg(long)]
        size: Size,
    },
    /// Replace a volume's limits; those not given are lifted
    Limit {
        name: Name,
        #[command(flatten)]
        limits: LimitArgs,
    },
    /// Replace the hosts that a volume admits
    Allow {
        name: Name,
        #[arg(value_name = "NQN")]
        hosts: Vec<HostNqn>,
        /// many-writers, many-readers, one-writer or one-reader [default: as it is]
        #[arg(long, value_name = "MODE", value_parser = access_mode)]
        access_mode: Option<AccessMode>,
    },
    /// List the volumes
    List,
    /// Show a volume and how to connect to it
    Show { name: Name },
    /// Compare the legs of a mirror whose head is on this host
    Scrub { name: Name },
    /// Delete a volume that has no client, and its data; its snapshots stay
    Delete {
        name: Name,
        /// Go on in spite of clients, whose I/O then fails
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Args)]
pub struct CreateArgs {
    name: Name,
    /// Bytes, or a size like 10Gi [default for a clone: its snapshot's]
    #[arg(long, required_unless_present = "from")]
    size: Option<Size>,
    /// Clone this snapshot
    #[arg(long, value_name = "VOLUME/SNAPSHOT", value_parser = origin)]
    from: Option<Origin>,
    /// Encrypt it on its drive
    #[arg(long, visible_alias = "encryption")]
    encrypt: bool,
    /// Admit this host; may be repeated [default for a clone: its origin's hosts]
    #[arg(long = "allow-host", value_name = "NQN")]
    allowed_hosts: Vec<HostNqn>,
    /// many-writers, many-readers, one-writer or one-reader [default: many-writers, or the origin's]
    #[arg(long, value_name = "MODE", value_parser = access_mode)]
    access_mode: Option<AccessMode>,
    #[command(flatten)]
    secrets: SecretArgs,
    /// Ask for no secret, though a clone's origin does
    #[arg(long, conflicts_with = "host_secret_file")]
    no_secrets: bool,
    #[command(flatten)]
    limits: LimitArgs,
    /// The pool to count it in
    #[arg(long)]
    pool: Option<Name>,
    /// Count it in the pool with the most free space
    #[arg(long, conflicts_with = "pool")]
    emptiest_pool: bool,
    /// The node to hold it [default: the one with the emptiest drive]
    #[arg(long)]
    node: Option<Name>,
}

#[derive(clap::Args)]
pub struct SetArgs {
    name: Name,
    /// Bytes, or a size like 10Gi
    #[arg(long)]
    size: Option<Size>,
    /// Admit this host in place of the present ones; may be repeated
    #[arg(long = "allow-host", value_name = "NQN")]
    allowed_hosts: Vec<HostNqn>,
    /// many-writers, many-readers, one-writer or one-reader
    #[arg(long, value_name = "MODE", value_parser = access_mode)]
    access_mode: Option<AccessMode>,
    #[command(flatten)]
    secrets: SecretArgs,
    /// Stop asking for a secret
    #[arg(long, conflicts_with = "host_secret_file")]
    no_secrets: bool,
    #[command(flatten)]
    limits: LimitArgs,
    /// The pool to count it in
    #[arg(long)]
    pool: Option<Name>,
    /// Take it out of its pool
    #[arg(long, conflicts_with = "pool")]
    no_pool: bool,
}

/// Secrets come in files, since anyone can read a command line.
#[derive(clap::Args)]
pub struct SecretArgs {
    /// The DH-HMAC-CHAP secret by which hosts prove themselves
    #[arg(long, value_name = "FILE")]
    host_secret_file: Option<PathBuf>,
    /// The secret by which the volume proves itself in turn
    #[arg(long, value_name = "FILE", requires = "host_secret_file")]
    controller_secret_file: Option<PathBuf>,
}

#[derive(clap::Args, Default, PartialEq)]
pub struct LimitArgs {
    /// Most reads and writes a second; 0 is no limit
    #[arg(long)]
    iops: Option<u64>,
    /// Most bytes a second, read and written together, like 100Mi
    #[arg(long, value_name = "SIZE")]
    throughput: Option<Size>,
    /// Most bytes read a second
    #[arg(long, value_name = "SIZE")]
    read_throughput: Option<Size>,
    /// Most bytes written a second
    #[arg(long, value_name = "SIZE")]
    write_throughput: Option<Size>,
}

impl SecretArgs {
    /// The host's, then the controller's.
    pub fn read(&self) -> Result<[Option<DhchapSecret>; 2], CliError> {
        let read = |path: &Path| {
            let text = fs::read_to_string(path).map_err(|error| error.to_string());
            let secret = text.and_then(|text| {
                text.parse::<DhchapSecret>()
                    .map_err(|error| error.to_string())
            });
            secret.map_err(|cause| CliError::Spec(path.to_owned(), cause))
        };
        let [host, controller] = [&self.host_secret_file, &self.controller_secret_file]
            .map(|path| path.as_deref().map(read).transpose());
        Ok([host?, controller?])
    }

    fn dhchap(&self, clear: bool) -> Result<Option<Dhchap>, CliError> {
        let [host, controller] = self.read()?.map(|it| it.map(|it| it.expose().to_owned()));
        let given = host.map(|host| Dhchap::Secrets(Secrets { host, controller }));
        Ok(given.or(clear.then_some(Dhchap::OFF)))
    }
}

impl LimitArgs {
    /// Those that are not given are as in `present`.
    pub fn or(self, present: Limits) -> Limits {
        let rates = present.throughput;
        Limits {
            iops: self.iops.unwrap_or(present.iops),
            throughput: Throughput {
                read: self.read_throughput.unwrap_or(rates.read),
                write: self.write_throughput.unwrap_or(rates.write),
                read_write: self.throughput.unwrap_or(rates.read_write),
            },
        }
    }
}

impl Session {
    pub(super) fn volume(&self, command: VolumeCommand) -> Result<(), CliError> {
        let patch = |name, change: VolumeChange| {
            self.change(
                Method::PATCH,
                &format!("/v1/volumes/{name}"),
                Some(&json!(change)),
                render::volume,
            )
        };
        let same = VolumeChange::default();
        match command {
            VolumeCommand::Create(args) => self.create_volume(*args),
            VolumeCommand::Set(args) => patch(args.name.clone(), self.volume_change(*args)?),
            VolumeCommand::Resize { name, size } => patch(
                name,
                VolumeChange {
                    size: Some(size),
                    ..same
                },
            ),
            VolumeCommand::Limit { name, limits } => patch(
                name,
                VolumeChange {
                    qos: Some(limits.or(Limits::default())),
                    ..same
                },
            ),
            VolumeCommand::Allow {
                name,
                hosts,
                access_mode,
            } => patch(
                name,
                VolumeChange {
                    allowed_hosts: Some(hosts),
                    access_mode,
                    ..same
                },
            ),
            VolumeCommand::List => {
                self.show("/v1/volumes", |volumes: Vec<_>| render::volumes(&volumes))
            }
            VolumeCommand::Show { name } => {
                self.show(&format!("/v1/volumes/{name}"), render::volume)
            }
            VolumeCommand::Scrub { name } => self.change(
                Method::POST,
                &format!("/v1/volumes/{name}/scrub"),
                None,
                scrub,
            ),
            VolumeCommand::Delete { name, force } => self.delete(
                &format!("/v1/volumes/{name}?force={force}"),
                &format!("volume {name}"),
            ),
        }
    }

    fn volume_change(&self, args: SetArgs) -> Result<VolumeChange, CliError> {
        let mut qos = None;
        if args.limits != LimitArgs::default() {
            let present = self.call(Method::GET, &format!("/v1/volumes/{}", args.name), None)?;
            qos = Some(
                args.limits
                    .or(serde_json::from_value::<Volume>(present)?.qos),
            );
        }
        Ok(VolumeChange {
            size: args.size,
            allowed_hosts: Some(args.allowed_hosts).filter(|hosts| !hosts.is_empty()),
            access_mode: args.access_mode,
            dhchap: args.secrets.dhchap(args.no_secrets)?,
            qos,
            pool: args.pool,
            no_pool: args.no_pool,
            formatted: None,
        })
    }

    fn create_volume(&self, args: CreateArgs) -> Result<(), CliError> {
        let size = match (args.size, &args.from) {
            (None, Some(from)) => {
                let snapshot = self.call(
                    Method::GET,
                    &snapshots::path(&from.volume, &from.snapshot),
                    None,
                )?;
                Size(serde_json::from_value::<Snapshot>(snapshot)?.size)
            }
            (size, _) => size.unwrap_or_default(),
        };
        let spec = json!(VolumeSpec {
            size,
            allowed_hosts: Some(args.allowed_hosts).filter(|hosts| !hosts.is_empty()),
            access_mode: args.access_mode,
            dhchap: args.secrets.dhchap(args.no_secrets)?,
            encryption: args.encrypt.then_some(true),
            from: args.from,
            qos: args.limits.or(Limits::default()),
            pool: args.pool,
            emptiest_pool: args.emptiest_pool,
            node: args.node,
            ..VolumeSpec::default()
        });
        let path = format!("/v1/volumes/{}?create=true", args.name);
        self.change(Method::PUT, &path, Some(&spec), render::volume)?;
        if let Some(finding) = args.encrypt.then(|| self.unexported_keys()).flatten() {
            writeln!(
                io::stderr(),
                "warning: {}; {}",
                finding.problem,
                finding.remedy
            )?;
        }
        Ok(())
    }
}

fn scrub(
    Scrub {
        equal,
        skipped,
        differing,
        offsets,
    }: Scrub,
) -> String {
    let [equal, skipped, differing] = [equal, skipped, differing].map(Size);
    let places = offsets
        .iter()
        .map(|at| format!("\nThe legs differ in the region at byte {at}."));
    format!(
        "Equal: {equal}. Being written: {skipped}. Different: {differing}.{}",
        places.collect::<String>()
    )
}

fn origin(text: &str) -> Result<Origin, &'static str> {
    let read = || {
        let (volume, snapshot) = text.trim().split_once(['/', '@'])?;
        Some(Origin {
            volume: volume.parse().ok()?,
            snapshot: snapshot.parse().ok()?,
        })
    };
    read().ok_or("name a volume and its snapshot, like v1/s1")
}

fn access_mode(text: &str) -> Result<AccessMode, &'static str> {
    use AccessMode::*;
    let letters = text.trim().replace(['-', '_'], "");
    let mut modes = [ManyWriters, ManyReaders, OneWriter, OneReader].into_iter();
    let mode = modes.find(|mode| wire_name(mode).eq_ignore_ascii_case(&letters));
    mode.ok_or("choose many-writers, many-readers, one-writer or one-reader")
}
