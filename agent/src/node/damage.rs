//! A node whose record cannot be read. It is listed as failed and keeps its volumes' names, and a
//! sidecar that still serves them is left alone.

use std::net::Ipv4Addr;

use davit_api::host_plan::HostPlan;
use davit_api::{Code, Name, NodeSpec, Problem};
use davit_sidecar_protocol::Launch;
use uuid::Uuid;

use super::record::{Config, Goal, NodeRecord};
use super::{Node, RECORD_FILE, State, Turn};
use crate::store;
use crate::sync::lock;

pub(super) const ADVICE: &str = "once the file is sound, restart the agent; or shut the node down \
    and `davit node apply` its spec, which adopts its drives";

impl NodeRecord {
    /// It is never stored. With the last sidecar's `launch`, no other node takes its cores or port.
    pub(super) fn stand_in(name: Name, launch: Option<Launch>) -> Self {
        let launch = launch.unwrap_or_else(|| Launch {
            node: Uuid::nil(),
            cpus: Vec::new(),
            memory: 0,
            hugepage_mount: None,
            dma: None,
            address: (Ipv4Addr::UNSPECIFIED, 0).into(),
            more_addresses: Vec::new(),
            max_volumes: 0,
            always_poll: false,
        });
        let config = Config {
            spec: NodeSpec::default(),
            host: HostPlan {
                cpus: launch.cpus.clone(),
                ..HostPlan::default()
            },
            launch,
            boot_id: None,
            drives: Vec::new(),
            programs: Default::default(),
        };
        Self {
            goal: Goal::Stop,
            ..Self::new(name, config, None)
        }
    }
}

impl State {
    pub fn is_damaged(&self) -> bool {
        self.damage.is_some()
    }
}

impl Node {
    pub fn is_damaged(&self) -> bool {
        self.state().is_damaged()
    }
}

impl Turn {
    /// Nothing says what a damaged node's sidecar holds, so only a shutdown may end it.
    pub async fn ensure_not_serving_unrecorded(&self) -> Result<(), Problem> {
        let Some(damage) = self.state().damage.clone() else {
            return Ok(());
        };
        match self.running_sidecar().await? {
            None => Ok(()),
            Some(_) => Err(Code::NodeOffline.because(format!(
                "node {} still has a sidecar, but its record cannot be read: {damage}; {ADVICE}",
                self.name
            ))),
        }
    }

    pub fn replace_damaged(&self, record: NodeRecord) -> Result<(), Problem> {
        let _writing = lock(&self.writing);
        store::write(&self.folder.join(RECORD_FILE), &record)?;
        let mut state = self.state();
        (state.record, state.damage) = (record, None);
        self.changed.notify_one();
        Ok(())
    }
}
