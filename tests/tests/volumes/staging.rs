//! The CSI node service, on the kernel of a VM that joins the cluster's network.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use davit_csi::wire::access::Mode;
use davit_csi::wire::node_client::NodeClient;
use davit_csi::wire::*;
use davit_tests::{MIB, assert_same, noise, wait_until};
use serde_json::{Value, json};
use tonic::Code;
use tonic::transport::Channel;

use crate::api::{Object, pool, shell};
use crate::driver::*;

#[test]
fn the_kernel_stages_volumes() {
    grant_rights();
    let pool = pool("proven", json!({"dhchap": true, "allowedNodes": ["host1"]}));
    let secret = format!("davit-pool-{}", pool.status()["uuid"].as_str().unwrap());
    shell(&format!(
        "kubectl get secret {secret} -o json | jq '.data | map_values(@base64d)' >$DAVIT_CLUSTER/secrets.json"
    ));
    let (vm, this) = (
        concat!(env!("CARGO_MANIFEST_DIR"), "/vm"),
        std::env::current_exe().unwrap(),
    );
    shell("ip tuntap add client mode tap && ip link set client master lan up");
    let guest = format!(
        "'{vm}/guest/join-cluster' \"$DAVIT_CLUSTER\" '{}' --ignored --test-threads 1",
        this.display()
    );
    println!("{}", shell(&format!("'{vm}/boot' --tap client {guest}")));
    shell("ip link delete client");
    pool.delete();
}

struct Worker {
    controller: Driver,
    node: Driver,
}

/// A volume on its way to a pod.
struct Claim<'a> {
    worker: &'a Worker,
    volume: Volume,
    stage: StageRequest,
    target: PathBuf,
}

impl Worker {
    fn start() -> Self {
        assert_eq!(shell("hostname"), "davit-vm", "this is for the VM alone");
        Self {
            controller: Driver::start("controller"),
            node: Driver::start("node"),
        }
    }

    fn claim(&self, request: CreateVolumeRequest, capability: VolumeCapability) -> Claim<'_> {
        let folder = PathBuf::from(format!("/run/a pod/{}", request.name));
        fs::create_dir_all(folder.join("staging")).unwrap();
        let volume = self.controller.create(request).unwrap();
        let stage = StageRequest {
            volume_id: volume.volume_id.clone(),
            publish_context: self
                .controller
                .admit(&volume, "host1", capability.clone())
                .unwrap()
                .publish_context,
            staging_target_path: format!("{}/staging", folder.display()),
            volume_capability: Some(capability),
            volume_context: volume.volume_context.clone(),
            ..Default::default()
        };
        Claim {
            worker: self,
            volume,
            stage,
            target: folder.join("target"),
        }
    }
}

impl Claim<'_> {
    fn node(&self) -> NodeClient<Channel> {
        NodeClient::new(self.worker.node.channel.clone())
    }

    fn at(&self, path: impl AsRef<std::path::Path>) -> PathRequest {
        PathRequest {
            volume_id: self.volume.volume_id.clone(),
            path: path.as_ref().display().to_string(),
        }
    }

    fn stage(&self) -> Result<Empty, Code> {
        call(self.node().node_stage_volume(self.stage.clone()))
    }

    fn publish(&self, readonly: bool) -> Result<Empty, Code> {
        let StageRequest {
            volume_id,
            staging_target_path,
            volume_capability,
            ..
        } = self.stage.clone();
        let target_path = self.target.display().to_string();
        call(self.node().node_publish_volume(PublishRequest {
            volume_id,
            staging_target_path,
            target_path,
            volume_capability,
            readonly,
        }))
    }

    /// Each call is made twice.
    fn open(&self) {
        for _ in 0..2 {
            self.stage().and_then(|_| self.publish(false)).unwrap();
        }
    }

    fn close(&self) {
        for _ in 0..2 {
            call(self.node().node_unpublish_volume(self.at(&self.target))).unwrap();
            call(
                self.node()
                    .node_unstage_volume(self.at(&self.stage.staging_target_path)),
            )
            .unwrap();
        }
        assert!(!self.target.exists());
    }

    fn stats(&self) -> (Option<i64>, bool) {
        let stats = call(self.node().node_get_volume_stats(self.at(&self.target))).unwrap();
        (
            stats.usage.first().map(|it| it.total),
            stats.volume_condition.unwrap().abnormal,
        )
    }

    fn grow(&self, size: i64) {
        self.worker.controller.expand(&self.volume, size).unwrap();
        let PathRequest { volume_id, path } = self.at(&self.target);
        call(self.node().node_expand_volume(NodeExpandRequest {
            volume_id,
            volume_path: path,
            capacity_range: range(size),
        }))
        .unwrap();
        assert!(self.stats().0 > Some(size * 9 / 10));
    }

    /// Runs a command on the raw device, and leaves no record of it.
    fn tamper(&mut self, command: &str) {
        let usual = self
            .stage
            .volume_capability
            .replace(capability(None, Mode::SingleNodeReaderOnly));
        self.stage().and_then(|_| self.publish(false)).unwrap();
        let uuid = &self.volume.volume_context["uuid"];
        shell(&format!(
            "disk=/dev/$(grep -l {uuid} /sys/block/nvme*/uuid | cut -d/ -f4 | grep -v c); {command}"
        ));
        self.close();
        self.stage.volume_capability = usual;
    }

    fn end(self) {
        self.close();
        self.worker.controller.dismiss(&self.volume, "host1");
        self.worker.controller.delete(&self.volume).unwrap();
    }
}

