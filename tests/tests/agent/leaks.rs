//! Nothing of one volume, and no key, reaches anyone else.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use davit_tests::queue::{Login, Queue, block_command, command};
use davit_tests::{BLOCK, Host, Initiator, Status, Volume, programs, unused_port, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

const HOST: &str = "nqn.2026-12.internal.davit:reader";
const MARK: &[u8; 16] = b"another's bytes.";
const LARGEST: usize = 128 << 10;
const LENGTH_INVALID: Status = 0x0f;

/// Leaves the mark in the buffers that the next requests will get.
fn dirty_buffers(owner: &mut Initiator) {
    for length in [BLOCK, 2 * BLOCK, LARGEST] {
        for _ in 0..2 {
            owner.io.submit_write(0, &MARK.repeat(length / MARK.len()));
        }
    }
    let written = owner.io.complete_all();
    assert!(written.len() == 6 && written.iter().all(|it| it.failure.is_none()));
}

fn two_volumes() -> (Host, Initiator, Volume) {
    let host = Host::start();
    host.add_node(&[("a.img", "64Mi")]);
    let owner = Initiator::connect(&host.create("owned", "8Mi"));
    let empty = host.create("empty", "8Mi");
    (host, owner, empty)
}

#[test]
fn a_transfer_whose_buffer_does_not_fit_its_blocks_is_refused() {
    let (_host, mut owner, empty) = two_volumes();
    let mut client = Initiator::connect(&empty);
    for (blocks, buffer) in [(BLOCK, LARGEST), (BLOCK, BLOCK + 1), (BLOCK, BLOCK - 1)] {
        dirty_buffers(&mut owner);
        let read = client
            .io
            .exchange(block_command(2, 0, blocks, 0), &[], buffer);
        assert_eq!(read.data.len(), 0);
        assert_eq!(read.failure.unwrap().status, LENGTH_INVALID);
        let write = client
            .io
            .run(block_command(1, 0, blocks, 0), &vec![1; buffer], 0);
        assert_eq!(write, Err(LENGTH_INVALID));
    }
    assert_eq!(client.read(0, LARGEST).unwrap(), [0; LARGEST]);
}

#[test]
fn no_command_returns_what_its_buffer_held() {
    let (_host, mut owner, empty) = two_volumes();
    let mut client = Initiator::connect(&empty);
    let mut discovery = Initiator::admin_queue(&mut Login {
        subsystem: "nqn.2014-08.org.nvmexpress.discovery".into(),
        ..Login::new(&empty, HOST)
    })
    .unwrap();
    // The two lowest bits of an opcode say that the command returns data.
    let opcodes = (2..=u8::MAX).step_by(4);
    let mut commands: Vec<_> = opcodes.map(|opcode| command(opcode, &[])).collect();
    // Log pages of one dword, and every kind of Identify and of Get Features.
    for selector in (0..0x20).chain([0x70, 0x80, 0x81, 0x82]) {
        for (opcode, namespace) in [(2, 0), (6, 0), (6, 1), (0x0a, 0)] {
            commands.push(command(opcode, &[(1, namespace), (10, selector)]));
        }
    }
    let mut answered = 0;
    for queue in [&mut client.io, &mut client.admin, &mut discovery] {
        for length in [2 * BLOCK, LARGEST] {
            let allocation = u32::try_from(length).unwrap();
            let authentication_receive =
                command(0x7f, &[(1, 6), (10, 0xe901_0100), (11, allocation)]);
            for command in commands.iter().chain([&authentication_receive]) {
                let data = queue.exchange(*command, &[], length).data;
                assert!(!data.chunks(MARK.len()).any(|it| it == MARK), "{command:?}");
                if !data.is_empty() {
                    answered += 1;
                    dirty_buffers(&mut owner);
                }
            }
        }
    }
    assert!(answered > 40, "{answered}");
}

#[test]
fn malformed_data_ends_only_its_own_connection() {
    let (host, mut owner, empty) = two_volumes();
    let sidecar = host.sidecar_pid();
    let mut stranger = Queue::open(&Login::new(&empty, HOST)).unwrap();
    assert!(stranger.run(command(0x7f, &[(1, 1)]), &[], 0).is_err());

    let client = &mut Initiator::connect(&empty);
    let untagged = [&[6, 4, 24, 24, 28, 0, 0, 0][..], &[0; 20]].concat();
    client.io.socket().write_all(&untagged).unwrap();
    assert!(client.io.complete().is_none());
    dirty_buffers(&mut owner);
    assert_eq!(host.sidecar_pid(), sidecar);
}

#[test]
fn sockets_do_not_send_from_buffers_that_are_reused() {
    let (host, ..) = two_volumes();
    let mut rpc = UnixStream::connect(host.path("state/nodes/n1/spdk.sock")).unwrap();
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "sock_impl_get_options", "params": {"impl_name": "posix"}});
    write!(rpc, "{call}").unwrap();
    let line = BufReader::new(rpc).lines().next().unwrap().unwrap();
    let answer: Value = serde_json::from_str(&line).unwrap();
    assert_eq!(answer["result"]["enable_zerocopy_send_server"], false);
}

#[test]
fn a_sidecar_that_crashes_dumps_no_core() {
    let folder = tempfile::tempdir().unwrap();
    let launch = json!({
        "node": uuid::Uuid::max(), "cpus": [0], "memory": 234 << 20, "maxVolumes": 1,
        "alwaysPoll": false, "address": format!("127.0.0.1:{}", unused_port()),
    });
    fs::write(folder.path().join("launch.json"), launch.to_string()).unwrap();
    let mut sidecar = Command::new("sh")
        .args(["-c", r#"ulimit -c "$(ulimit -Hc)" && exec "$0" 2>log"#])
        .arg(programs().join("davit-sidecar"))
        .current_dir(&folder)
        .env("RUNTIME_DIRECTORY", folder.path())
        .spawn()
        .unwrap();
    wait_until("SPDK to start", || folder.path().join("spdk.sock").exists());
    kill(Pid::from_raw(sidecar.id().cast_signed()), Signal::SIGABRT).unwrap();
    let end = sidecar.wait().unwrap();
    assert_eq!((end.signal(), end.core_dumped()), (Some(6), false));
}
