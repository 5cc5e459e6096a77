//! `davit-csi` as a process with the rights that the chart gives it, and calls to it.

use std::process::{Child, Command};

use davit_csi::wire::access::Mode;
use davit_csi::wire::controller_client::ControllerClient;
use davit_csi::wire::volume_capability::AccessType;
use davit_csi::wire::*;
use davit_tests::kubernetes::state;
use davit_tests::wait_for;
use serde_json::{Value, json};
use tempfile::TempDir;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Response, Status};

use crate::api::{Object, RUNTIME, shell};

pub const GIB: i64 = 1 << 30;

pub struct Driver {
    process: Child,
    pub channel: Channel,
    _folder: TempDir,
}

/// Writes the kubeconfigs that [`Driver::start`] uses.
pub fn grant_rights() {
    let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/chart");
    shell(&format!(
        "helm template davit '{chart}' --namespace davit --show-only templates/csi-rbac.yaml --show-only templates/csi-policy.yaml | kubectl apply --filename -"
    ));
    for role in ["controller", "node"] {
        let mut config: Value =
            serde_json::from_str(&shell("kubectl config view --flatten --output json")).unwrap();
        config["users"][0]["user"] = json!({"token": shell(&format!("kubectl create token davit-csi-{role} --duration 24h"))});
        std::fs::write(
            state().join(format!("csi-{role}.kubeconfig")),
            config.to_string(),
        )
        .unwrap();
    }
}

impl Driver {
    pub fn start(role: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let socket = format!("unix://{}/csi.sock", folder.path().display());
        let process = Command::new(state().join("programs/davit-csi"))
            .args([role, "--socket", &socket])
            .env("NODE_NAME", "host1")
            .env("KUBECONFIG", state().join(format!("csi-{role}.kubeconfig")))
            .spawn()
            .unwrap();
        let endpoint = Endpoint::from_shared(socket).unwrap();
        let channel = wait_for("the driver", || RUNTIME.block_on(endpoint.connect()).ok());
        Self {
            process,
            channel,
            _folder: folder,
        }
    }

    pub fn client(&self) -> ControllerClient<Channel> {
        ControllerClient::new(self.channel.clone())
    }

    pub fn create(&self, request: CreateVolumeRequest) -> Result<Volume, Code> {
        Ok(call(self.client().create_volume(request))?.volume.unwrap())
    }

    pub fn admit(
        &self,
        volume: &Volume,
        worker: &str,
        capability: VolumeCapability,
    ) -> Result<ControllerPublishResponse, Code> {
        let request = ControllerPublishRequest {
            volume_id: volume.volume_id.clone(),
            node_id: worker.to_owned(),
            volume_capability: Some(capability),
            volume_context: volume.volume_context.clone(),
        };
        call(self.client().controller_publish_volume(request))
    }

    pub fn unpublish(&self, volume: &Volume, worker: &str) {
        let request = ControllerUnpublishRequest {
            volume_id: volume.volume_id.clone(),
            node_id: worker.to_owned(),
        };
        call(self.client().controller_unpublish_volume(request)).unwrap();
    }

    pub fn expand(&self, volume: &Volume, size: i64) -> Result<i64, Code> {
        let request = ExpandRequest {
            volume_id: volume.volume_id.clone(),
            capacity_range: range(size),
        };
        Ok(call(self.client().controller_expand_volume(request))?.capacity_bytes)
    }

    pub fn delete(&self, volume: &Volume) -> Result<Empty, Code> {
        call(self.client().delete_volume(VolumeRequest {
            volume_id: volume.volume_id.clone(),
        }))
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

pub fn call<T>(answer: impl Future<Output = Result<Response<T>, Status>>) -> Result<T, Code> {
    let answer = RUNTIME
        .block_on(answer)
        .inspect_err(|status| println!("{status}"));
    answer
        .map(Response::into_inner)
        .map_err(|status| status.code())
}

pub fn range(required_bytes: i64) -> Option<CapacityRange> {
    Some(CapacityRange {
        required_bytes,
        limit_bytes: 0,
    })
}

/// With no file system, a raw device.
pub fn capability(file_system: Option<&str>, mode: Mode) -> VolumeCapability {
    let mount = |name: &str| {
        AccessType::Mount(Mount {
            fs_type: name.to_owned(),
            mount_flags: vec!["noatime".to_owned()],
        })
    };
    VolumeCapability {
        access_type: Some(file_system.map_or(AccessType::Block(Empty {}), mount)),
        access_mode: Some(Access { mode: mode.into() }),
    }
}

pub fn writer(file_system: &str) -> VolumeCapability {
    capability(Some(file_system), Mode::SingleNodeWriter)
}

/// The tests' own NVMe client cannot authenticate.
pub const PLAIN: &[(&str, &str)] = &[("authenticate", "False")];

/// For one byte. `more` is added to the class's parameters.
pub fn request(name: &str, pool: &str, more: &[(&str, &str)]) -> CreateVolumeRequest {
    let cluster = Object::named("StorageCluster", "local").status();
    let class = [
        ("cluster_id", cluster["uuid"].as_str().unwrap()),
        ("pool_name", pool),
    ];
    CreateVolumeRequest {
        name: name.to_owned(),
        capacity_range: range(1),
        volume_capabilities: vec![writer("")],
        parameters: class
            .iter()
            .chain(more)
            .map(|(key, value)| (key.to_string(), value.to_string()))
            .collect(),
        ..Default::default()
    }
}

pub fn copy_of(source: content_source::Kind, name: &str, pool: &str) -> CreateVolumeRequest {
    CreateVolumeRequest {
        volume_content_source: Some(ContentSource { kind: Some(source) }),
        ..request(name, pool, PLAIN)
    }
}
