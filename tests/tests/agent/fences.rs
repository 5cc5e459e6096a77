//! When a call that fences has answered, no earlier write lands.

use std::fs;

use davit_tests::queue::{Login, Queue, Refusal, command};
use davit_tests::{BLOCK, Host, Initiator, MIB, Volume, assert_same, wait_for, wait_until};
use serde_json::{Value, json};

const OLD: &str = "nqn.2026-12.internal.davit:old";
const NEW: &str = "nqn.2026-12.internal.davit:new";
const QUEUED: usize = 40;

const GIVE_UP: Option<Refusal> = Some(Refusal {
    status: 0x184,
    do_not_retry: true,
});

fn with_volume() -> (Host, Volume) {
    let host = Host::start();
    host.add_node(&[("a.img", "256Mi")]);
    let spec = json!({"size": "64Mi", "allowedHosts": [OLD]});
    let volume = Volume(host.must("PUT /v1/volumes/v", &spec));
    (host, volume)
}

fn change(host: &Host, change: Value) {
    host.must("PATCH /v1/volumes/v", &change);
}

fn refusal(volume: &Volume, host: &str) -> Option<Refusal> {
    Initiator::log_in(Login::new(volume, host)).err()
}

/// As `davit attach` does.
fn connect_with_retries(volume: &Volume, host: &str) -> Initiator {
    wait_for("the host to get in", || {
        Initiator::connect_as(volume, host).ok()
    })
}

/// Leaves writes in every place that they can be: one that has yet to send its data, first writes
/// that wait for the drive, and with a limit those that wait for their turn.
fn queue_writes(client: &mut Initiator) -> Queue {
    let mut queue = client.add_queue().unwrap();
    queue.submit_write(QUEUED * MIB, &[1; 2 * BLOCK]);
    for index in 0..QUEUED {
        queue.submit_write(index * MIB, &[1; BLOCK]);
    }
    queue
}

/// The first block of each MiB that [`queue_writes`] writes to, last first.
fn content(client: &mut Initiator) -> Vec<u8> {
    let block = |index| client.read(index * MIB, BLOCK).unwrap();
    (0..=QUEUED).rev().flat_map(block).collect()
}

/// A flush does not wait for the limit, so its answer shows that the writes before it have arrived.
fn queue_writes_behind_a_limit(host: &Host, client: &mut Initiator) -> Queue {
    change(host, json!({"qos": {"iops": 1}}));
    let mut queue = client.add_queue().unwrap();
    for index in 0..QUEUED {
        queue.submit_write(index * MIB, &[1; BLOCK]);
    }
    let flush = queue.submit(command(0, &[]), &[], 0);
    while queue.complete().unwrap().id != flush {}
    queue
}

fn lift_limit(host: &Host) {
    change(host, json!({"qos": {"iops": 0}}));
}

fn written_blocks(client: &mut Initiator) -> usize {
    content(client)
        .chunks(BLOCK)
        .filter(|it| it[0] != 0)
        .count()
}

#[test]
fn an_expelled_hosts_queued_writes_are_dropped() {
    let (host, volume) = with_volume();
    let mut old = Initiator::connect_as(&volume, OLD).unwrap();
    let mut queue = queue_writes_behind_a_limit(&host, &mut old);
    change(&host, json!({"allowedHosts": [NEW]}));
    lift_limit(&host);
    queue.complete_all();
    assert!(written_blocks(&mut Initiator::connect_as(&volume, NEW).unwrap()) < QUEUED / 2);
}

#[test]
fn an_expelled_hosts_running_writes_end_before_the_answer() {
    let (host, volume) = with_volume();
    let mut old = Initiator::connect_as(&volume, OLD).unwrap();
    change(&host, json!({"allowedHosts": [OLD, NEW]}));
    let mut new = Initiator::connect_as(&volume, NEW).unwrap();
    let mut queue = queue_writes(&mut old);
    change(&host, json!({"allowedHosts": [NEW]}));
    let at_the_answer = content(&mut new);
    queue.complete_all();
    // This write waits for any other that is still allocating.
    new.write(63 * MIB, &[2; BLOCK]).unwrap();
    assert_same(&content(&mut new), &at_the_answer);
}

