use ActionState::{Failed, Running, Success};
use NodeState::{Offline, Online, Unreachable};
use davit_resources::RecyclePhase;
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::super::state::tests::roster;
use super::*;

/// A cluster whose nodes do at once what they are told.
struct Play {
    cluster: StorageCluster,
    status: StorageClusterStatus,
    roster: Roster,
    now: Time,
    sent: Vec<(String, Command)>,
}

impl Play {
    fn new(states: &[NodeState], wish: Value) -> Self {
        let spec = json!({"vcpuCount": 1, "maxSubsystemCount": 9, "stripe": {"parityChunks": 0}});
        let mut play = Self {
            cluster: StorageCluster::new("c", serde_json::from_value(spec).unwrap()),
            status: StorageClusterStatus::default(),
            roster: roster(states),
            now: Time(Timestamp::UNIX_EPOCH),
            sent: Vec::new(),
        };
        play.edit(wish);
        play
    }

    fn edit(&mut self, fields: Value) {
        let mut spec = json!(self.cluster.spec);
        (spec.as_object_mut().unwrap()).extend(fields.as_object().unwrap().clone());
        self.cluster.spec = serde_json::from_value(spec).unwrap();
        *self.cluster.metadata.generation.get_or_insert(0) += 1;
    }

    fn step(&mut self) -> ActionState {
        begin(&self.cluster, &mut self.status, &self.roster, &self.now);
        let (before, mut outcomes) = (self.roster.clone(), Outcomes::new());
        for (member, command) in orders(&self.status, &before) {
            let live = self
                .roster
                .members
                .iter_mut()
                .find(|it| it.name == member.name);
            match command {
                _ if member.state == Unreachable => continue,
                Command::Node(NodeCommand::Shutdown { .. }) => live.unwrap().state = Offline,
                Command::Node(_) => live.unwrap().state = Online,
                Command::RefreshAgent => {}
            }
            outcomes.insert(member.name.clone(), CommandState::Done);
            self.sent.push((member.name.clone(), command));
        }
        advance(
            &self.cluster,
            &mut self.status,
            &before,
            &outcomes,
            &self.now,
        );
        self.status.action_status.as_ref().unwrap().state.unwrap()
    }

    fn settle(&mut self) -> ActionState {
        (0..30).map(|_| self.step()).last().unwrap()
    }
}

#[test]
fn an_action_runs_again_only_after_it_was_cleared() {
    let mut play = Play::new(&[Online], json!({"action": "restart"}));
    assert_eq!((play.settle(), play.sent.len()), (Success, 1));
    play.edit(json!({"maxSubsystemCount": 20}));
    assert_eq!((play.settle(), play.sent.len()), (Success, 1));
    let stored = play.status.action_status.clone().unwrap();
    assert_eq!(stored.observed_generation, Some(2));
    for (is_seen, restarts) in [(true, 2), (false, 3)] {
        play.edit(json!({"action": null}));
        if is_seen {
            play.step();
        }
        play.edit(json!({"action": "restart"}));
        assert_eq!((play.settle(), play.sent.len()), (Success, restarts));
    }
}

#[test]
fn start_leaves_running_nodes_alone() {
    let mut play = Play::new(&[Online, Offline], json!({"action": "start"}));
    assert_eq!(play.settle(), Success);
    assert!(play.sent.iter().all(|(node, _)| node == "n1"));
}

#[test]
fn a_node_that_never_answers_fails_the_action_by_name() {
    let mut play = Play::new(&[Online, Unreachable], json!({"action": "shutdown"}));
    assert_eq!(play.settle(), Running);
    play.now.0 += STEP_LIMIT;
    assert_eq!(play.step(), Failed);
    let message = play.status.action_status.unwrap().message;
    assert_eq!(message.unwrap(), "timed out: waiting for n1");
}

#[test]
fn a_recycle_takes_one_node_at_a_time_through_its_phases() {
    let wish = json!({"action": "node-recycle", "nodeRecycle": {"refreshSNodeAPI": true}});
    let mut play = Play::new(&[Online, Online], wish);
    assert_eq!(play.settle(), Success);
    play.sent.dedup();
    let each = [
        Command::Node(NodeCommand::Shutdown { force: false }),
        Command::RefreshAgent,
        Command::Node(NodeCommand::Restart { force: true }),
    ];
    let expected = ["n0", "n1"].map(|node| each.map(|command| (node.to_owned(), command)));
    assert_eq!(play.sent, expected.concat());
    let progress = play.status.node_recycle_status.unwrap();
    assert_eq!(progress.processed_nodes, ["n0", "n1"]);
}

#[test]
fn a_recycle_stops_no_node_while_another_is_down_or_its_own_is_locked() {
    let mut play = Play::new(&[Online, Offline], json!({"action": "node-recycle"}));
    assert_eq!((play.settle(), play.sent.len()), (Running, 0));
    let phase = play.status.node_recycle_status.as_ref().unwrap().node_phase;
    assert_eq!(phase, Some(RecyclePhase::ShuttingDown));
    (play.roster.members[1].state, play.roster.members[0].locked) = (Online, true);
    assert_eq!((play.settle(), play.sent.len()), (Running, 0));
    play.roster.members[0].locked = false;
    assert_eq!(play.settle(), Success);
}

#[test]
fn a_recycle_waits_for_a_nodes_mirrors_before_and_after_and_for_a_copy_without_limit() {
    let mut play = Play::new(&[Online, Online], json!({"action": "node-recycle"}));
    let first = uuid::Uuid::max();
    play.roster.members[0].uuid = first.to_string();
    play.roster.members[0].held = Some("it has a head".to_owned());
    assert_eq!((play.settle(), play.sent.len()), (Running, 0));
    let leaving = recycle::leaving(&play.status, &mut play.roster).unwrap();
    assert_eq!(leaving.held.take().unwrap(), "it has a head");

    play.roster.redundancy.behind.insert(first);
    play.roster.redundancy.is_syncing = true;
    for _ in 0..3 {
        assert_eq!(play.settle(), Running);
        play.now.0 += STEP_LIMIT;
    }
    assert!(!play.sent.is_empty() && play.sent.iter().all(|(node, _)| node == "n0"));
    play.roster.redundancy = Default::default();
    assert_eq!(play.settle(), Success);
}

#[test]
fn a_restored_cluster_does_not_repeat_its_action_until_that_is_set_anew() {
    for (saved, keeps_status, shown) in [
        (Online, false, Success),
        (Online, true, Success),
        (Unreachable, false, Failed),
        (Unreachable, true, Failed),
    ] {
        let mut old = Play::new(&[saved], json!({"action": "restart"}));
        old.edit(json!({"vcpuCount": 2}));
        old.settle();
        let mut new = Play::new(&[Online], json!(old.cluster.spec));
        new.cluster.metadata.uid = Some("new".to_owned());
        let note = |play: &mut Play, text: Option<String>| {
            let all = text.map(|it| [(RECEIPT.to_owned(), it)].into());
            play.cluster.metadata.annotations = all;
        };
        note(&mut new, receipt(&old.cluster, &old.status));
        if keeps_status {
            new.status = old.status;
        }
        assert_eq!((new.settle(), new.sent.len()), (shown, 0));
        for action in [Value::Null, json!("restart")] {
            new.edit(json!({"action": action}));
            new.step();
            let text = receipt(&new.cluster, &new.status);
            note(&mut new, text);
        }
        assert_eq!((new.settle(), new.sent.len()), (Success, 1));
    }
}
