//! Starting and ending the share's SPDK, and giving it keys.

use std::ffi::OsString;
use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::num::{NonZeroU16, NonZeroU32};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use atomic_write_file::AtomicWriteFile;
use davit_agent::hugepages;
use davit_agent::sidecar::log;
use davit_agent::sidecar::spdk_rpc::{self, RPC_SOCKET};
use davit_agent::store;
use davit_api::{Code, DmaAddressing, PciAddress, Problem};
use serde::Deserialize;
use tokio::task::block_in_place;
use tokio::time::timeout;
use utoipa::ToSchema;

use crate::process::{self, Process};
use crate::record::{Instance, Record, Tuning};
use crate::roles::Lcores;
use crate::{Snode, Turn, cannot, drives, info, proxy, share};

pub const DEFAULT_PORT: u16 = 8080;
pub const KEYS_FOLDER: &str = "keys";
const DEFAULT_TIMEOUT_SECONDS: u32 = 300;
const MAX_KEY_NAME: usize = 128;

/// The images and the rest that the control plane sends are not read: the config names the program.
#[derive(Deserialize, ToSchema)]
pub struct Start {
    #[schema(value_type = String)]
    server_ip: IpAddr,
    #[schema(value_type = Option<u16>)]
    rpc_port: Option<NonZeroU16>,
    rpc_username: String,
    rpc_password: String,
    #[schema(value_type = Option<String>)]
    l_cores: Option<Lcores>,
    spdk_mem: Option<u64>,
    #[schema(value_type = Option<Vec<String>>)]
    ssd_pcie: Option<Vec<PciAddress>>,
    #[schema(value_type = Option<u32>)]
    timeout: Option<NonZeroU32>,
}

#[derive(Deserialize, ToSchema)]
pub struct KeyFile {
    name: String,
    content: String,
}

impl Snode {
    pub(crate) fn running(&self) -> Option<(Instance, Process)> {
        self.record()?.instance.zip(Process::find(&self.folder))
    }

    pub(crate) fn running_on(&self, port: u16) -> Result<(Instance, Process), Problem> {
        let running = self.running().filter(|(one, _)| one.address.port() == port);
        running.ok_or_else(|| {
            let mut detail = format!("no SPDK runs for port {port}");
            let instance = self.record().and_then(|record| record.instance);
            if instance.is_some_and(|crashed| crashed.address.port() == port) {
                detail += &format!("; its log ends:\n{}", log::last_lines(&self.folder));
            }
            Code::NodeOffline.because(detail)
        })
    }

    /// All that can be refused is refused before a running process is ended.
    pub(crate) async fn start(self: &Arc<Self>, wish: Start) -> Result<(), Problem> {
        let mut turn = self.turn.lock().await;
        let port = wish.rpc_port.map_or(DEFAULT_PORT, NonZeroU16::get);
        let address = SocketAddr::new(wish.server_ip, port);
        self.check_address(address)?;
        drop(proxy::bind(SocketAddr::new(wish.server_ip, 0))?);
        let program = &self.settings.program;
        let cannot_start = format!("start {}", program.display());
        process::locate(program).map_err(cannot(&cannot_start))?;
        let memory = Tuning {
            huge_page_memory: wish.spdk_mem,
            ..Tuning::default()
        };
        let (mut record, cores) = self.claim(memory, |record| wish.check(record)).await?;

        self.end(&mut turn).await?;
        drives::give_back(|old| record.plan.held().all(|drive| drive.serial != old.serial))?;
        share::reserve(&record)?;
        for drive in &record.plan.drives {
            if (wish.ssd_pcie.as_ref()).is_none_or(|list| list.contains(&drive.address)) {
                drives::bind(drive)?;
            }
        }
        let credentials = format!("{}:{}", wish.rpc_username, wish.rpc_password);
        record.instance = Some(Instance {
            cpus: cores.cpus(),
            address,
            credentials: proxy::digest(credentials.as_bytes()),
            timeout_seconds: (wish.timeout).map_or(DEFAULT_TIMEOUT_SECONDS, NonZeroU32::get),
        });
        let socket = proxy::bind(address)?;
        self.keep(&self.planner.lock().await, &record)?;
        block_in_place(|| Process::start(&self.folder, program, &arguments(&record, cores)))
            .map_err(cannot(&cannot_start))?;
        turn.proxy = Some(self.serve_proxy(socket));
        Ok(())
    }

    pub(crate) fn check_address(&self, address: SocketAddr) -> Result<(), Problem> {
        if !self.server.has_tls() && !address.ip().to_canonical().is_loopback() {
            return Err(Code::InvalidField.because(
                "`server_ip` is not a loopback address, so the agent's config must set `tls`",
            ));
        }
        match self.running().map(|(one, _)| one.address.port()) {
            Some(port) if port != address.port() => Err(Code::PortInUse.because(format!(
                "this host's one SPDK runs for port {port}; kill it first"
            ))),
            _ => Ok(()),
        }
    }

