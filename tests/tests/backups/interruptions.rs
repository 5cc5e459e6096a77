//! Work that meets a server which stops answering.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use davit_tests::{Initiator, S3, Volume, assert_same, wait_until};
use serde_json::{Value, json};

use crate::mock::{Mock, Request};
use crate::{backup, content, host, id, random};

fn is_of_chunk_or_table(request: &Request) -> bool {
    request.target.contains("/data/") && !request.is_listing()
}

/// A server that serves as many chunks and tables as the number says, and the store for it.
fn going_silent(s3: &S3, answers: usize) -> (Mock, Arc<AtomicUsize>, Value) {
    let (endpoint, limit) = (s3.endpoint(), Arc::new(AtomicUsize::new(answers)));
    let (budget, asked) = (limit.clone(), Mutex::new(Vec::new()));
    // A request that is repeated keeps its rank.
    let rank = move |request: &Request| {
        let mut asked = asked.lock().unwrap();
        let known = asked.iter().position(|it| *it == request.target);
        known.unwrap_or_else(|| {
            asked.push(request.target.clone());
            asked.len() - 1
        })
    };
    let server = Mock::start(move |request| {
        while is_of_chunk_or_table(request) && rank(request) >= budget.load(SeqCst) {
            std::thread::park();
        }
        request.pass_to(&endpoint)
    });
    let mut store = s3.store();
    store["endpoint"] = json!(server.url());
    (server, limit, store)
}

#[test]
fn a_silent_server_does_not_hold_up_cancelling_and_an_interrupted_restore_resumes() {
    let (s3, mut host, data) = (S3::start(), host(), random(16));
    host.cli("volume create v1 --size 16Mi --encrypt");
    (Initiator::connect(&Volume(host.volume("v1"))).write(0, &data)).unwrap();
    let (server, _, store) = going_silent(&s3, 0);
    let task = host.must(
        "POST /v1/backups?wait=false",
        &json!({"store": store, "volume": "v1"}),
    );
    wait_until("an upload", || {
        server.requests().iter().any(is_of_chunk_or_table)
    });
    let asked = Instant::now();
    let task = host.must(&format!("DELETE /v1/tasks/{}", id(&task)), &Value::Null);
    assert!(asked.elapsed() < Duration::from_secs(30) && task["status"] == "cancelled");
    assert_eq!(host.get("/v1/snapshots"), json!([]));

    // Two tables and twelve chunks arrive.
    let (server, answers, store) = going_silent(&s3, 14);
    let restore = format!(
        "POST /v1/backups/{}/restore",
        id(&backup(&host, &s3, "create v1"))
    );
    let spec = json!({"store": store, "name": "v2"});
    let task = host.must(&format!("{restore}?wait=false"), &spec);
    wait_until("twelve chunks", || {
        host.get(&format!("/v1/tasks/{}", id(&task)))["progress"]["done"] == 12 << 20
    });
    host.kill_agent();
    host.start_agent();
    server.requests();
    answers.store(usize::MAX, SeqCst);
    assert_same(&content(&Volume(host.must(&restore, &spec))), &data);
    let fetched = server.requests().into_iter().filter(is_of_chunk_or_table);
    let fetched = std::collections::HashSet::<_>::from_iter(fetched.map(|it| it.target));
    assert_eq!(fetched.len(), 2 + 4);
    assert_eq!(host.get("/v1/snapshots"), json!([]));
}
