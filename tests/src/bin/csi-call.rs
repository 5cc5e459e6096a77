//! Makes the calls of Kubernetes' provisioner, attacher and kubelet, where those do not run.

use std::error::Error;

use davit_csi::wire::controller_client::ControllerClient;
use davit_csi::wire::node_client::NodeClient;
use davit_csi::wire::volume_capability::AccessType;
use davit_csi::wire::*;
use tonic::transport::Endpoint;

const USAGE: &str = "usage: csi-call SOCKET (create NAME BYTES [from=HANDLE] KEY=VALUE... | \
    publish HANDLE WORKER | stage HANDLE FOLDER | unstage HANDLE FOLDER | \
    mount HANDLE FOLDER TARGET | unmount HANDLE TARGET)";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [socket, verb, subject, detail, parameters @ ..] = &arguments[..] else {
        return Err(USAGE.into());
    };
    let channel = Endpoint::from_shared(format!("unix://{socket}"))?
        .connect()
        .await?;
    let (mut driver, mut node) = (
        ControllerClient::new(channel.clone()),
        NodeClient::new(channel),
    );
    let capability = VolumeCapability {
        access_type: Some(AccessType::Mount(Mount::default())),
        access_mode: Some(Access {
            mode: access::Mode::SingleNodeWriter.into(),
        }),
    };
    let stage = |capability| StageRequest {
        volume_id: subject.clone(),
        staging_target_path: detail.clone(),
        volume_capability: Some(capability),
        ..Default::default()
    };
    let path = PathRequest {
        volume_id: subject.clone(),
        path: detail.clone(),
    };
    match verb.as_str() {
        "create" => {
            let pairs = parameters.iter().filter_map(|it| it.split_once('='));
            let (from, pairs): (Vec<_>, Vec<_>) = pairs.partition(|(key, _)| *key == "from");
            let source = from.first().map(|(_, handle)| ContentSource {
                kind: Some(content_source::Kind::Volume(VolumeRequest {
                    volume_id: (*handle).to_owned(),
                })),
            });
            let call = CreateVolumeRequest {
                name: subject.clone(),
                capacity_range: Some(CapacityRange {
                    required_bytes: detail.parse()?,
                    limit_bytes: 0,
                }),
                volume_capabilities: vec![capability],
                volume_content_source: source,
                parameters: pairs
                    .into_iter()
                    .map(|(key, value)| (key.into(), value.into()))
                    .collect(),
                ..Default::default()
            };
            let volume = driver.create_volume(call).await?.into_inner().volume;
            println!("{}", volume.unwrap_or_default().volume_id);
        }
        "publish" => {
            let call = ControllerPublishRequest {
                volume_id: subject.clone(),
                node_id: detail.clone(),
                volume_capability: Some(capability),
                ..Default::default()
            };
            driver.controller_publish_volume(call).await?;
        }
        "stage" => {
            let block = VolumeCapability {
                access_type: Some(AccessType::Block(Empty {})),
                ..capability
            };
            node.node_stage_volume(stage(block)).await?;
        }
        "mount" => {
            let capability = VolumeCapability {
                access_type: Some(AccessType::Mount(Mount {
                    fs_type: "ext4".into(),
                    ..Default::default()
                })),
                ..capability
            };
            node.node_stage_volume(stage(capability.clone())).await?;
            let call = PublishRequest {
                volume_id: subject.clone(),
                staging_target_path: detail.clone(),
                target_path: parameters.first().ok_or(USAGE)?.clone(),
                volume_capability: Some(capability),
                readonly: false,
            };
            node.node_publish_volume(call).await?;
        }
        "unstage" => drop(node.node_unstage_volume(path).await?),
        "unmount" => drop(node.node_unpublish_volume(path).await?),
        _ => return Err(USAGE.into()),
    }
    Ok(())
}