fn connections() -> String {
    shell("cat /sys/class/nvme/*/transport | grep -c tcp || true")
}

#[test]
#[ignore = "runs in the VM"]
fn file_systems_are_made_grown_and_cloned() {
    let worker = Worker::start();
    let class = [
        ("tune2fs_reserved_blocks", "0"),
        ("xfs_su", "16k"),
        ("xfs_sw", "2"),
    ];
    for (name, tuned) in [("xfs", "swidth=64"), ("ext4", "ext4")] {
        let claim = worker.claim(request(name, "default", &class), writer(name));
        assert_eq!(claim.publish(false), Err(Code::FailedPrecondition));
        claim.open();
        let mounted = shell(&format!(
            "findmnt --noheadings --output FSTYPE,OPTIONS '{}'",
            claim.target.display()
        ));
        assert!(
            mounted.starts_with(name)
                && mounted.contains("noatime")
                && mounted.contains(tuned)
                && mounted.lines().count() == 1,
            "{mounted}"
        );
        fs::write(claim.target.join("file"), noise(1, MIB)).unwrap();
        claim.grow(2 * GIB);
        shell("sync");

        let origin = content_source::Kind::Volume(VolumeRequest {
            volume_id: claim.volume.volume_id.clone(),
        });
        let clone = worker.claim(copy_of(origin, "clone", "default"), writer(""));
        clone.stage().and_then(|_| clone.publish(true)).unwrap();
        assert_same(
            &fs::read(clone.target.join("file")).unwrap(),
            &noise(1, MIB),
        );
        assert!(fs::write(clone.target.join("file"), "x").is_err());
        clone.grow(3 * GIB);
        clone.end();

        claim.close();
        claim.open();
        assert_same(
            &fs::read(claim.target.join("file")).unwrap(),
            &noise(1, MIB),
        );
        claim.end();
    }
    assert_eq!(connections(), "0");
}

#[test]
#[ignore = "runs in the VM"]
fn a_raw_device_needs_its_secrets_and_says_when_it_is_cut_off() {
    let worker = Worker::start();
    let mut claim = worker.claim(
        request("raw", "proven", &[]),
        capability(None, Mode::SingleNodeWriter),
    );
    assert_eq!(claim.stage(), Err(Code::FailedPrecondition));
    let secrets: Value = serde_json::from_str(&shell("cat $DAVIT_CLUSTER/secrets.json")).unwrap();
    claim.stage.secrets = serde_json::from_value(secrets).unwrap();
    claim.open();
    fs::File::options()
        .write(true)
        .open(&claim.target)
        .and_then(|it| it.write_all_at(&noise(1, MIB), 0).and(it.sync_all()))
        .unwrap();
    claim.grow(2 * GIB);
    claim.close();
    claim.open();
    let mut found = vec![0; MIB];
    fs::File::open(&claim.target)
        .unwrap()
        .read_exact_at(&mut found, 0)
        .unwrap();
    assert_same(&found, &noise(1, MIB));
    assert_eq!(claim.stats(), (Some(2 * GIB), false));

    worker.controller.dismiss(&claim.volume, "host1");
    Object::named("Volume", "raw").change(json!({"allowedHosts": [crate::api::CLIENT]}));
    wait_until("the cut", || claim.stats().1);
    claim.end();
    assert_eq!(connections(), "0");
}

#[test]
#[ignore = "runs in the VM"]
fn only_its_own_unfinished_formatting_is_done_again() {
    let worker = Worker::start();
    let mut claim = worker.claim(request("halfway", "default", &[]), writer("xfs"));
    claim
        .tamper("mkfs.xfs -q $disk && printf '\\1' | dd of=$disk bs=1 seek=126 conv=notrunc,fsync");
    assert_eq!(
        (claim.stage(), connections()),
        (Err(Code::FailedPrecondition), "0".to_owned())
    );
    Object::named("Volume", "halfway").change(json!({"content": "Formatting"}));
    claim.open();
    claim.close();

    claim.stage.volume_capability = Some(writer("ext4"));
    assert_eq!(claim.stage(), Err(Code::FailedPrecondition));
    claim.tamper("blkdiscard --force $disk");
    assert_eq!(claim.stage(), Err(Code::FailedPrecondition));
    claim.end();
}
