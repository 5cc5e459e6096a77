//! What goes into a bucket comes out again, on any host.

use std::process::Command;

use davit_tests::{BLOCK, Host, Initiator, MIB, S3, Volume, assert_same, noise, run};
use serde_json::{Value, json};

use crate::{assert_restores, backup, command, content, host, id, listed, random, refusal};

fn mebibytes(backup: &Value, field: &str) -> u64 {
    backup[field].as_u64().unwrap() / MIB as u64
}

#[test]
fn each_backup_restores_on_a_new_host_whichever_others_were_deleted() {
    let (s3, old) = (S3::start(), host());
    let volume = old.create("v1", "16Mi");
    let mut client = Initiator::connect(&volume);
    client.write(0, &random(6)).unwrap();
    client.write(8 * MIB, &[0; MIB]).unwrap();
    let first = backup(&old, &s3, "create v1");
    assert_eq!(
        (mebibytes(&first, "used"), mebibytes(&first, "sent")),
        (6, 6)
    );

    client.write(MIB + BLOCK, &noise(1, BLOCK)).unwrap();
    client.trim(&[(4 * MIB, MIB)]).unwrap();
    let (second, then) = (backup(&old, &s3, "create v1"), content(&volume));
    assert_eq!(
        (mebibytes(&second, "used"), mebibytes(&second, "sent")),
        (5, 1)
    );
    assert_eq!(second["parent"], first["id"]);

    let volume = old.create("v1", "1030Mi");
    (Initiator::connect(&volume).write(1029 * MIB, &noise(2, MIB))).unwrap();
    let third = backup(&old, &s3, "create v1 --compress");
    assert_eq!(
        (mebibytes(&third, "used"), mebibytes(&third, "sent")),
        (6, 0)
    );
    assert_eq!(old.get("/v1/snapshots"), json!([]));
    drop(old);

    let new = host();
    assert_eq!(
        listed(&new, &s3, "list v1"),
        [&first, &second, &third].map(id)
    );
    assert!(listed(&new, &s3, "list v2").is_empty());
    backup(&new, &s3, &format!("delete {}", id(&first)));
    assert_restores(&new, &s3, id(&second), &then);
    backup(&new, &s3, &format!("delete {}", id(&second)));
    let restore = format!("restore {} --as v1", id(&third));
    let restored = Volume(backup(&new, &s3, &restore));
    assert_eq!(restored.0["formatted"], true);
    assert_eq!(new.volume("v1")["used"], 6 * MIB);
    let mut client = Initiator::connect(&restored);
    assert_same(&client.read(0, 16 * MIB).unwrap(), &then);
    assert_same(&client.read(1029 * MIB, MIB).unwrap(), &noise(2, MIB));
    assert_eq!(refusal(&mut command(&new, &s3, &restore)).0, "cannotChange");

    backup(&new, &s3, &format!("delete {}", id(&third)));
    assert_eq!(s3.keys(), [""; 0]);
}

#[test]
fn snapshots_are_compared_also_after_a_revert_or_a_deletion() {
    let (s3, host) = (S3::start(), host());
    let volume = host.create("v1", "8Mi");
    let write = |at: usize| {
        Initiator::connect(&volume)
            .write(at * MIB, &random(1))
            .unwrap()
    };
    let back_up = |name: &str| {
        host.cli(&format!("snapshot create v1 {name}"));
        let made = backup(&host, &s3, &format!("create v1 --snapshot {name}"));
        assert_restores(&host, &s3, id(&made), &content(&volume));
        mebibytes(&made, "sent")
    };
    (0..4).for_each(write);
    assert_eq!(back_up("s1"), 4);
    [1, 6].into_iter().for_each(write);
    assert_eq!(back_up("s2"), 2);
    davit_tests::wait_until("the client to be gone", || {
        host.call("POST /v1/volumes/v1/snapshots/s1/revert", &Value::Null)
            .0
            == 200
    });
    assert_eq!(back_up("s3"), 1);
    host.cli("snapshot delete v1 s3");
    write(2);
    assert_eq!(back_up("s4"), 1);
    assert_eq!(
        mebibytes(&backup(&host, &s3, "create v1 --full"), "sent"),
        4
    );
}

fn with_secret() -> (Host, Vec<u8>) {
    let (host, mut secret) = (host(), b"sixteen letters!".repeat(MIB / 16));
    let spec = json!({"size": "2Mi", "encryption": true});
    let volume = Volume(host.must("PUT /v1/volumes/v1", &spec));
    Initiator::connect(&volume).write(0, &secret).unwrap();
    secret.resize(2 * MIB, 0);
    (host, secret)
}

