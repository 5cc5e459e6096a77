//! Calls that make a Kubernetes worker ready for a sidecar's pod, and that undo that.

use davit_api::{Code, KubeletSettings, Name, Pod, PodSpec, Problem, TerminationPolicy};
use tokio::sync::Mutex;
use tokio::task::block_in_place;

use super::Agent;
use crate::pods::launcher::Launcher;
use crate::pods::{self, kubelet, pages};
use crate::store;

/// Holds the settings that kubelet last started with, unless they are the host's own.
const KUBELET_FILE: &str = "kubelet.json";

/// All pods share the boot unit and kubelet.
static CHANGING: Mutex<()> = Mutex::const_new(());

impl Agent {
    pub async fn get_pod(node: &Name) -> Result<Pod, Problem> {
        let socket = pods::required_worker()?.launcher_socket(node);
        Ok(Pod {
            launcher_answers: Launcher::connect(&socket).await.is_ok(),
            host_pages: block_in_place(pages::of_host)?,
        })
    }

    pub async fn put_pod(node: &Name, spec: &PodSpec) -> Result<Pod, Problem> {
        let worker = pods::required_worker()?;
        let _changing = CHANGING.lock().await;
        block_in_place(|| pages::reserve(worker, node, &spec.hugepages))?;
        Self::get_pod(node).await
    }

    /// A node that is still there goes too, and its drives keep their data.
    pub async fn delete_pod(&self, name: &Name) -> Result<(), Problem> {
        pods::required_worker()?;
        let _name = self.node_names.lock(name).await;
        if let Ok(node) = self.node(name) {
            let turn = node.turn().await?;
            let policy = turn.state().record.config.spec.termination_policy;
            if policy == TerminationPolicy::DoNotTerminate {
                return Err(Code::TerminationRefused.because(format!(
                    "the `terminationPolicy` of node {name} is DoNotTerminate; change it to Retain first"
                )));
            }
            turn.ask_to_remove().await?;
            turn.remove(false).await?;
        }
        Self::put_pod(name, &PodSpec::default()).await.map(drop)
    }

    pub fn get_kubelet(&self) -> Result<KubeletSettings, Problem> {
        pods::required_worker()?;
        Ok(store::read(&self.folder.join(KUBELET_FILE))?.unwrap_or_default())
    }

    pub async fn put_kubelet(&self, settings: KubeletSettings) -> Result<KubeletSettings, Problem> {
        let worker = pods::required_worker()?;
        if let Some(reserved) = &settings.reserved_system_cpu {
            let online = Self::inventory()?.cpus.online;
            let fits = reserved.iter().all(|cpu| online.contains(cpu));
            if !fits || reserved.is_empty() || *reserved == online {
                return Err(Code::CpuUnavailable.because(format!(
                    "`reservedSystemCPU` is {reserved}, and must be some but not all of CPUs {online}"
                )));
            }
        }
        let _changing = CHANGING.lock().await;
        kubelet::restart_with(worker, &settings).await?;
        let path = self.folder.join(KUBELET_FILE);
        match settings.reserved_system_cpu {
            Some(_) => store::write(&path, &settings)?,
            None => store::remove(&path)?,
        }
        Ok(settings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_of_the_kubelet_file_is_read() {
        let path = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/fixtures/kubelet-v1.json"
        );
        let settings: KubeletSettings = store::read(path.as_ref()).unwrap().unwrap();
        assert_eq!(settings.reserved_system_cpu, "0,1".parse().ok());
    }
}