#[test]
fn a_volume_made_read_only_takes_no_earlier_write_even_when_it_is_writable_again() {
    let (host, volume) = with_volume();
    let mut client = Initiator::connect_as(&volume, OLD).unwrap();
    let mut limited = queue_writes_behind_a_limit(&host, &mut client);
    change(&host, json!({"accessMode": "manyReaders"}));
    lift_limit(&host);
    let before = content(&mut client);
    change(&host, json!({"accessMode": "manyWriters"}));
    limited.complete_all();
    assert_same(&content(&mut client), &before);

    let mut queue = queue_writes(&mut client);
    change(&host, json!({"accessMode": "manyReaders"}));
    let before = content(&mut client);
    change(&host, json!({"accessMode": "manyWriters"}));
    assert_eq!(queue.complete_all().len(), QUEUED + 1);
    assert_same(&content(&mut client), &before);
}

#[test]
fn a_standbys_snapshot_has_every_write_that_was_acknowledged() {
    let (host, volume) = with_volume();
    let mut client = Initiator::connect_as(&volume, OLD).unwrap();
    let mut queue = queue_writes_behind_a_limit(&host, &mut client);
    let standby = json!({"size": "64Mi", "allowedHosts": [OLD], "qos": {"iops": 1}, "replica": {"standby": true}});
    host.must("PUT /v1/volumes/v", &standby);
    host.must("PUT /v1/volumes/v/snapshots/last", &json!({}));
    lift_limit(&host);
    let failed = queue
        .complete_all()
        .iter()
        .filter(|it| it.failure.is_some())
        .count();
    host.cli("volume create copy --from v/last");
    let mut copy = Initiator::connect_as(&Volume(host.volume("copy")), OLD).unwrap();
    assert_eq!(written_blocks(&mut copy), QUEUED - failed);
}

#[test]
fn an_expelled_host_is_told_to_give_up_before_it_is_served_again() {
    let (host, volume) = with_volume();
    let _connected = Initiator::connect_as(&volume, OLD).unwrap();
    change(&host, json!({"allowedHosts": [NEW]}));
    assert_eq!(refusal(&volume, OLD), GIVE_UP);
    host.crash_sidecar();
    assert_eq!(refusal(&volume, OLD), GIVE_UP);

    // This one makes no attempt while it is expelled.
    Initiator::connect_as(&volume, NEW).unwrap().vanish();
    change(&host, json!({"allowedHosts": [OLD]}));
    host.crash_sidecar();
    change(&host, json!({"allowedHosts": [OLD, NEW]}));
    for name in [OLD, NEW] {
        for _ in 0..2 {
            assert_eq!(refusal(&volume, name), GIVE_UP);
            // The pause of a kernel that ignores this, and still has its queue.
            std::thread::sleep(std::time::Duration::from_secs(1));
        }
        drop(connect_with_retries(&volume, name));
    }
}

#[test]
fn a_host_may_retry_while_its_volume_is_locked_and_a_stranger_may_not() {
    let (host, _) = with_volume();
    let spec = json!({"size": "8Mi", "allowedHosts": [OLD], "encryption": true});
    let volume = Volume(host.must("PUT /v1/volumes/secret", &spec));
    fs::rename(host.path("state-keys"), host.path("away")).unwrap();
    host.crash_sidecar();
    assert_eq!(host.volume("secret")["status"], "locked");
    assert_eq!(refusal(&volume, OLD).map(|it| it.do_not_retry), Some(false));
    assert_eq!(refusal(&volume, NEW), GIVE_UP);
    fs::rename(host.path("away"), host.path("state-keys")).unwrap();
    wait_until("the host to get in", || refusal(&volume, OLD).is_none());
}

const REVERT: &str = "POST /v1/volumes/v/snapshots/s/revert";

fn with_snapshot() -> (Host, Volume) {
    let (host, volume) = with_volume();
    host.must("PUT /v1/volumes/v/snapshots/s", &json!({}));
    (host, volume)
}

