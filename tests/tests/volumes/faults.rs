//! Volumes while the controller, a host or Kubernetes' memory of them is lost.

use davit_tests::wait_until;
use serde_json::json;

use crate::api::*;

/// Has the controller die after each write to Kubernetes or an agent, and counts the deaths.
fn with_dying_controller(is_done: impl Fn() -> bool) -> usize {
    let is_dead =
        || shell("kill -0 $(<$DAVIT_CLUSTER/controller.pid) 2>/dev/null || echo dead") == "dead";
    let mut deaths = 0;
    while !is_done() {
        shell("DAVIT_DIE_AFTER=anything cluster start controller || true");
        wait_until("the controller's next step", || is_done() || is_dead());
        shell("cluster kill controller");
        deaths += 1;
        assert!(deaths < 40, "the controller makes no progress");
    }
    deaths
}

#[test]
fn a_controller_that_dies_after_every_step_makes_and_erases_each_thing_once() {
    let origin = volume("step-origin", json!({}));
    fill(&origin, 1);
    let away = NoController::now();
    let all = [
        volume("step-new", json!({})),
        volume("step-clone", json!({"from": {"volume": origin.name}})),
        Object::create("Snapshot", "step-snapshot", json!({"volume": origin.name})),
    ];
    assert!(
        with_dying_controller(|| all.iter().all(|it| it.status()["observedGeneration"] == 1)) > 3
    );
    assert_holds(&all[1], 1);
    let names = ["clone", "new", "origin", "snapshot"].map(|it| format!("step-{it}.davit"));
    assert_eq!(
        (on_drives("step"), on_drives("copy-")),
        (names.into(), Vec::new())
    );

    all.iter().for_each(Object::start_deleting);
    with_dying_controller(|| all.iter().all(|it| it.get().is_none()));
    drop(away);
    origin.delete();
    assert_eq!(on_drives("step"), [""; 0]);
}

#[test]
fn a_volume_waits_for_its_host_and_is_never_made_again() {
    let (kept, deleted) = (volume("cut-kept", json!({})), "cut-deleted");
    fill(&kept, 1);
    let before = kept.ready();
    let deleted = volume(
        deleted,
        json!({"placement": {"preferredHost": before["head"]}}),
    );
    assert_eq!(deleted.ready()["head"], before["head"]);

    shell(&format!("cluster kill {}", before["head"]));
    assert_eq!(kept.becomes("Offline")["state"], "Offline");
    deleted.start_deleting();
    deleted.becomes("Offline");
    let elsewhere = volume(
        "cut-new",
        json!({"placement": {"preferredHost": before["head"]}}),
    );
    assert_ne!(elsewhere.ready()["head"], before["head"]);
    shell(&format!("cluster start {}", before["head"]));
    deleted.await_end();
    assert_holds(&kept, 1);
    assert_eq!(kept.status()["uuid"], before["uuid"]);

    on_host(&before["head"], "volume delete --force cut-kept.davit");
    assert_eq!(
        kept.change(json!({"size": "16Mi"})).becomes("Lost")["state"],
        "Lost"
    );
    assert_eq!(on_drives("cut"), ["cut-new.davit"]);
    [kept, elsewhere].iter().for_each(Object::delete);
}

#[test]
fn an_object_that_is_made_again_finds_its_data() {
    let it = volume("again", json!({"content": "Used"}));
    fill(&it, 1);
    wait_until("the drive to know", || it.status()["content"] == "Used");
    let before = it.status();
    let away = NoController::now();
    it.try_merge(json!({"metadata": {"finalizers": null}}))
        .unwrap();
    it.delete();
    drop(away);

    let other = volume("again", json!({"encryption": true}));
    other.becomes("InvalidSpec");
    other.delete();
    assert_holds(&volume("again", json!({})), 1);
    assert_eq!(
        (&it.status()["handle"], &it.status()["content"]),
        (&before["handle"], &before["content"])
    );
    it.delete();
}
