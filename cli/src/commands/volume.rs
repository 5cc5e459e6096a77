//! `davit volume`.

use std::io::{self, Write};

use clap::Subcommand;
use davit_api::mirror::Scrub;
use davit_api::{
    AccessMode, HostNqn, Limits, Name, Origin, Size, VolumeChange, VolumeSpec, wire_name,
};
use davit_client::routes;

use super::keys::unexported_keys;
use crate::error::CliError;
use crate::flags::{LimitArgs, SecretArgs};
use crate::render;
use crate::session::Session;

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
    /// Read all of a volume, or compare the legs of a mirror whose head is on this host; fails on damage
    Scrub { name: Name },
    /// Delete a volume that has no client, and its data; its snapshots stay
    Delete {
        name: Name,
        /// Proceed even if clients are connected; their I/O then fails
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

impl VolumeCommand {
    pub fn run(self, session: &Session) -> Result<(), CliError> {
        let mut change = VolumeChange::default();
        match self {
            Self::Create(args) => args.run(session),
            Self::Set(args) => args.run(session),
            Self::Resize { name, size } => {
                change.size = Some(size);
                session.change(routes::change_volume(name, &change), render::volume)
            }
            Self::Limit { name, limits } => {
                change.qos = Some(limits.or(Limits::default()));
                session.change(routes::change_volume(name, &change), render::volume)
            }
            Self::Allow {
                name,
                hosts,
                access_mode,
            } => {
                change.allowed_hosts = Some(hosts);
                change.access_mode = access_mode;
                session.change(routes::change_volume(name, &change), render::volume)
            }
            Self::List => session.show(routes::list_volumes(), |it| render::volumes(&it)),
            Self::Show { name } => session.show(routes::get_volume(name), render::volume),
            Self::Scrub { name } => scrub(session, &name),
            Self::Delete { name, force } => {
                let call = routes::delete_volume(&name).force(force);
                session.delete(call, &format!("volume {name}"))
            }
        }
    }
}

impl CreateArgs {
    fn run(self, session: &Session) -> Result<(), CliError> {
        let size = match (self.size, &self.from) {
            (None, Some(Origin { volume, snapshot })) => {
                Size(session.send(routes::get_snapshot(volume, snapshot))?.size)
            }
            (size, _) => size.unwrap_or_default(),
        };
        let spec = VolumeSpec {
            size,
            allowed_hosts: Some(self.allowed_hosts).filter(|hosts| !hosts.is_empty()),
            access_mode: self.access_mode,
            dhchap: self.secrets.dhchap(self.no_secrets)?,
            encryption: self.encrypt.then_some(true),
            from: self.from,
            qos: self.limits.or(Limits::default()),
            pool: self.pool,
            emptiest_pool: self.emptiest_pool,
            node: self.node,
            ..VolumeSpec::default()
        };
        let call = routes::put_volume(self.name, &spec).create_only();
        session.change(call, render::volume)?;
        if self.encrypt
            && let Some(it) = unexported_keys(session)
        {
            writeln!(io::stderr(), "warning: {}; {}", it.problem, it.remedy)?;
        }
        Ok(())
    }
}

impl SetArgs {
    fn run(self, session: &Session) -> Result<(), CliError> {
        let mut qos = None;
        if self.limits != LimitArgs::default() {
            let current = session.send(routes::get_volume(&self.name))?;
            qos = Some(self.limits.or(current.qos));
        }
        let change = VolumeChange {
            size: self.size,
            allowed_hosts: Some(self.allowed_hosts).filter(|hosts| !hosts.is_empty()),
            access_mode: self.access_mode,
            dhchap: self.secrets.dhchap(self.no_secrets)?,
            qos,
            pool: self.pool,
            no_pool: self.no_pool,
            formatted: None,
        };
        session.change(routes::change_volume(self.name, &change), render::volume)
    }
}

fn scrub(session: &Session, name: &Name) -> Result<(), CliError> {
    if !session.wait {
        return session.change(routes::scrub(name), scrub_text);
    }
    let scrub = session.send(routes::scrub(name))?;
    session.print_response(serde_json::to_value(&scrub)?, scrub_text)?;
    (scrub.differing == 0)
        .then_some(())
        .ok_or(CliError::Damaged)
}

fn scrub_text(scrub: Scrub) -> String {
    let [equal, skipped, differing] = [scrub.equal, scrub.skipped, scrub.differing].map(Size);
    let mut text = format!("Equal: {equal}. Being written: {skipped}. Different: {differing}.");
    for offset in scrub.offsets {
        text += &format!("\nThe data at byte {offset} is damaged, or differs between the legs.");
    }
    text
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
