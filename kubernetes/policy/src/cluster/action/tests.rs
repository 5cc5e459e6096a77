use ActionState::{Failed, Running, Success};
use NodeState::{Offline, Online, Unreachable};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::*;
use crate::cluster::observed::tests::cluster;

/// A cluster whose nodes do at once what they are told.
struct Simulation {
    spec: Value,
    desired: DesiredAction,
    status: ActionProgress,
    cluster: ObservedCluster,
    now: Time,
    sent: Vec<(String, Command)>,
}

impl Simulation {
    fn new(states: &[NodeState], spec: Value) -> Self {
        let mut sim = Self {
            spec: json!({}),
            desired: DesiredAction::default(),
            status: ActionProgress::default(),
            cluster: cluster(states),
            now: Time(Timestamp::UNIX_EPOCH),
            sent: Vec::new(),
        };
        sim.edit(spec);
        sim
    }

    fn edit(&mut self, fields: Value) {
        (self.spec.as_object_mut().unwrap()).extend(fields.as_object().unwrap().clone());
        self.desired.action = serde_json::from_value(self.spec["action"].clone()).unwrap();
        self.desired.refreshes_agents = self.spec["nodeRecycle"]["refreshSNodeAPI"] == true;
        self.desired.spec_digest = self.spec.to_string();
        *self.desired.generation.get_or_insert(0) += 1;
    }

    fn step(&mut self) -> ActionState {
        self.status.begin(&self.desired, &self.cluster, self.now);
        let (before, mut replies) = (self.cluster.clone(), Replies::new());
        for (member, command) in self.status.commands(&before) {
            let mut members = self.cluster.members.iter_mut();
            let live = members.find(|it| it.name == member.name).unwrap();
            match command {
                _ if member.state == Unreachable => continue,
                Command::Node(NodeCommand::Shutdown { .. }) => live.state = Offline,
                Command::Node(_) => live.state = Online,
                Command::RefreshAgent => {}
            }
            replies.insert(member.name.clone(), CommandState::Done);
            self.sent.push((member.name.clone(), command));
        }
        (self.status).advance(&self.desired, (&before, None), &replies, self.now);
        self.status.action_status.as_ref().unwrap().state.unwrap()
    }

    fn run(&mut self) -> ActionState {
        (0..30).map(|_| self.step()).last().unwrap()
    }
}

#[test]
fn an_action_runs_again_only_after_it_was_cleared() {
    let mut sim = Simulation::new(&[Online], json!({"action": "restart"}));
    assert_eq!((sim.run(), sim.sent.len()), (Success, 1));
    sim.edit(json!({"maxSubsystemCount": 20}));
    assert_eq!((sim.run(), sim.sent.len()), (Success, 1));
    let stored = sim.status.action_status.clone().unwrap();
    assert_eq!(stored.observed_generation, Some(2));
    for (is_seen, restarts) in [(true, 2), (false, 3)] {
        sim.edit(json!({"action": null}));
        if is_seen {
            sim.step();
        }
        sim.edit(json!({"action": "restart"}));
        assert_eq!((sim.run(), sim.sent.len()), (Success, restarts));
    }
}

#[test]
fn start_leaves_running_nodes_alone() {
    let mut sim = Simulation::new(&[Online, Offline], json!({"action": "start"}));
    assert_eq!(sim.run(), Success);
    assert!(sim.sent.iter().all(|(node, _)| node == "n1"));
}

#[test]
fn a_node_that_never_answers_fails_the_action_by_name() {
    let mut sim = Simulation::new(&[Online, Unreachable], json!({"action": "shutdown"}));
    assert_eq!(sim.run(), Running);
    sim.now.0 += STEP_LIMIT;
    assert_eq!(sim.step(), Failed);
    let message = sim.status.action_status.unwrap().message;
    assert_eq!(message.unwrap(), "timed out: waiting for n1");
}

#[test]
fn a_recycle_takes_one_node_at_a_time_through_its_phases() {
    let spec = json!({"action": "node-recycle", "nodeRecycle": {"refreshSNodeAPI": true}});
    let mut sim = Simulation::new(&[Online, Online], spec);
    assert_eq!(sim.run(), Success);
    sim.sent.dedup();
    let each = [
        Command::Node(NodeCommand::Shutdown { force: false }),
        Command::RefreshAgent,
        Command::Node(NodeCommand::Restart { force: true }),
    ];
    let expected = ["n0", "n1"].map(|node| each.map(|command| (node.to_owned(), command)));
    assert_eq!(sim.sent, expected.concat());
    let progress = sim.status.node_recycle_status.unwrap();
    assert_eq!(progress.processed_nodes, ["n0", "n1"]);
}

#[test]
fn a_recycle_stops_no_node_while_another_is_down_or_its_own_is_locked() {
    let mut sim = Simulation::new(&[Online, Offline], json!({"action": "node-recycle"}));
    assert_eq!((sim.run(), sim.sent.len()), (Running, 0));
    let phase = sim.status.node_recycle_status.as_ref().unwrap().node_phase;
    assert_eq!(phase, Some(RecyclePhase::ShuttingDown));
    (sim.cluster.members[1].state, sim.cluster.members[0].locked) = (Online, true);
    assert_eq!((sim.run(), sim.sent.len()), (Running, 0));
    sim.cluster.members[0].locked = false;
    assert_eq!(sim.run(), Success);
}

#[test]
fn a_recycle_waits_for_a_nodes_mirrors_before_and_after_and_for_a_copy_without_limit() {
    let mut sim = Simulation::new(&[Online, Online], json!({"action": "node-recycle"}));
    let first = uuid::Uuid::max();
    sim.cluster.members[0].uuid = first.to_string();
    sim.cluster.members[0].stop_blocker = Some("it has a head".to_owned());
    assert_eq!((sim.run(), sim.sent.len()), (Running, 0));
    assert_eq!(sim.status.stopping_node(), Some(&*first.to_string()));
    sim.cluster.members[0].stop_blocker = None;

    sim.cluster.redundancy.behind.insert(first);
    sim.cluster.redundancy.is_syncing = true;
    for _ in 0..3 {
        assert_eq!(sim.run(), Running);
        sim.now.0 += STEP_LIMIT;
    }
    assert!(!sim.sent.is_empty() && sim.sent.iter().all(|(node, _)| node == "n0"));
    sim.cluster.redundancy = Default::default();
    assert_eq!(sim.run(), Success);
}

#[test]
fn a_restored_cluster_does_not_repeat_its_action_until_that_is_set_anew() {
    for (saved, keeps_status, shown) in [
        (Online, false, Success),
        (Online, true, Success),
        (Unreachable, false, Failed),
        (Unreachable, true, Failed),
    ] {
        let mut old = Simulation::new(&[saved], json!({"action": "restart"}));
        old.edit(json!({"vcpuCount": 2}));
        old.run();
        let mut new = Simulation::new(&[Online], old.spec.clone());
        new.desired.uid = Some("new".to_owned());
        new.desired.receipt = old.status.receipt(&old.desired);
        if keeps_status {
            new.status = old.status;
        }
        assert_eq!((new.run(), new.sent.len()), (shown, 0));
        for action in [Value::Null, json!("restart")] {
            new.edit(json!({"action": action}));
            new.step();
            new.desired.receipt = new.status.receipt(&new.desired);
        }
        assert_eq!((new.run(), new.sent.len()), (Success, 1));
    }
}
