//! Damage and mistakes are named.

use davit_tests::{Initiator, S3, assert_same};
use serde_json::json;

use crate::{assert_restores, backup, command, content, host, id, listed, random, refusal};

#[test]
fn every_damaged_or_missing_object_is_named_and_leaves_no_volume() {
    let (s3, host, data) = (S3::start(), host(), random(2));
    let volume = host.create("v1", "2Mi");
    Initiator::connect(&volume).write(0, &data).unwrap();
    let made = backup(&host, &s3, "create v1");
    let named = |line: &str, key: &str, flaw: &str| {
        let (code, detail) = refusal(&mut command(&host, &s3, &format!("{line} {}", id(&made))));
        assert_eq!(code, "backupDamaged", "{detail}");
        assert!(
            detail.contains(&format!("s3://backups/{key} is {flaw}")),
            "{detail}"
        );
    };
    let keys = s3.keys();
    assert_eq!(keys.len(), 6, "two chunks, two tables and two records");
    for key in &keys {
        let (sound, mut damaged) = (s3.read(key), s3.read(key));
        damaged[sound.len() / 2] ^= 1;
        let is_needed = !key.ends_with(".begun");
        for content in [&damaged[..], &sound[..sound.len() / 2], &[]] {
            s3.write(key, content);
            named("verify", key, "damaged");
            if is_needed {
                named("restore --as v2", key, "damaged");
            }
        }
        s3.remove(key);
        if key.ends_with(".done") {
            assert_eq!(listed(&host, &s3, "list --unfinished"), [id(&made)]);
            let verify = format!("verify {}", id(&made));
            assert!(refusal(&mut command(&host, &s3, &verify)).1.contains(key));
        } else {
            named("verify", key, "missing");
        }
        if !is_needed {
            assert_restores(&host, &s3, id(&made), &data);
        } else if key.contains("/data/") {
            named("restore --as v2", key, "missing");
        }
        s3.write(key, &sound);
    }
    assert_eq!(host.get("/v1/volumes").as_array().unwrap().len(), 1);
    assert_restores(&host, &s3, id(&made), &data);

    let data_keys = keys.iter().filter(|it| it.contains("/data/"));
    let chunk = data_keys.max_by_key(|it| s3.read(it).len()).unwrap();
    s3.remove(chunk);
    assert_restores(&host, &s3, id(&backup(&host, &s3, "create v1")), &data);
    assert_same(&content(&volume), &data);
}

#[test]
fn each_mistake_has_its_message() {
    let (mut s3, host) = (S3::start(), host());
    let volume = host.create("v1", "64Mi");
    Initiator::connect(&volume).write(0, &random(64)).unwrap();
    let made = backup(&host, &s3, "create v1");
    let [verify, restore, delete] =
        ["verify", "restore --as v2", "delete"].map(|line| format!("{line} {}", id(&made)));
    for line in ["create v1", "list", &verify, &restore, &delete] {
        for variable in ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"] {
            let (code, detail) = refusal(command(&host, &s3, line).env(variable, "wrong"));
            assert_eq!(code, "storeDenied", "{line}: {detail}");
            let output = command(&host, &s3, line).env_remove(variable).output();
            assert!(String::from_utf8_lossy(&output.unwrap().stderr).contains(variable));
        }
        let mut elsewhere = host.davit(&["--json", "backup", "--store", "s3://absent"]);
        let (code, detail) = refusal(elsewhere.args(line.split(' ')).envs(s3.environment()));
        assert_eq!(code, "noSuchBucket", "{line}: {detail}");
    }
    let unknown = format!("restore {} --as v2", uuid::Uuid::new_v4());
    for line in ["create v9", "create v1 --snapshot s9", &unknown] {
        assert_eq!(refusal(&mut command(&host, &s3, line)).0, "notFound");
    }

    let small = davit_tests::Host::start();
    small.add_node(&[("a.img", "64Mi")]);
    assert_eq!(refusal(&mut command(&small, &s3, &restore)).0, "noCapacity");
    assert_eq!(small.get("/v1/volumes"), json!([]));

    s3.kill();
    let (code, detail) = refusal(&mut command(&host, &s3, "create v1"));
    assert_eq!(code, "storeUnreachable");
    assert!(detail.contains("Connection refused"), "{detail}");
    assert_eq!(host.get("/v1/snapshots"), json!([]));
}