fn wait_for_hosts(host: &Host, hosts: &Value) {
    wait_until("the node to see its clients", || {
        host.get("/v1/volumes/v/clients")["hosts"] == *hosts
    });
}

#[test]
fn a_revert_is_refused_while_a_host_is_between_connections() {
    let (host, volume) = with_snapshot();
    Initiator::connect_as(&volume, OLD).unwrap().vanish();
    wait_for_hosts(&host, &json!([{"nqn": OLD, "connected": false}]));
    for _ in 0..2 {
        let (status, problem) = host.call(REVERT, &Value::Null);
        assert!(
            status == 409 && problem.to_string().contains(OLD),
            "{problem}"
        );
        let file = host.path("state/nodes/n1/clients.json");
        wait_until("the host to be noted", || {
            fs::read_to_string(&file).unwrap().contains(OLD)
        });
        host.crash_sidecar();
    }
    drop(Initiator::connect_as(&volume, OLD).unwrap());
    wait_for_hosts(&host, &json!([]));
    host.must(REVERT, &Value::Null);
    assert_eq!(refusal(&volume, OLD), None);
}

#[test]
fn a_revert_waits_for_hosts_that_a_new_sidecar_knows_nothing_of() {
    let (host, volume) = with_snapshot();
    let created = std::time::Instant::now();
    wait_until("the volume to be older than the next sidecar", || {
        created.elapsed().as_secs() >= 1
    });
    fs::write(host.path("state/nodes/n1/clients.json"), "{").unwrap();
    host.crash_sidecar();
    std::thread::scope(|scope| {
        let revert = scope.spawn(|| host.call(REVERT, &Value::Null).0);
        // A host's pause between two attempts.
        std::thread::sleep(std::time::Duration::from_secs(1));
        let _back = Initiator::connect_as(&volume, OLD).unwrap();
        assert_eq!(revert.join().unwrap(), 409);
    });
}

#[test]
fn after_a_forced_revert_no_queue_of_before_lands() {
    let (host, volume) = with_snapshot();
    change(&host, json!({"allowedHosts": [OLD, NEW]}));
    Initiator::connect_as(&volume, NEW).unwrap().vanish();
    let mut client = Initiator::connect_as(&volume, OLD).unwrap();
    let mut queues = [
        queue_writes(&mut client),
        queue_writes_behind_a_limit(&host, &mut client),
    ];
    host.must(&format!("{REVERT}?force=true"), &Value::Null);
    lift_limit(&host);
    queues
        .iter_mut()
        .for_each(|queue| drop(queue.complete_all()));
    host.crash_sidecar();
    for name in [OLD, NEW] {
        assert_eq!(refusal(&volume, name), GIVE_UP);
        assert_eq!(written_blocks(&mut connect_with_retries(&volume, name)), 0);
    }
}

#[test]
fn a_forced_revert_does_not_refuse_a_host_that_has_just_disconnected() {
    let (host, volume) = with_snapshot();
    for _ in 0..20 {
        Initiator::connect_as(&volume, OLD).unwrap().disconnect();
        host.must(&format!("{REVERT}?force=true"), &Value::Null);
    }
    assert_eq!(refusal(&volume, OLD), None);
}

#[test]
fn a_deleted_volumes_hosts_are_told_to_give_up() {
    let (host, volume) = with_volume();
    let mut client = Initiator::connect_as(&volume, OLD).unwrap();
    let event = client.admin.submit(command(0x0c, &[(1, 0)]), &[], 0);
    host.must("DELETE /v1/volumes/v?force=true", &Value::Null);
    let notice = client
        .admin
        .complete()
        .expect("it hears that its namespace is gone");
    assert_eq!((notice.id, notice.failure), (event, None));
    for _ in 0..2 {
        assert!(refusal(&volume, OLD).unwrap().do_not_retry);
        host.crash_sidecar();
    }
    // This one may be on a drive that has yet to come back.
    let mut unknown = volume.clone();
    unknown.0["nqn"] = json!(format!("{}0", volume.nqn()));
    assert!(!refusal(&unknown, OLD).unwrap().do_not_retry);
}
