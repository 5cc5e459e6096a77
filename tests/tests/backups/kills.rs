//! The agent, the sidecar or the S3 server is killed at a random point of each kind of work.

use davit_tests::{Host, Initiator, MIB, S3, Volume, assert_same, setting, wait_for};
use serde_json::{Value, json};

use crate::{assert_restores, backup, content, host, id, listed, random};

const SIZE: usize = 96;

#[derive(Clone, Copy, Debug)]
enum Victim {
    Agent,
    Sidecar,
    Server,
}

struct Fixture {
    host: Host,
    s3: S3,
}

impl Fixture {
    /// Starts the work and gives its task once that has done `bytes`, or has ended.
    fn start(&self, line: &str, bytes: usize) -> Value {
        let task = backup(&self.host, &self.s3, &format!("{line} --no-wait"));
        wait_for("the task to advance", || {
            let task = self.host.get(&format!("/v1/tasks/{}", id(&task)));
            let done = task["progress"]["done"].as_u64().unwrap_or_default();
            (done >= bytes as u64 || !task["finishedMs"].is_null()).then_some(task)
        })
    }

    /// Gives the result, if the work has got to its end all the same.
    fn interrupt(&mut self, line: &str, bytes: usize, victim: Victim) -> Option<Value> {
        let task = self.start(line, bytes);
        match victim {
            Victim::Agent => {
                self.host.kill_agent();
                self.host.start_agent();
            }
            Victim::Sidecar => self.host.crash_sidecar(),
            Victim::Server => {
                self.s3.kill();
                self.s3.resume();
            }
        }
        let task = self.host.get(&format!("/v1/tasks/{}?wait=true", id(&task)));
        eprintln!(
            "{line}, {victim:?} killed after {bytes} bytes: {}",
            task["status"]
        );
        (task["status"] == "succeeded").then(|| task["result"].clone())
    }

    fn run(&self, line: &str) -> Value {
        backup(&self.host, &self.s3, line)
    }

    fn listed(&self, line: &str) -> Vec<String> {
        listed(&self.host, &self.s3, line)
    }
}

fn with_volume() -> (Fixture, Volume) {
    let (host, s3) = (host(), S3::start());
    let volume = host.create("v1", &format!("{SIZE}Mi"));
    (Fixture { host, s3 }, volume)
}

fn fill(volume: &Volume) -> Vec<u8> {
    let (mut client, data) = (Initiator::connect(volume), random(SIZE));
    client.write(0, &data).unwrap();
    client.flush().unwrap();
    data
}

/// `DAVIT_ROUNDS` makes it longer.
#[test]
fn nothing_half_made_is_listed_and_repeating_the_call_finishes_the_work() {
    let (mut fixture, volume) = with_volume();
    let rounds = setting("DAVIT_ROUNDS").map_or(3, |it| usize::try_from(it).unwrap());
    let victims = [Victim::Agent, Victim::Sidecar, Victim::Server];
    let point = || fastrand::usize(..SIZE * MIB);
    for victim in victims.into_iter().cycle().take(rounds) {
        let data = fill(&volume);
        fixture.interrupt("create v1", point(), victim);
        let mut complete = fixture.listed("list");
        if complete.is_empty() {
            complete.push(id(&fixture.run("create v1")).to_owned());
        }
        assert_eq!(fixture.listed("list"), complete);
        assert!(fixture.listed("list --unfinished").is_empty());

        let restore = format!("restore {} --as v2", complete[0]);
        fixture.interrupt(&restore, point(), victim);
        if fixture.host.call("GET /v1/volumes/v2", &Value::Null).0 == 404 {
            fixture.run(&restore);
        }
        fixture.host.crash_sidecar();
        assert_same(&content(&Volume(fixture.host.volume("v2"))), &data);
        fixture.host.cli("volume delete v2");
        assert_eq!(fixture.host.get("/v1/volumes").as_array().unwrap().len(), 1);

        let delete = format!("delete {}", complete[0]);
        fixture.interrupt(&delete, 0, victim);
        if fixture.listed("list") == complete {
            assert_restores(&fixture.host, &fixture.s3, &complete[0], &data);
        }
        if !fixture.s3.keys().is_empty() {
            fixture.run(&delete);
        }
        assert_eq!(fixture.s3.keys(), [""; 0]);
    }
}

#[test]
fn a_cancelled_backup_resumes_with_the_volume_as_it_is_by_then() {
    let (fixture, volume) = with_volume();
    fill(&volume);
    let task = fixture.start("create v1", 16 * MIB);
    let cancelled = fixture
        .host
        .must(&format!("DELETE /v1/tasks/{}", id(&task)), &Value::Null);
    assert_eq!(fixture.host.get("/v1/snapshots"), json!([]));
    assert!(fixture.listed("list").is_empty());
    let unfinished = fixture.listed("list --unfinished");

    Initiator::connect(&volume).write(0, &random(1)).unwrap();
    let made = fixture.run("create v1");
    assert!(unfinished.len() == 1 && unfinished != [id(&made)]);
    let [before, after] = [&cancelled["progress"]["done"], &made["sent"]];
    let [before, after] = [before, after].map(|it| it.as_u64().unwrap() / MIB as u64);
    assert!(
        before + after <= SIZE as u64 + 1,
        "{before} MiB and {after} MiB"
    );
    assert_restores(&fixture.host, &fixture.s3, id(&made), &content(&volume));
    assert_eq!(fixture.s3.keys().len(), SIZE + 4);
}

#[test]
fn a_backup_that_is_deleted_while_it_runs_leaves_nothing() {
    let (fixture, volume) = with_volume();
    fill(&volume);
    for ending in ["DELETE /v1/tasks/ID", "GET /v1/tasks/ID?wait=true"] {
        let task = fixture.start("create v1", MIB);
        let begun = [fixture.listed("list --unfinished"), fixture.listed("list")].concat();
        fixture.run(&format!("delete {}", begun[0]));
        fixture
            .host
            .call(&ending.replace("ID", id(&task)), &Value::Null);
        assert_eq!(fixture.s3.keys(), [""; 0]);
    }
}