    pub(crate) async fn kill(&self, port: u16) -> Result<(), Problem> {
        let mut turn = self.turn.lock().await;
        let Some(mut record) = self.record() else {
            return Ok(());
        };
        let instance = record.instance.take();
        if instance.is_some_and(|instance| instance.address.port() == port) {
            self.end(&mut turn).await?;
            self.keep(&self.planner.lock().await, &record)?;
        }
        Ok(())
    }

    async fn end(&self, turn: &mut Turn) -> Result<(), Problem> {
        let killed = Process::find(&self.folder).map(Process::kill);
        killed.transpose().map_err(cannot("end SPDK"))?;
        turn.close_proxy().await;
        Ok(())
    }

    pub(crate) async fn restart_proxy(self: &Arc<Self>, port: u16) -> Result<(), Problem> {
        let mut turn = self.turn.lock().await;
        let (instance, _) = self.running_on(port)?;
        turn.close_proxy().await;
        turn.proxy = Some(self.open_proxy(instance.address)?);
        Ok(())
    }

    pub(crate) async fn ensure_up(&self, port: u16) -> Result<(), Problem> {
        self.running_on(port)?;
        match timeout(Duration::from_secs(1), spdk_rpc::connect(&self.folder)).await {
            Ok(Ok(_)) => Ok(()),
            _ => Err(Code::Busy.because("SPDK runs, but does not take calls")),
        }
    }

    pub(crate) fn write_key(&self, key: &KeyFile) -> Result<PathBuf, Problem> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        if !(1..=MAX_KEY_NAME).contains(&key.name.len()) || !key.name.bytes().all(is_plain) {
            return Err(Code::InvalidName.because(format!(
                "a key's name has 1 to {MAX_KEY_NAME} letters, digits, `_` and `-`"
            )));
        }
        let folder = self.folder.join(KEYS_FOLDER);
        store::create_folder(&folder)?;
        let path = folder.join(&key.name);
        let write = || {
            let mut file = AtomicWriteFile::open(&path)?;
            file.write_all(key.content.as_bytes())?;
            file.commit()
        };
        block_in_place(write).map_err(cannot("write the key"))?;
        Ok(path)
    }
}

impl Turn {
    /// Returns once the port is free.
    async fn close_proxy(&mut self) {
        if let Some(proxy) = self.proxy.take() {
            proxy.abort();
            let _cancelled = proxy.await;
        }
    }
}

impl Start {
    /// Returns the reactors to run.
    fn check(&self, record: &Record) -> Result<Lcores, Problem> {
        for address in self.ssd_pcie.iter().flatten() {
            drives::listed(&record.plan, *address)?;
        }
        let cores = self.l_cores.clone().unwrap_or_else(|| info::cores(record));
        let foreign = cores.cpus().filter(|cpu| !record.plan.cpus.contains(&cpu));
        if foreign.is_empty() {
            return Ok(cores);
        }
        Err(Code::CpuUnavailable.because(format!("`nodes_config` does not have CPUs {foreign}")))
    }
}

/// Only numbers and addresses come from the request.
fn arguments(Record { id, plan, .. }: &Record, cores: Lcores) -> Vec<OsString> {
    let mut arguments = vec![
        "--wait-for-rpc".to_owned(),
        format!("--rpc-socket={RPC_SOCKET}"),
        format!("--lcores={}", String::from(cores)),
        // SPDK would lock the reactors' indexes, which are other nodes' CPUs.
        "--disable-cpumask-locks".to_owned(),
        format!("--mem-size={}", plan.memory >> 20),
    ];
    // Without hugepages SPDK sets the addressing itself, and refuses to be told twice.
    arguments.extend(match plan.hugepages.first() {
        Some(share) => {
            let mount = hugepages::mount_point(*id, share.page_size);
            let addressing = match plan.dma {
                Some(DmaAddressing::Physical) => "pa",
                _ => "va",
            };
            vec![
                format!("--huge-dir={}", mount.display()),
                format!("--iova-mode={addressing}"),
            ]
        }
        None => vec!["--no-huge".to_owned()],
    });
    let allowed = info::addresses(plan).into_iter();
    arguments.extend(allowed.map(|address| format!("--pci-allowed={address}")));
    // With no list, SPDK may take any drive.
    arguments.extend(plan.drives.is_empty().then(|| "--no-pci".to_owned()));
    arguments.into_iter().map(OsString::from).collect()
}