#[test]
fn an_encrypted_backup_needs_the_wrapping_key_and_nothing_else() {
    let (s3, (old, secret), new) = (S3::start(), with_secret(), host());
    let made = backup(&old, &s3, "create v1 --compress");
    for key in s3.keys() {
        assert!(!s3.read(&key).windows(7).any(|it| it == b"sixteen"));
    }
    backup(&new, &s3, &format!("verify {}", id(&made)));
    let restore = format!("restore {} --as v1", id(&made));
    let (code, detail) = refusal(&mut command(&new, &s3, &restore));
    assert_eq!(code, "keyUnavailable", "{detail}");

    let [from, to] = [&old, &new].map(|host| host.path("state-keys"));
    run(Command::new("cp").arg("-a").args([from, to]));
    drop(old);
    let restored = Volume(backup(&new, &s3, &restore));
    assert_eq!(restored.0["encryption"], true);
    new.crash_sidecar();
    assert_same(&content(&restored), &secret);
}

#[test]
fn a_caller_may_choose_the_ids_and_the_wrapping_key_and_repeat_its_calls() {
    let (s3, (old, secret), new) = (S3::start(), with_secret(), host());
    let (id, uuid) = (uuid::Uuid::new_v4(), uuid::Uuid::new_v4());
    let mut store = s3.store();
    (store["url"], store["region"]) = (json!("s3://new-bucket/site-1"), json!("eu-west-1"));
    let mut spec = json!({
        "store": store, "volume": "v1", "id": id, "wrappingKey": vec![7; 32], "labels": {"a": "b"},
    });
    assert_eq!(old.refused("POST /v1/backups", &spec), "noSuchBucket");
    spec["createBucket"] = json!(true);
    let made = old.must("POST /v1/backups", &spec);
    assert_eq!(
        (&made["id"], &made["labels"]),
        (&spec["id"], &spec["labels"])
    );
    assert_eq!(old.must("POST /v1/backups", &spec), made);
    old.must(
        &format!("POST /v1/backups/{id}/delete"),
        &json!({"store": store}),
    );
    assert_ne!(
        old.must("POST /v1/backups", &spec)["snapshot"],
        made["snapshot"]
    );

    let restore = format!("POST /v1/backups/{id}/restore");
    let mut spec = json!({"store": store, "name": "v2", "uuid": uuid, "size": "1Mi"});
    assert_eq!(new.call(&restore, &spec).1["code"], "keyUnavailable");
    spec["wrappingKey"] = json!(vec![7; 32]);
    assert_eq!(new.refused(&restore, &spec), "cannotShrink");
    spec["size"] = json!("3Mi");
    let restored = Volume(new.must(&restore, &spec));
    assert_eq!(new.refused(&restore, &spec), "cannotChange");
    assert_eq!(restored.0["uuid"], spec["uuid"]);
    assert_same(&content(&restored), &[secret, vec![0; MIB]].concat());
    let mut grep = Command::new("grep");
    grep.args(["-rqF", S3::SECRET]);
    grep.args([old.path("state"), old.path("agent.log")]);
    assert_eq!(grep.status().unwrap().code(), Some(1));
}

#[test]
fn a_terminal_shows_a_bar() {
    let (s3, host) = (S3::start(), host());
    let volume = host.create("v1", "128Mi");
    Initiator::connect(&volume)
        .write(0, &noise(1, 128 * MIB))
        .unwrap();
    let davit = host.programs.join("davit");
    let mut script = Command::new("script");
    script.args(["-qec", r#""$DAVIT" backup create v1"#, "/dev/null"]);
    script.envs(s3.environment()).env("DAVIT", davit);
    script.envs([("TERM", "xterm"), ("DAVIT_STORE", "s3://backups")]);
    let shown = run(script.env("DAVIT_SOCKET", host.path("socket")));
    assert!(
        shown.contains("% of 128.00 MiB") && shown.contains("whole"),
        "{shown}"
    );
}

#[test]
fn the_largest_volume_is_backed_up_and_restored_in_time_for_its_data() {
    let (s3, host) = (S3::start(), host());
    let mut client = Initiator::connect(&host.create("v1", "256Ti"));
    let offsets = [0, 100 << 40, (256 << 40) - MIB];
    client.write(offsets[0], &noise(0, MIB)).unwrap();
    client.write(offsets[1], &noise(1, MIB)).unwrap();
    assert_eq!(mebibytes(&backup(&host, &s3, "create v1"), "used"), 2);
    client.write(offsets[2], &noise(2, MIB)).unwrap();
    let second = backup(&host, &s3, "create v1");
    assert_eq!(["used", "sent"].map(|it| mebibytes(&second, it)), [3, 1]);

    let restore = format!("restore {} --as restored", id(&second));
    let mut client = Initiator::connect(&Volume(backup(&host, &s3, &restore)));
    for (seed, offset) in (0..).zip(offsets) {
        assert_same(&client.read(offset, MIB).unwrap(), &noise(seed, MIB));
    }
}
