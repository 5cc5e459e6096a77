//! Making a Kubernetes worker ready for a sidecar's pod, and undoing that.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use davit_api::{KubeletSettings, Name, Pod, PodSpec};
use davit_state_files as files;
use tokio::sync::Mutex;
use tokio::task::block_in_place;

use super::{Error, Nodes, Result};
use crate::pods::{kubelet, required_worker};
use crate::sidecar::launcher::Launcher;
use crate::state::KUBELET_FILE;
use crate::tasks::TaskHandle;
use crate::{hugepages, plan};

pub struct Pods {
    nodes: Arc<Nodes>,
    kubelet_file: PathBuf,
    /// All pods share the boot unit and kubelet.
    changing: Mutex<()>,
}

impl Pods {
    pub fn new(state_dir: &Path, nodes: &Arc<Nodes>) -> Arc<Self> {
        Arc::new(Self {
            nodes: nodes.clone(),
            kubelet_file: state_dir.join(KUBELET_FILE),
            changing: Mutex::default(),
        })
    }

    pub async fn get(&self, node: &Name) -> Result<Pod> {
        let socket = required_worker()?.launcher_socket(node);
        Ok(Pod {
            launcher_answers: Launcher::connect(&socket).await.is_ok(),
            host_pages: block_in_place(hugepages::pods::of_host)?,
        })
    }

    pub async fn put(&self, node: Name, spec: PodSpec, task: TaskHandle) -> Result<Pod> {
        task.begin()?;
        self.reserve(&node, &spec).await
    }

    /// A node that is still there goes too, and its drives keep their data.
    pub async fn delete(&self, node: Name, task: TaskHandle) -> Result<()> {
        task.begin()?;
        required_worker()?;
        let _name = self.nodes.release(&node).await?;
        self.reserve(&node, &PodSpec::default()).await.map(drop)
    }

    async fn reserve(&self, node: &Name, spec: &PodSpec) -> Result<Pod> {
        let worker = required_worker()?;
        let _changing = self.changing.lock().await;
        block_in_place(|| hugepages::pods::reserve(worker, node, &spec.hugepages))?;
        self.get(node).await
    }

    pub fn kubelet(&self) -> Result<KubeletSettings> {
        required_worker()?;
        Ok(files::read(&self.kubelet_file)?.unwrap_or_default())
    }

    pub async fn put_kubelet(
        &self,
        settings: KubeletSettings,
        task: TaskHandle,
    ) -> Result<KubeletSettings> {
        task.begin()?;
        let worker = required_worker()?;
        if let Some(reserved) = settings.reserved_system_cpu.clone() {
            let online = plan::inventory().map_err(Error::Host)?.cpus.online;
            let fits = reserved.iter().all(|cpu| online.contains(cpu));
            if !fits || reserved.is_empty() || reserved == online {
                return Err(Error::ReservedCpus { reserved, online });
            }
        }
        let _changing = self.changing.lock().await;
        kubelet::restart_with(worker, &settings).await?;
        match settings.reserved_system_cpu {
            Some(_) => files::write(&self.kubelet_file, &settings)?,
            None => files::remove(&self.kubelet_file)?,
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
        let settings: KubeletSettings = files::read(path.as_ref()).unwrap().unwrap();
        assert_eq!(settings.reserved_system_cpu, "0,1".parse().ok());
    }
}
