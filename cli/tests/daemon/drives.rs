//! Nobody's data is taken for a drive.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, symlink};

use davit_format::{LABEL_OFFSET, Label, Layout, Role, Slotted};
use rustix::fs::{CWD, Mode, mkfifoat};
use uuid::Uuid;

use crate::support::Agent;

const SIZE: u64 = 32 << 20;
const ADD: &str = "PUT /v1/nodes/n1";

fn file_with(agent: &Agent, name: &str, offset: u64, bytes: &[u8]) -> File {
    let file = File::create(agent.path(name)).unwrap();
    file.set_len(SIZE).unwrap();
    file.write_all_at(bytes, offset).unwrap();
    file
}

fn labelled(agent: &Agent, name: &str) -> File {
    let label = Label {
        drive: Uuid::new_v4(),
        node: Uuid::new_v4(),
        node_name: name.to_owned(),
        cluster: None,
        layout: Layout::new(SIZE, Role::DataOnly).unwrap(),
        initialised: false,
    };
    file_with(agent, name, LABEL_OFFSET, &label.encode(0).unwrap().bytes)
}

#[test]
fn foreign_data_is_named_and_left_alone() {
    let agent = Agent::running();
    let prose = "a line of prose\n".repeat(1000);
    for (offset, bytes, word) in [
        (0, &b"SPDKBLOB"[..], "SPDKBLOB"),
        (0, b"LUKS\xba\xbe\0\x01", "crypto_LUKS"),
        (510, b"\x55\xaa", "partition table"),
        (0, b"%PDF-1.7", "pdf"),
        (0, prose.as_bytes(), "text"),
    ] {
        file_with(&agent, "a", offset, bytes);
        let before = fs::read(agent.path("a")).unwrap();
        agent.assert_refuses(ADD, agent.spec(&["new", "a"]), "foreignData", word);
        assert!(before == fs::read(agent.path("a")).unwrap());
    }
    fs::write(agent.path("a"), [1, 2, 3]).unwrap();
    agent.assert_refuses(ADD, agent.spec(&["a"]), "foreignData", "3 bytes");
    assert!(!agent.path("new").exists());
    agent.assert_nothing_stored();
}

#[test]
fn what_is_not_a_file_is_refused_without_blocking() {
    let agent = Agent::running();
    mkfifoat(CWD, agent.path("pipe"), Mode::RWXU).unwrap();
    symlink("nowhere", agent.path("link")).unwrap();
    for (name, word) in [
        ("pipe", "FIFO"),
        ("state", "directory"),
        ("link", "link"),
        ("no/a", "folder"),
        ("state/nodes/a", "own files"),
    ] {
        agent.assert_refuses(ADD, agent.spec(&[name]), "driveUnusable", word);
    }
}

#[test]
fn one_drive_under_two_names_is_recognised() {
    let agent = Agent::running();
    labelled(&agent, "a");
    symlink("a", agent.path("soft")).unwrap();
    fs::hard_link(agent.path("a"), agent.path("hard")).unwrap();
    fs::copy(agent.path("a"), agent.path("copy")).unwrap();
    for pair in [
        ["a", "soft"],
        ["a", "hard"],
        ["a", "copy"],
        ["new", "state/../new"],
    ] {
        agent.assert_refuses(ADD, agent.spec(&pair), "duplicateDrive", "twice");
    }
}

#[test]
fn our_drives_are_adopted_only_when_free_sound_and_of_one_node() {
    let agent = Agent::running();
    drop((labelled(&agent, "a"), labelled(&agent, "b")));
    let open = |name| File::options().write(true).open(agent.path(name)).unwrap();
    let (_, plan) = agent.call("POST /v1/plan", agent.spec(&["a"]));
    assert_eq!(plan["drives"][0]["action"], "adopt");
    agent.assert_refuses(ADD, agent.spec(&["a", "b"]), "mixedNodes", "another node");
    let a = open("a");
    a.lock().unwrap();
    agent.assert_refuses(ADD, agent.spec(&["a"]), "driveInUse", "lock");
    open("b").write_all_at(b"!", LABEL_OFFSET + 40).unwrap();
    agent.assert_refuses(ADD, agent.spec(&["b"]), "unreadableLabel", "checksum");
}

#[test]
fn a_filesystem_made_over_our_drive_outranks_the_label() {
    let agent = Agent::running();
    labelled(&agent, "a")
        .write_all_at(b"LUKS\xba\xbe\0\x01", 0)
        .unwrap();
    agent.assert_refuses(ADD, agent.spec(&["a"]), "foreignData", "crypto_LUKS");
}

#[test]
fn a_node_that_cannot_start_leaves_no_trace() {
    let agent = Agent::running();
    File::create(agent.path("empty")).unwrap();
    file_with(&agent, "zeros", 0, &[]);
    let (_, problem) = agent.call(ADD, agent.spec(&["new", "empty", "zeros"]));
    assert_eq!(problem["code"], "sidecarFailed", "{problem}");
    assert!(!agent.path("new").exists());
    assert_eq!(fs::read(agent.path("empty")).unwrap().len(), 0);
    assert!(fs::read(agent.path("zeros")).unwrap() == vec![0; 32 << 20]);
    agent.assert_nothing_stored();
}
