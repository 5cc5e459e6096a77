//! What a Volume, its pool and its cluster ask for.

use davit_api::Replica;
use davit_policy::Cause;
use davit_policy::failover::DesiredMirror;
use davit_policy::volume::access::{Access, SecretSource};
use davit_policy::volume::{self as policy, ClientSecrets, DesiredVolume, VolumeQos};
use davit_resources::{Leg, StorageClusterSpec, StoragePool, StoragePoolSpec, Volume};

use super::{Draft, observe, root_key};
use crate::names;
use crate::state::pool_secret;

pub fn volume(draft: &Draft, pool: &StoragePool) -> DesiredVolume {
    let (context, spec, status) = (draft.context, &draft.object.spec, &draft.status);
    let workers = (pool.spec.allowed_nodes.iter()).filter_map(|name| context.workers.get("", name));
    let members = workers.map(|it| names::host_nqn(&it)).collect();
    let access = access(&draft.object, &pool.spec, members);
    let (mut hosts, invalid) = access.hosts();
    if status.awaits_legs() {
        hosts.clear();
    }
    let source = access.secret_source(&hosts, &status.allowed_hosts, status.authentication);
    let qos = spec.qos.as_ref().map(VolumeQos::limits).transpose();
    // A sidecar of 0.1.0 would refuse its new role along with the term, which it gets later.
    let is_old = |leg: &Leg| observe::leg(draft, leg).protocol == Some(1);
    DesiredVolume {
        hosts,
        secrets: source.map_or(ClientSecrets::None, |it| secrets(draft, pool, it)),
        qos: qos.clone().unwrap_or_default().unwrap_or_default(),
        replica: Replica {
            standby: spec.standby == Some(true),
            spare_ids: spec.spare_ids == Some(true),
            term: (spec.term.filter(|_| !status.legs.iter().any(is_old))).unwrap_or(0),
        },
        pool: names::agent_pool(pool),
        invalid: qos.err().or(invalid),
    }
}

pub fn mirror(draft: &Draft) -> DesiredMirror {
    let pool = observe::pool(draft);
    let cluster = observe::cluster(draft);
    let default = |_| StorageClusterSpec::default().rebuild_after();
    DesiredMirror {
        legs: legs(draft),
        rebuild_after: cluster.map_or_else(default, |it| it.spec.rebuild_after()),
        volume: pool.ok().map(|pool| volume(draft, &pool)),
    }
}

pub fn legs(draft: &Draft) -> usize {
    observe::cluster(draft).map_or(draft.status.legs.len(), |it| it.spec.legs())
}

pub fn min_legs(draft: &Draft) -> usize {
    let given = (draft.object.spec.min_legs).or_else(|| observe::pool(draft).ok()?.spec.min_legs);
    policy::min_legs::least(given, legs(draft), draft.object.is_standby())
}

pub fn size(volume: &Volume, pool: &StoragePool, present: u64) -> Result<u64, Cause> {
    let (spec, max_of_pool) = (&volume.spec, pool.spec.logical_volume_max_size.as_deref());
    policy::size::desired(&spec.size, spec.max_size.as_ref(), max_of_pool, present)
}

fn access<'a>(volume: &'a Volume, pool: &StoragePoolSpec, members: Vec<String>) -> Access<'a> {
    let spec = &volume.spec;
    Access {
        allowed_hosts: &spec.allowed_hosts,
        attachments: &spec.attachments,
        can_authenticate: (spec.attachments.keys()).any(|it| !spec.cannot_authenticate(it)),
        secret_id: spec.secret_id,
        is_claimed: volume.is_claimed(),
        is_standby: volume.is_standby(),
        pool_members: (!pool.allowed_nodes.is_empty()).then_some(members),
        pool_dhchap: pool.dhchap,
    }
}

fn secrets(draft: &Draft, pool: &StoragePool, source: SecretSource) -> ClientSecrets {
    let pool = names::agent_pool(pool).map_or(String::new(), |it| it.to_string());
    let name = match source {
        SecretSource::Pool => pool_secret::name(&pool),
        SecretSource::Derived(_) => root_key::SECRET.to_owned(),
    };
    let namespace = &draft.context.options.namespace;
    let secret = draft.shared.secrets.get(namespace, &name);
    let volume = draft.status.uuid.unwrap_or_default();
    let found = secret.and_then(|secret| match source {
        SecretSource::Pool => pool_secret::read(&secret),
        SecretSource::Derived(id) => root_key::derive_from(&secret, volume, id),
    });
    found.map_or(ClientSecrets::Missing(name), ClientSecrets::Known)
}

