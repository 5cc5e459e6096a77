//! Starting and ending the share's SPDK.

use std::net::{IpAddr, SocketAddr};
use std::num::{NonZeroU16, NonZeroU32};
use std::sync::Arc;
use std::time::Duration;

use davit_agent::hugepages;
use davit_agent::sidecar::log;
use davit_agent::sidecar::spdk_rpc::{self, RPC_SOCKET};
use davit_api::{DmaAddressing, PciAddress};
use serde::Deserialize;
use tokio::task::block_in_place;
use tokio::time::timeout;
use utoipa::ToSchema;

use crate::error::{Result, SnodeError, cannot};
use crate::process::{self, Process};
use crate::proxy::{self, Proxy};
use crate::record::{Instance, Record, Tuning};
use crate::roles::Lcores;
use crate::{Snode, bindings};

pub const DEFAULT_PORT: u16 = 8080;
const DEFAULT_TIMEOUT_SECONDS: u32 = 300;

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

impl Snode {
    pub(crate) fn running(&self) -> Option<(Instance, Process)> {
        self.record()?.instance.zip(Process::find(&self.folder))
    }

    pub(crate) fn running_on(&self, port: u16) -> Result<(Instance, Process)> {
        let running = self.running().filter(|(one, _)| one.address.port() == port);
        running.ok_or_else(|| match self.record().and_then(|record| record.instance) {
            Some(instance) if instance.address.port() == port => {
                SnodeError::Crashed(port, log::last_lines(&self.folder))
            }
            _ => SnodeError::NotRunning(port),
        })
    }

    /// Every check comes before a running process is killed.
    pub(crate) async fn start(self: &Arc<Self>, request: Start) -> Result<()> {
        let mut proxy = self.changing.lock().await;
        let port = request.rpc_port.map_or(DEFAULT_PORT, NonZeroU16::get);
        let address = SocketAddr::new(request.server_ip, port);
        self.check_address(address)?;
        drop(proxy::bind(SocketAddr::new(request.server_ip, 0))?);
        let program = &self.settings.program;
        let cannot_start = format!("start {}", program.display());
        process::locate(program).map_err(cannot(&cannot_start))?;
        let memory = Tuning {
            huge_page_memory: request.spdk_mem,
            ..Tuning::default()
        };
        let (mut record, cores) = self.claim(memory, |record| request.check(record)).await?;

        self.kill_process(&mut proxy).await?;
        bindings::release(|old| record.plan.held().all(|drive| drive.serial != old.serial))?;
        hugepages::reserve(record.id, &record.plan)?;
        for drive in &record.plan.drives {
            if (request.ssd_pcie.as_ref()).is_none_or(|list| list.contains(&drive.address)) {
                bindings::bind(drive)?;
            }
        }
        let credentials = format!("{}:{}", request.rpc_username, request.rpc_password);
        record.instance = Some(Instance {
            cpus: cores.cpus(),
            address,
            credentials: proxy::digest(credentials.as_bytes()),
            timeout_seconds: (request.timeout).map_or(DEFAULT_TIMEOUT_SECONDS, NonZeroU32::get),
        });
        let socket = proxy::bind(address)?;
        self.save(&self.planner.lock().await, &record)?;
        block_in_place(|| Process::start(&self.folder, program, &arguments(&record, cores)))
            .map_err(cannot(&cannot_start))?;
        self.serve_proxy(&mut proxy, socket);
        Ok(())
    }

    pub(crate) fn check_address(&self, address: SocketAddr) -> Result<()> {
        if !self.server.has_tls() && !address.ip().to_canonical().is_loopback() {
            return Err(SnodeError::NeedsTls);
        }
        match self.running().map(|(one, _)| one.address.port()) {
            Some(port) if port != address.port() => Err(SnodeError::AlreadyRunning(port)),
            _ => Ok(()),
        }
    }

    pub(crate) async fn kill(&self, port: u16) -> Result<()> {
        let mut proxy = self.changing.lock().await;
        let Some(mut record) = self.record() else {
            return Ok(());
        };
        let instance = record.instance.take();
        if instance.is_some_and(|instance| instance.address.port() == port) {
            self.kill_process(&mut proxy).await?;
            self.save(&self.planner.lock().await, &record)?;
        }
        Ok(())
    }

    async fn kill_process(&self, proxy: &mut Proxy) -> Result<()> {
        let killed = Process::find(&self.folder).map(Process::kill);
        killed.transpose().map_err(cannot("end SPDK"))?;
        proxy.close().await;
        Ok(())
    }

    pub(crate) async fn restart_proxy(self: &Arc<Self>, port: u16) -> Result<()> {
        let mut proxy = self.changing.lock().await;
        let (instance, _) = self.running_on(port)?;
        proxy.close().await;
        self.open_proxy(&mut proxy, instance.address)
    }

    pub(crate) async fn ensure_up(&self, port: u16) -> Result<()> {
        self.running_on(port)?;
        match timeout(Duration::from_secs(1), spdk_rpc::connect(&self.folder)).await {
            Ok(Ok(_)) => Ok(()),
            _ => Err(SnodeError::NotResponding),
        }
    }
}

impl Start {
    /// Returns the reactors to run.
    fn check(&self, record: &Record) -> Result<Lcores> {
        for address in self.ssd_pcie.iter().flatten() {
            record.drive(*address)?;
        }
        let cores = self.l_cores.clone().unwrap_or_else(|| record.cores());
        let foreign = cores.cpus().filter(|cpu| !record.plan.cpus.contains(&cpu));
        if foreign.is_empty() {
            return Ok(cores);
        }
        Err(SnodeError::CpusNotInShare(foreign))
    }
}

/// Only numbers and addresses come from the request.
fn arguments(record: &Record, cores: Lcores) -> Vec<String> {
    let Record { id, plan, .. } = record;
    let mut arguments = vec![
        "--wait-for-rpc".to_owned(),
        format!("--rpc-socket={RPC_SOCKET}"),
        format!("--lcores={}", String::from(cores)),
        // SPDK would lock the reactors' indexes, which are other nodes' CPUs.
        "--disable-cpumask-locks".to_owned(),
        format!("--mem-size={}", plan.memory >> 20),
    ];
    // Without hugepages SPDK sets the addressing itself, and refuses to be told twice.
    if let Some(share) = plan.hugepages.first() {
        let mount = hugepages::mount_point(*id, share.page_size);
        arguments.push(format!("--huge-dir={}", mount.display()));
        arguments.push(match plan.dma {
            Some(DmaAddressing::Physical) => "--iova-mode=pa".to_owned(),
            _ => "--iova-mode=va".to_owned(),
        });
    } else {
        arguments.push("--no-huge".to_owned());
    }
    let allowed = record.addresses().into_iter();
    arguments.extend(allowed.map(|address| format!("--pci-allowed={address}")));
    // With no list, SPDK may take any drive.
    arguments.extend(plan.drives.is_empty().then(|| "--no-pci".to_owned()));
    arguments
}
