//! A cluster whose keys Vault wraps. It needs `scripts/setup vault`.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use davit_tests::kubernetes::{Namespace, Owned, agent, cluster};
use davit_tests::{BLOCK, assert_same, noise, run, wait_for, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

const URL: &str = "https://192.0.2.1:8200";
const TOKEN: &str = "token-of-the-test";
const CLUSTER: &str = "storageclusters/s";

fn vault(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(davit_tests::installed("vault/bin/vault"));
    command.args(arguments.split(' ')).current_dir(folder);
    command.envs([
        ("VAULT_ADDR", URL),
        ("VAULT_TOKEN", TOKEN),
        ("VAULT_CACERT", "vault-ca.pem"),
    ]);
    command
}

fn start_vault(folder: &Path) -> Owned {
    let vault = |arguments: &str| {
        let mut command = vault(folder, arguments);
        command.stdout(Stdio::null()).stderr(Stdio::null());
        command
    };
    let mut server = vault(&format!(
        "server -dev-tls -dev-tls-cert-dir=. -dev-tls-san=192.0.2.1 -dev-no-store-token \
         -dev-root-token-id={TOKEN} -dev-listen-address=192.0.2.1:8200"
    ));
    let server = Owned(server.env_remove("VAULT_CACERT").spawn().unwrap());
    wait_until("Vault", || {
        vault("secrets enable transit").status().unwrap().success()
    });
    server
}

/// An agent keeps its Vault for good, so no other test encrypts on this host.
#[test]
fn no_node_is_added_until_its_agent_can_use_the_vault_and_its_token_is_kept_alive() {
    let folder = TempDir::new().unwrap();
    let (_vault, ns) = (start_vault(folder.path()), Namespace::empty());
    ns.add_cluster(json!({"hashicorpVaultSettings": {"baseURL": URL}}));
    ns.add_set(json!({"workerNodes": ["host3"]}));
    ns.create("StoragePool", "s", json!({"clusterName": "s"}));
    ns.until_reason(&ns.node("host3"), "Configured", "VaultSecretMissing");

    let secrets = format!("/api/v1/namespaces/{}/secrets", ns.namespace);
    let ca = fs::read_to_string(folder.path().join("vault-ca.pem")).unwrap();
    let secret = |token: &str| json!({"metadata": {"name": "davit-vault"}, "stringData": {"token": token, "ca.crt": ca}});
    ns.api
        .call("POST", &secrets, Some(&secret("wrong")))
        .unwrap();
    assert!(
        ns.until_reason(CLUSTER, "VaultReady", "VaultUnusable")
            .contains("403")
    );
    assert_eq!(agent("host3", "GET", "/v1/nodes"), json!([]));
    let repaired = ns.api.call(
        "PATCH",
        &format!("{secrets}/davit-vault"),
        Some(&secret(TOKEN)),
    );
    repaired.unwrap();

    ns.add_volume("v", json!({"encryption": true}));
    ns.connect("v").write_durably(0, &noise(6, BLOCK)).unwrap();
    let volume = || agent("host3", "GET", "/v1/volumes")[0].take();
    assert_eq!(volume()["wrappedBy"]["provider"], "vault");
    for step in [
        ["kill", "controller"],
        ["kill", "host3"],
        ["start", "host3"],
    ] {
        cluster(&step);
    }
    wait_until("the key, with no controller", || {
        volume()["status"] == "online"
    });
    assert_same(&ns.connect("v").read(0, BLOCK).unwrap(), &noise(6, BLOCK));

    cluster(&["start", "controller"]);
    let ask = |line: &str| run(&mut vault(folder.path(), line));
    let policy = r#"path "transit/*" { capabilities = ["update"] }"#;
    fs::write(folder.path().join("policy.hcl"), policy).unwrap();
    ask("policy write davit policy.hcl");
    let give = |options: &str| {
        let token = ask(&format!(
            "token create -policy=davit -field=token {options}"
        ));
        let path = format!("{secrets}/davit-vault");
        ns.api.patch(&path, secret(&token));
        token
    };
    ns.until_reason(CLUSTER, "VaultReady", "VaultReady");
    let token = give("-period=6s");
    let renewed = || {
        let found = ask(&format!("token lookup -format=json {token}"));
        serde_json::from_str::<Value>(&found).unwrap()["data"]["last_renewal_time"].as_u64()
    };
    let first = wait_for("a renewal", renewed);
    cluster(&["kill", "controller"]);
    wait_until("the token to outlive its period", || {
        renewed() > Some(first + 6)
    });

    cluster(&["start", "controller"]);
    ns.api.wait_for_renewals(1);
    ask(&format!("token revoke {token}"));
    assert!(
        ns.until_reason(CLUSTER, "VaultReady", "VaultUnusable")
            .contains("403")
    );
    give("-explicit-max-ttl=10s");
    ns.until_reason(CLUSTER, "VaultReady", "VaultReady");
    ns.until_reason(CLUSTER, "VaultReady", "VaultUnusable");
    let metrics = agent("host3", "GET", "/metrics");
    assert!(
        metrics
            .as_str()
            .unwrap()
            .contains("davit_host_vault_failing 1")
    );
}