#[cfg(test)]
mod tests {
    use davit_resources::CLAIMED;
    use kube::ResourceExt;
    use serde_json::{Value, from_value, json};
    use uuid::Uuid;

    use super::*;

    const A: &str = "nqn.2026-01.com.example:a";
    const ID: Uuid = Uuid::max();

    fn objects(mut spec: Value, mut pool: Value) -> (Volume, StoragePoolSpec) {
        (spec["pool"], spec["size"], pool["clusterName"]) = (json!("p"), json!(1), json!("c"));
        (
            Volume::new("v", from_value(spec).unwrap()),
            from_value(pool).unwrap(),
        )
    }

    /// The volume must admit `A`, and admits it now with `present`.
    fn decide(spec: Value, pool: Value, present: Option<&str>) -> Option<SecretSource> {
        let (volume, pool) = objects(spec, pool);
        let admitted = Vec::from_iter(present.map(|_| A.to_owned()));
        let authentication = from_value(json!(present.unwrap_or("none"))).unwrap();
        access(&volume, &pool, Vec::new()).secret_source(
            &[A.parse().unwrap()],
            &admitted,
            authentication,
        )
    }

    #[test]
    fn a_pool_with_allowed_nodes_admits_no_other_host() {
        let nqns = |names: &[&str]| {
            Vec::from_iter(
                names
                    .iter()
                    .map(|it| format!("nqn.2026-01.com.example:{it}")),
            )
        };
        let closed = || json!({"dhchap": true, "allowedNodes": ["a", "b"]});
        let hosts = |named: &[&str], members: &[&str]| {
            let (volume, pool) = objects(json!({"allowedHosts": nqns(named)}), closed());
            let (hosts, invalid) = access(&volume, &pool, nqns(members)).hosts();
            let letters = hosts.iter().filter_map(|it| it.as_str().chars().last());
            (String::from_iter(letters), invalid.is_some())
        };
        assert_eq!(hosts(&[], &["a", "b"]), ("ab".to_owned(), false));
        assert_eq!(hosts(&["b", "b\n"], &["a", "b"]), ("b".to_owned(), false));
        assert_eq!(hosts(&["b", "c"], &["a", "b"]), ("b".to_owned(), true));
        assert_eq!(hosts(&["c"], &[]), (String::new(), true));
        let (mut claimed, pool) = objects(json!({}), closed());
        claimed.finalizers_mut().push(CLAIMED.to_owned());
        for volume in [claimed, objects(json!({"standby": true}), closed()).0] {
            assert_eq!(access(&volume, &pool, nqns(&["a"])).hosts().0, []);
        }
    }

    #[test]
    fn only_all_of_its_workers_together_can_do_without_and_not_in_a_pool_with_dhchap() {
        let spec = |unable: &[&str]| {
            let says = |it: &&str| (it.to_string(), json!({"cannotAuthenticate": true}));
            let requests = Value::from_iter(unable.iter().map(says));
            json!({"secretId": ID, "attachments": {"a": A, "b": A}, "secretRequests": requests})
        };
        let own = Some(SecretSource::Derived(ID));
        assert_eq!(decide(spec(&[]), json!({}), None), own);
        assert_eq!(decide(spec(&["b", "c"]), json!({}), None), own);
        assert_eq!(decide(spec(&["a", "b"]), json!({}), Some("mutual")), None);
        assert_eq!(
            decide(spec(&["a", "b"]), json!({"dhchap": true}), None),
            own
        );
    }

    #[test]
    fn a_host_keeps_the_kind_of_authentication_that_it_was_admitted_with() {
        let (attached, open) = (json!({"attachments": {"a": A}}), json!({"dhchap": true}));
        let closed = json!({"dhchap": true, "allowedNodes": ["a"]});
        for spec in [&attached, &json!({"allowedHosts": [A]})] {
            let decide = |pool: &Value, present| decide(spec.clone(), pool.clone(), present);
            assert_eq!(decide(&json!({}), None), None);
            assert_eq!(decide(&open, None), Some(SecretSource::Pool));
            assert_eq!(decide(&open, Some("mutual")), Some(SecretSource::Pool));
            assert_eq!(decide(&open, Some("none")), None);
            assert_eq!(decide(&closed, Some("none")), Some(SecretSource::Pool));
        }
        assert!(decide(attached, json!({}), Some("mutual")).is_some());
        let replicated = json!({"attachments": {"a": A}, "counterpart": "other/v"});
        assert_eq!(decide(replicated, open, None), Some(SecretSource::Pool));
    }
}
