//! Keys that Vault wraps. It needs `scripts/setup vault`.

#![cfg(test)]

use std::fs;
use std::process::{Child, Command, Stdio};

use davit_tests::{Host, Initiator, MIB, Volume, assert_same, noise, unused_port, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

const TOKEN: &str = "token-of-the-test";

struct Vault {
    server: Child,
    url: String,
}

impl Vault {
    fn start(host: &Host) -> Self {
        // It takes the next port too, so each gets an address of its own.
        let [high, low] = unused_port().to_be_bytes();
        let address = format!("127.1.{high}.{low}:8200");
        let mut server = program(host);
        server.args([
            "server",
            "-dev",
            "-dev-no-store-token",
            "-dev-root-token-id",
            TOKEN,
        ]);
        let server = server
            .args(["-dev-listen-address", &address])
            .spawn()
            .unwrap();
        let vault = Self {
            server,
            url: format!("http://{address}"),
        };
        wait_until("Vault", || {
            let mut enable = program(host);
            enable
                .env("VAULT_ADDR", &vault.url)
                .env("VAULT_TOKEN", TOKEN);
            enable
                .args(["secrets", "enable", "transit"])
                .status()
                .unwrap()
                .success()
        });
        vault
    }

    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.server.id().cast_signed()), signal).unwrap();
    }
}

impl Drop for Vault {
    fn drop(&mut self) {
        self.server.kill().unwrap();
        self.server.wait().unwrap();
    }
}

fn program(host: &Host) -> Command {
    let mut command = Command::new(davit_tests::installed("vault/bin/vault"));
    command
        .env_clear()
        .env("HOME", host.path(""))
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    command
}

fn restart_with(host: &mut Host, config: &Value) {
    host.kill_all();
    host.configure(config);
    host.start_agent();
}

#[track_caller]
fn assert_serves(host: &Host, name: &str) {
    wait_until("the volume", || host.volume(name)["status"] == "online");
    let found = Initiator::connect(&Volume(host.volume(name)))
        .read(0, MIB)
        .unwrap();
    assert_same(&found, &noise(1, MIB));
}

#[test]
fn keys_move_to_vault_and_back_and_a_silent_vault_locks_only_its_own() {
    let mut host = Host::start();
    let vault = Vault::start(&host);
    host.add_node(&[("a.img", "64Mi")]);
    host.cli("volume create v1 --size 8Mi --encrypt");
    for volume in [Volume(host.volume("v1")), host.create("plain", "8Mi")] {
        Initiator::connect(&volume)
            .write_durably(0, &noise(1, MIB))
            .unwrap();
    }
    host.cli("snapshot create v1 s1");

    fs::write(host.path("token"), "wrong").unwrap();
    let mut config =
        json!({"hashicorpVaultSettings": {"baseURL": vault.url, "tokenFile": "token"}});
    restart_with(&mut host, &config);
    let (_, problem) = host.call(
        "PUT /v1/volumes/v2",
        &json!({"size": 1, "encryption": true}),
    );
    assert_eq!(problem["code"], "keyUnavailable");
    assert!(
        problem["detail"].as_str().unwrap().contains("403"),
        "{problem}"
    );
    fs::write(host.path("token"), format!("{TOKEN}\n")).unwrap();
    host.cli("keys rewrap");
    host.cli("keys rotate");
    host.cli("keys rewrap");
    let wrapped_by = &host.get("/v1/snapshots")[0]["wrappedBy"];
    assert_eq!(*wrapped_by, json!({"provider": "vault", "version": 2}));
    fs::remove_dir_all(host.path("state-keys")).unwrap();

    vault.signal(Signal::SIGSTOP);
    host.crash_sidecar();
    assert_eq!(host.volume("v1")["status"], "locked");
    assert_serves(&host, "plain");
    vault.signal(Signal::SIGCONT);
    assert_serves(&host, "v1");

    config["keyProvider"] = json!("folder");
    restart_with(&mut host, &config);
    host.cli("keys rewrap");
    drop(vault);
    restart_with(&mut host, &json!({}));
    host.cli("volume create v2 --from v1/s1");
    assert_serves(&host, "v1");
    assert_serves(&host, "v2");
    let log = fs::read_to_string(host.path("agent.log")).unwrap();
    assert!(!log.contains(TOKEN) && !log.contains("vault:v"));
}

#[test]
fn a_backup_of_a_volume_from_before_vault_is_restored_on_another_host() {
    let (mut old, mut new) = (Host::start(), Host::start());
    let vault = Vault::start(&old);
    old.add_node(&[("a.img", "64Mi")]);
    old.cli("volume create v1 --size 8Mi --encrypt");
    let mut client = Initiator::connect(&Volume(old.volume("v1")));
    client.write_durably(0, &noise(1, MIB)).unwrap();

    fs::write(old.path("token"), TOKEN).unwrap();
    fs::create_dir_all(old.path("share/bucket")).unwrap();
    let settings = json!({"baseURL": vault.url, "tokenFile": old.path("token")});
    let config = json!({"hashicorpVaultSettings": settings, "backupFolder": old.path("share")});
    restart_with(&mut old, &config);
    restart_with(&mut new, &config);
    assert_serves(&old, "v1");
    new.add_node(&[("a.img", "64Mi")]);
    let store = json!({"url": "folder://bucket"});
    let made = old.must("POST /v1/backups", &json!({"store": store, "volume": "v1"}));
    let restore = format!("POST /v1/backups/{}/restore", made["id"].as_str().unwrap());
    new.must(&restore, &json!({"store": store, "name": "v1"}));
    assert_serves(&new, "v1");
}
