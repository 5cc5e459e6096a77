use std::thread;

use davit_tests::kubernetes::{HOSTS, Multipath, Namespace, cluster, condition, in_sync};
use davit_tests::{BLOCK, MIB, assert_same, noise, wait_until};
use serde_json::json;

use crate::{busy_volume, finish_and_verify, until_leg};

const PAIR: [&str; 2] = ["host1", "host2"];

#[test]
fn each_host_loses_power_in_turn_and_then_all_at_once() {
    let ns = Namespace::mirrored(1, &PAIR);
    let load = busy_volume(&ns);
    // The head, the leg that has returned, and the head that has taken over.
    for host in ["host1", "host1", "host2"] {
        cluster(&["kill", host]);
        load.goes_on();
        until_leg(&ns, host, "Out");
        ns.until_reason("volumes/v", "Redundant", "LegOut");
        cluster(&["start", host]);
        ns.until_on("v", &PAIR);
    }
    thread::scope(|scope| {
        PAIR.map(|host| scope.spawn(move || cluster(&["kill", host])))
            .len()
    });
    cluster(&["heal"]);
    finish_and_verify(&ns, load, &PAIR);
}

#[test]
fn io_goes_on_through_partitions_in_one_direction_and_in_both() {
    let ns = Namespace::mirrored(1, &PAIR);
    let load = busy_volume(&ns);
    let (head, leg, rest) = (0, 1, 2);
    let isolated = [(head, leg), (leg, head), (head, rest)];
    for cuts in [&isolated[..1], &isolated[1..2], &isolated[..2], &isolated] {
        let names = [ns.head("v"), ns.partner("v"), "controller".to_owned()];
        // A head that still reached the controller would have its leg dropped before the last cut.
        for (from, to) in cuts.iter().rev() {
            cluster(&["mute", &names[*from], &names[*to]]);
        }
        load.goes_on();
        let loser = if cuts == isolated { head } else { leg };
        assert!(!in_sync(&ns.status("v")).contains(&names[loser].as_str()));
        cluster(&["heal"]);
        ns.until_on("v", &PAIR);
    }
    finish_and_verify(&ns, load, &PAIR);
}

#[test]
fn a_head_that_wakes_up_neither_reads_old_data_nor_writes() {
    let ns = Namespace::mirrored(1, &PAIR);
    let load = busy_volume(&ns);
    let (offset, new) = (MIB + 2 * BLOCK, noise(1, BLOCK));
    let [mut reader, mut writer] = [(); 2].map(|()| ns.connect("v"));
    let mut client = Multipath::new(&ns, "v");
    cluster(&["pause", "host1"]);
    load.goes_on();
    client.run(|it| it.write_durably(offset, &new));
    thread::scope(|scope| {
        let read = scope.spawn(|| reader.read(offset, BLOCK).err());
        let write = scope.spawn(|| writer.write(offset, &noise(2, BLOCK)).err());
        cluster(&["start", "host1"]);
        assert_eq!([read, write].map(|it| it.join().unwrap()), [Some(0x302); 2]);
    });
    assert_same(&client.run(|it| it.read(offset, BLOCK)), &new);
    finish_and_verify(&ns, load, &PAIR);
}

#[test]
fn without_the_controller_io_goes_on_and_a_fault_holds_it_until_the_controller_is_back() {
    let ns = Namespace::mirrored(1, &PAIR);
    let load = busy_volume(&ns);
    cluster(&["kill", "controller"]);
    load.goes_on();
    cluster(&["kill", "host2"]);
    wait_until("the head to ask", || {
        ns.leg("v", "host1")["mirror"]["request"]["drop"].is_string()
    });
    assert!(
        ns.connect("v")
            .write(MIB + 2 * BLOCK, &noise(1, BLOCK))
            .is_err()
    );
    // The leg stays away, since its return would end the wait without the controller.
    cluster(&["start", "controller"]);
    load.goes_on();
    assert_eq!(in_sync(&ns.status("v")), ["host1"]);
    cluster(&["start", "host2"]);
    ns.until_on("v", &PAIR);

    cluster(&["kill", "controller"]);
    cluster(&["kill", &ns.head("v")]);
    cluster(&["start", "controller"]);
    load.goes_on();
    cluster(&["heal"]);
    finish_and_verify(&ns, load, &PAIR);
}

#[test]
fn a_resync_is_cut_short_by_the_loss_of_its_target_and_of_its_source() {
    let ns = Namespace::mirrored(1, &PAIR);
    let load = busy_volume(&ns);
    ns.edit("volumes/v", json!({"size": "512Mi"}));
    ns.until("volumes/v", "/status/size", 512 * MIB);
    cluster(&["kill", "host2"]);
    let (mut client, bulk) = (Multipath::new(&ns, "v"), noise(1, 256 * MIB));
    client.run(|it| it.write(16 * MIB, &bulk).and_then(|()| it.flush()));

    for victim in ["host2", "host1"] {
        cluster(&["start", "host2"]);
        until_leg(&ns, "host2", "Syncing");
        cluster(&["pause", victim]);
        cluster(&["kill", victim]);
        assert_eq!(
            in_sync(&ns.status("v")),
            ["host1"],
            "the copy was too quick"
        );
        if victim == "host2" {
            until_leg(&ns, victim, "Out");
            load.goes_on();
        }
    }
    // The half-copied leg must not serve.
    let stuck = ns.wait("volumes/v", |it| {
        condition(it, "Ready")["reason"] == "Offline"
    });
    assert_eq!(stuck["status"]["head"], "host1");
    cluster(&["heal"]);
    ns.until_on("v", &PAIR);
    // In pieces, since the client sends no keep-alive during a call.
    for (offset, piece) in (16 * MIB..).step_by(8 * MIB).zip(bulk.chunks(8 * MIB)) {
        assert_same(&client.run(|it| it.read(offset, piece.len())), piece);
    }
    finish_and_verify(&ns, load, &PAIR);
}

#[test]
fn a_volume_with_three_legs_outlives_two_hosts() {
    let ns = Namespace::mirrored(2, &HOSTS);
    let load = busy_volume(&ns);
    thread::scope(|scope| {
        PAIR.map(|host| scope.spawn(move || cluster(&["kill", host])))
            .len()
    });
    load.goes_on();
    assert_eq!(in_sync(&ns.status("v")), ["host3"]);
    ns.assert_intact("v");
    cluster(&["heal"]);
    finish_and_verify(&ns, load, &HOSTS);
}
