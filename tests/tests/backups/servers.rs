//! S3 servers with rules of their own. A mock enforces each rule in front of the real server.

use std::sync::{Arc, Mutex};

use davit_tests::{Host, Initiator, MIB, S3, Volume, assert_same};
use serde_json::{Value, json};

use crate::mock::{Mock, Request, answer, s3_error};
use crate::{content, id, random};

struct ProxiedHost {
    host: Host,
    store: Value,
    data: Vec<u8>,
}

impl ProxiedHost {
    /// The agent reaches every name through `front`, as its proxy.
    fn behind(front: &Mock, s3: &S3) -> Self {
        let mut host = Host::stopped();
        let proxy = ["HTTP_PROXY", "http_proxy"].map(|it| (it, front.url()));
        let exceptions = ["NO_PROXY", "no_proxy"].map(|it| (it, String::new()));
        host.agent_env = [proxy, exceptions].concat();
        host.start_agent();
        host.add_node(&[("a.img", "256Mi")]);
        let (volume, data) = (host.create("v1", "2Mi"), random(2));
        Initiator::connect(&volume).write(0, &data).unwrap();
        let store = s3.store();
        Self { host, store, data }
    }

    #[track_caller]
    fn back_up(&self) -> Value {
        let spec = json!({"store": self.store, "volume": "v1", "createBucket": true});
        self.host.must("POST /v1/backups", &spec)
    }

    /// Gives the detail of the problem, if there is one.
    fn call(&self, verb: &str, backup: &Value) -> Option<String> {
        let request = format!("POST /v1/backups/{}/{verb}", id(backup));
        let (_, answer) = self.host.call(&request, &json!({"store": self.store}));
        answer["detail"].as_str().map(str::to_owned)
    }

    fn listed(&self) -> Value {
        (self.host).must("POST /v1/backups/list", &json!({"store": self.store}))
    }

    #[track_caller]
    fn assert_restores(&self, backup: &Value) {
        let request = format!("POST /v1/backups/{}/restore", id(backup));
        let spec = json!({"store": self.store, "name": uuid::Uuid::new_v4().simple().to_string()});
        assert_same(
            &content(&Volume(self.host.must(&request, &spec))),
            &self.data,
        );
    }
}

#[test]
fn a_server_that_takes_the_bucket_only_in_the_host_name_works_by_either_name() {
    let s3 = S3::start();
    let server = s3.endpoint();
    let front = Mock::start(move |request| match request.header("host") {
        Some(S3::DOMAIN) => s3_error(400, "InvalidRequest"),
        _ => request.pass_to(&server),
    });
    let mut proxied = ProxiedHost::behind(&front, &s3);
    let full_name = format!("{}.{}", S3::BUCKET, S3::DOMAIN);
    for name in [S3::DOMAIN, &full_name] {
        proxied.store["endpoint"] = json!(format!("http://{name}"));
        let made = proxied.back_up();
        assert!(s3.keys().iter().all(|it| it.starts_with("davit/")));
        proxied.assert_restores(&made);
        assert_eq!(proxied.call("delete", &made), None);
        assert_eq!(s3.keys(), [""; 0]);
    }
    // A server whose name only happens to begin like the bucket's keeps the path style.
    proxied.store["endpoint"] = json!(format!("http://{}.other.test", S3::BUCKET));
    proxied.assert_restores(&proxied.back_up());
    assert_eq!(s3.keys().len(), 6);
}

#[test]
fn a_bucket_with_object_lock_takes_backups_and_deletions() {
    let s3 = S3::start();
    s3.create_locked_bucket("locked");
    let server = s3.endpoint();
    let front = Mock::start(move |request| {
        let has = |name| request.header(name).is_some();
        match request.method.as_str() {
            // As Amazon does for such a bucket.
            "PUT" | "POST" if !has("content-md5") => s3_error(400, "InvalidRequest"),
            // As older servers do.
            _ if has("x-amz-checksum-sha256") => s3_error(501, "NotImplemented"),
            _ => request.pass_to(&server),
        }
    });
    let mut proxied = ProxiedHost::behind(&front, &s3);
    proxied.store["url"] = json!("s3://locked");
    let (first, second) = (proxied.back_up(), proxied.back_up());
    assert_eq!(proxied.call("delete", &first), None);
    assert_eq!(proxied.listed(), json!([second]));
    proxied.assert_restores(&second);
}

