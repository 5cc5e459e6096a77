//! What a client of a mirror notices of faults and moves, on `scripts/cluster`.

use std::time::Duration;

use davit_tests::kubernetes::{HOSTS, Load, Multipath, Namespace, Owned, cluster, controller};
use davit_tests::{MIB, noise, wait_until};
use serde_json::json;

use crate::report::{Report, Target};

pub const INSIDE: &str = "--inside-failover";

const ROUNDS: usize = 5;
const PAIR: [&str; 2] = [HOSTS[0], HOSTS[1]];

pub fn failover(report: &mut Report) {
    let figures = [
        (
            "the pause when the head's host is lost, ms",
            Target::AtMost(5000.0),
        ),
        ("  with the leading controller, ms", Target::AtMost(8000.0)),
        ("the pause in a planned handover, ms", Target::AtMost(200.0)),
        ("copied after 1 % was rewritten, %", Target::AtMost(2.0)),
    ];
    crate::cluster::measure_inside(report, INSIDE, &figures);
}

pub fn measure() {
    let ns = Namespace::with(
        json!({"stripe": {"parityChunks": 1}}),
        json!({"workerNodes": PAIR, "deviceFiles": [{"path": "/var/lib/davit-drives/bench.img", "size": "4Gi"}]}),
    );
    ns.add_filled("v", "host1");
    let (load, pv) = (Load::start(&ns, "v"), ns.add_pv("v"));
    let pauses = |event: &dyn Fn(usize)| {
        let pause = |round| {
            load.longest_pause();
            event(round);
            load.goes_on();
            let pause: Duration = load.longest_pause();
            cluster(&["heal"]);
            ns.until_on("v", &PAIR);
            // The client must have both paths again.
            ns.api.wait_for_renewals(3);
            pause.as_millis()
        };
        println!("{:?}", (0..ROUNDS).map(pause).collect::<Vec<_>>());
    };
    pauses(&|_| drop(cluster(&["kill", &ns.head("v")])));
    pauses(&|_| {
        let standby = Owned(controller("standby", 9444).spawn().unwrap());
        ns.api.wait_for_renewals(2);
        cluster(&["kill", "controller"]);
        cluster(&["kill", &ns.head("v")]);
        load.goes_on();
        drop(standby);
        cluster(&["start", "controller"]);
        wait_until("the first leader", || {
            ns.api.lease()["holderIdentity"] == "main"
        });
    });
    pauses(&|round| {
        let spec = json!({"pvName": pv, "targetNodeUUID": ns.uuid_of(&ns.partner("v"))});
        ns.create("VolumeMigration", &format!("m{round}"), spec);
        ns.until(
            &format!("volumemigrations/m{round}"),
            "/status/phase",
            "Completed",
        );
    });
    load.finish();
    println!("[{}]", copied_share(&ns));
}

fn copied_share(ns: &Namespace) -> f64 {
    const SIZE: usize = 1000 * MIB;
    ns.add_volume("big", json!({"size": SIZE}));
    let (mut client, piece) = (Multipath::new(ns, "big"), noise(1, SIZE / 100));
    let mut write = |offset| client.run(|it| it.write(offset, &piece).and_then(|()| it.flush()));
    (0..SIZE).step_by(piece.len()).for_each(&mut write);
    // Until the marks of that have gone.
    std::thread::sleep(Duration::from_secs(15));
    let (head, partner) = (ns.head("big"), ns.partner("big"));
    cluster(&["kill", &partner]);
    write(303 * MIB);
    cluster(&["start", &partner]);
    ns.until_on("big", &PAIR);
    ns.assert_legs_equal("big");
    ns.leg("big", &head)["mirror"]["copied"].as_f64().unwrap() * 100.0 / SIZE as f64
}
