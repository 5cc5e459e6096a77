//! What the controller knows of the hosts: each one's last report, which may be old.

use std::sync::{Arc, LazyLock};

use davit_api::mirror::Mirror;
use davit_api::{Volume, VolumeStatus};
use davit_policy::failover::{ObservedHost, ObservedMirror};
use davit_policy::volume::{Leg, ObservedLeg, Presence};
use serde_json::json;

use crate::host::{CONTROLLER, HostId, host_id, host_name, node_id};
use crate::world::World;

static PLAIN_VOLUME: LazyLock<Volume> = LazyLock::new(|| {
    let volume = json!({
        "name": "", "uuid": node_id(0), "status": VolumeStatus::Online, "size": 0, "used": 0,
        "blockSize": 4096, "nqn": "", "serial": "", "nsid": 1, "connections": [],
        "allowedHosts": [], "accessMode": "manyWriters", "authentication": "none",
        "encryption": false, "qos": {}, "formatted": true, "node": "n", "drive": node_id(0),
        "created": 0,
    });
    serde_json::from_value(volume).unwrap()
});

impl World {
    /// The controller gets the host's latest report, or notices that it has lost the host.
    pub fn hear(&mut self, host: HostId) {
        let (answers, now) = (self.controller_is_up() && self.answers(host), self.now);
        let link = &mut self.controller.links[host];
        link.lost_at = link.lost_at.or(Some(now)).filter(|_| !answers);
        if answers {
            link.is_heard = true;
            let report = self.hosts.get(host).and_then(|it| it.report.clone());
            link.report = report.or(link.report.take());
        }
    }

    pub fn is_everyone_heard(&self) -> bool {
        self.endpoints()
            .all(|it| self.controller.links[it].is_heard)
    }

    pub fn observe(&self) -> ObservedMirror {
        let (controller, status) = (&self.controller, &self.controller.status);
        let heard = self.endpoints().filter(|it| controller.links[*it].is_heard);
        let hosts = heard.map(|host| ObservedHost {
            name: host_name(host),
            leg: self.reported_volume(host).map(|it| (node_id(host), it)),
            witnessed: controller.restore.witnessed[host]
                .clone()
                .map(Arc::unwrap_or_clone),
            witnessed_hosts: Vec::new(),
        });
        let witness = &controller.links[CONTROLLER];
        ObservedMirror {
            legs: status.legs.iter().map(|it| self.observe_leg(it)).collect(),
            arriving: status.arriving.as_ref().map(|it| self.observe_leg(it)),
            hosts: hosts
                .filter(|it| it.leg.is_some() || it.witnessed.is_some())
                .collect(),
            may_have_unheard_witness: !witness.is_heard && witness.lost_at.is_none(),
            leading_since_ms: controller.leading_since.as_millisecond().unsigned_abs(),
            now: self.wall_clock(),
        }
    }

    fn observe_leg(&self, leg: &Leg) -> ObservedLeg {
        let host = host_id(leg.node);
        let link = &self.controller.links[host];
        let volume = self
            .reported_volume(host)
            .filter(|_| link.lost_at.is_none());
        let presence = match &volume {
            _ if host == self.hosts.len() => Presence::Missing,
            Some(_) => Presence::Online,
            // A new leg's agent answers the call that makes it only once the leg runs.
            None if self.hosts[host].run == 0 => Presence::Unknown,
            None => Presence::disconnected(link.lost_at.map(|at| self.now - at)),
        };
        ObservedLeg {
            leg: leg.clone(),
            presence,
            volume,
            protocol: Some(2),
            is_stopping: false,
        }
    }

    fn reported_volume(&self, host: HostId) -> Option<Volume> {
        let report = self.controller.links[host].report.as_ref()?;
        let mirror = Mirror {
            membership: (*report.membership).clone(),
            peers: Default::default(),
            secret_id: None,
            activity: report.activity.clone(),
        };
        Some(Volume {
            size: mirror.membership.size,
            mirror: Some(mirror.into()),
            ..PLAIN_VOLUME.clone()
        })
    }
}