#[test]
fn a_lock_that_refuses_removals_is_named_and_the_deletion_ends_once_it_is_lifted() {
    let (s3, is_locked) = (S3::start(), Arc::new(Mutex::new(true)));
    let (server, lock) = (s3.endpoint(), is_locked.clone());
    let refusal = "<DeleteResult><Error><Key>k</Key><Code>AccessDenied</Code><Message>Access Denied \
        because object protected by object lock.</Message></Error></DeleteResult>";
    let front = Mock::start(move |request| match request.method.as_str() {
        "POST" if *lock.lock().unwrap() => answer(200, "", refusal),
        _ => request.pass_to(&server),
    });
    let proxied = ProxiedHost::behind(&front, &s3);
    let made = proxied.back_up();
    let detail = proxied.call("delete", &made).unwrap();
    assert!(
        detail.contains("is deleted") && detail.contains("locked"),
        "{detail}"
    );
    *is_locked.lock().unwrap() = false;
    assert_eq!(proxied.call("delete", &made), None);
    assert_eq!(s3.keys(), [""; 0]);
}

#[test]
fn a_listing_goes_on_past_a_thousand_keys() {
    let s3 = S3::start();
    s3.write_many("davit/backups/-", 1000);
    let server = s3.endpoint();
    let proxied = ProxiedHost::behind(&Mock::start(move |it| it.pass_to(&server)), &s3);
    let made = proxied.back_up();
    assert_eq!(proxied.listed(), json!([made]));
}

#[test]
fn credentials_that_may_only_read_restore_and_say_that_damage_goes_unrecorded() {
    let (s3, may_write) = (S3::start(), Arc::new(Mutex::new(true)));
    let (server, permission) = (s3.endpoint(), may_write.clone());
    let front = Mock::start(move |request| match request.method.as_str() {
        "PUT" | "POST" if !*permission.lock().unwrap() => s3_error(403, "AccessDenied"),
        _ => request.pass_to(&server),
    });
    let proxied = ProxiedHost::behind(&front, &s3);
    let made = proxied.back_up();
    *may_write.lock().unwrap() = false;
    proxied.assert_restores(&made);
    let chunk = s3.keys().into_iter().max_by_key(|it| s3.read(it).len());
    s3.remove(&chunk.unwrap());
    let detail = proxied.call("verify", &made).unwrap();
    for part in ["is missing", "cannot be recorded", "s3:PutObject"] {
        assert!(detail.contains(part), "{detail}");
    }
}

/// Some objects were moved to a storage class long ago.
#[derive(Default)]
struct Tiering {
    keys: Vec<String>,
    class: &'static str,
    is_archive: bool,
}

impl Tiering {
    fn answer(&self, request: &Request, server: &str) -> Vec<u8> {
        if self.is_archive && self.keys.iter().any(|it| request.target.ends_with(it)) {
            return match request.method.as_str() {
                "HEAD" => answer(200, "x-amz-archive-status: ARCHIVE_ACCESS\r\n", ""),
                _ => s3_error(403, "InvalidObjectState"),
            };
        }
        let real = request.pass_to(server);
        if !request.is_listing() {
            return real;
        }
        let moved = |object: &str| {
            let Some(key) = self.keys.iter().find(|it| object.contains(*it)) else {
                return object.to_owned();
            };
            let (size, class) = (MIB + 5, self.class);
            let rest = object.split_once("</Contents>").unwrap().1;
            format!(
                "<Key>{key}</Key><Size>{size}</Size><StorageClass>{class}</StorageClass>\
                 <LastModified>2020-01-01T00:00:00Z</LastModified></Contents>{rest}"
            )
        };
        let real = String::from_utf8(real).unwrap();
        let objects = real.split_once("\r\n\r\n").unwrap().1.split("<Contents>");
        answer(
            200,
            "",
            &Vec::from_iter(objects.map(moved)).join("<Contents>"),
        )
    }
}

#[test]
fn an_archived_object_is_named_and_never_shared() {
    let (s3, tiering) = (S3::start(), Arc::new(Mutex::new(Tiering::default())));
    let (server, rules) = (s3.endpoint(), tiering.clone());
    let front = Mock::start(move |it| rules.lock().unwrap().answer(it, &server));
    let proxied = ProxiedHost::behind(&front, &s3);
    let mut last = proxied.back_up();
    for (class, is_archive) in [
        ("GLACIER", true),
        ("INTELLIGENT_TIERING", true),
        ("INTELLIGENT_TIERING", false),
        ("ARCHIVE", true),
        ("ARCHIVE", false),
    ] {
        let mut keys = s3.keys();
        keys.retain(|it| s3.read(it).len() > MIB);
        *tiering.lock().unwrap() = Tiering {
            keys,
            class,
            is_archive,
        };
        let made = proxied.back_up();
        let sent = made["sent"].as_u64().unwrap() / MIB as u64;
        assert_eq!(sent, if is_archive { 2 } else { 0 }, "{class}");
        proxied.assert_restores(&made);
        let detail = proxied.call("verify", &last).unwrap_or_default();
        assert_eq!(detail.contains("is archived"), is_archive, "{detail}");
        last = made;
    }
}
