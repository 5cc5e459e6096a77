//! Each failure of a store names its cause and has its own advice.

use std::collections::BTreeSet;
use std::{fs, thread};

use davit_tests::{Host, S3};
use serde_json::{Value, json};

use crate::mock::{EMPTY_LISTING, Mock, answer, s3_error};

fn store(endpoint: &str) -> Value {
    json!({"url": "s3://backups", "endpoint": endpoint, "accessKeyId": "a", "secretAccessKey": "b"})
}

#[test]
fn each_failure_names_its_cause_and_its_own_advice() {
    let (host, s3) = (Host::start(), S3::start());
    let answering = |answer: Vec<u8>| store(&Mock::start(move |_| answer.clone()).url());
    let real = |field: &str, value: &str| {
        let mut store = s3.store();
        store[field] = json!(value);
        store
    };
    let listing = |_: &_| answer(200, "", EMPTY_LISTING);
    let (tls, authority) = Mock::start_tls(&host.path(""), "DNS:other.test", listing);
    let untrusted = store(&format!("https://{}", tls.address));
    let mut misnamed = untrusted.clone();
    misnamed["ca"] = json!(fs::read_to_string(authority).unwrap());
    let elsewhere = Mock::start(listing);
    let location = format!("Location: {}\r\n", elsewhere.url());
    let region = "x-amz-bucket-region: eu-west-1\r\n";
    let cut = "<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>";
    // No DNS query can hold a label this long, so none is sent.
    let nameless = format!("http://{}.invalid", "a".repeat(64));

    let unreachable = [
        (store(&nameless), "does not resolve"),
        (store("http://127.0.0.1:0"), "Connection refused"),
        (answering(Vec::new()), "broke"),
        (untrusted, "no known authority"),
        (misnamed, "is for another name"),
        (
            store(&format!("https://{}", elsewhere.address)),
            "use http://",
        ),
        (answering(answer(307, &location, "")), "redirects"),
        (answering(s3_error(503, "SlowDown")), "limits the rate"),
        (answering(s3_error(500, "InternalError")), "InternalError"),
        (
            answering(s3_error(400, "InvalidArgument")),
            "InvalidArgument",
        ),
        (
            answering(s3_error(403, "VirtualHostDomainRequired")),
            "host name",
        ),
        (
            answering(answer(200, "", "<html></html>")),
            "not that of an S3",
        ),
        (answering(answer(200, "", cut)), "ListObjectsV2"),
    ];
    let denied = [
        (answering(s3_error(403, "RequestTimeTooSkewed")), "clock"),
        (answering(answer(301, region, "")), "region eu-west-1"),
        (
            answering(s3_error(400, "ExpiredToken")),
            "token has expired",
        ),
        (real("accessKeyId", "wrong"), "does not know the access key"),
        (real("secretAccessKey", "wrong"), "give the secret"),
        (answering(s3_error(403, "AccessDenied")), "s3:ListBucket"),
    ];
    let cases = (unreachable.iter().map(|it| ("storeUnreachable", it)))
        .chain(denied.iter().map(|it| ("storeDenied", it)));
    let absent = (real("url", "s3://absent"), "does not exist");
    let cases: Vec<_> = cases.chain([("noSuchBucket", &absent)]).collect();
    let advice = |(code, (store, cause)): &(&str, &(Value, &str))| {
        let (_, problem) = host.call("POST /v1/backups/list", &json!({"store": store}));
        let detail = problem["detail"].as_str().unwrap_or_default();
        let is_named = problem["code"] == *code && detail.contains(cause);
        assert!(is_named, "{cause}: {problem}");
        detail.rsplit_once("; ").unwrap().1.to_owned()
    };
    // Some are tried for a few seconds.
    let advice: BTreeSet<_> = thread::scope(|scope| {
        let threads = Vec::from_iter(cases.iter().map(|it| scope.spawn(|| advice(it))));
        threads.into_iter().map(|it| it.join().unwrap()).collect()
    });
    assert_eq!(advice.len(), cases.len());
    assert!(elsewhere.requests().is_empty(), "no redirect is followed");
}
