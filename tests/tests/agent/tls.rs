//! TLS, with certificates that OpenSSL makes and with curl as a second client.

use std::fs;
use std::io::Read;
use std::process::Command;

use davit_tests::{Host, TcpHost, run};
use serde_json::json;

/// Makes `NAME.pem` and `NAME.key`. Without an issuer it is an authority.
fn issue(host: &Host, name: &str, issuer: Option<&str>) {
    let mut line = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN={name} \
         -keyout {name}.key -out {name}.pem"
    );
    if let Some(issuer) = issuer {
        line += &format!(
            " -CA {issuer}.pem -CAkey {issuer}.key -addext basicConstraints=CA:FALSE \
             -addext subjectAltName=IP:127.0.0.1"
        );
    }
    run(Command::new("openssl")
        .args(line.split(' '))
        .current_dir(host.path("")));
}

fn start(timeout: u16) -> TcpHost {
    let host = Host::stopped();
    for authority in ["ca", "clients", "other"] {
        issue(&host, authority, None);
    }
    for (name, issuer) in [
        ("agent", "ca"),
        ("friend", "clients"),
        ("stranger", "other"),
    ] {
        issue(&host, name, Some(issuer));
    }
    let tls = json!({"certificate": "agent.pem", "key": "agent.key", "clientCa": "clients.pem"});
    TcpHost::start_in(
        host,
        json!({"tls": tls, "limits": {"clientTimeoutSeconds": timeout}}),
    )
}

/// The status of a read, which is 000 if TLS fails.
fn curl(tcp: &TcpHost, options: &str) -> String {
    let output = Command::new("curl")
        .args(["-s", "--noproxy", "*", "-o", "answer", "-w", "%{http_code}"])
        .args(options.split(' '))
        .arg(format!("https://{}/v1/nodes", tcp.address))
        .current_dir(tcp.host.path(""))
        .output();
    String::from_utf8(output.unwrap().stdout).unwrap()
}

#[test]
fn a_token_or_a_certificate_from_the_client_ca_admits() {
    let tcp = start(60);
    let curl = |options: &str| curl(&tcp, &format!("--cacert ca.pem {options}"));
    assert_eq!(curl("--tlsv1.2"), "401");
    assert_eq!(curl(&format!("--oauth2-bearer {}", tcp.token())), "200");
    assert_eq!(curl("--cert friend.pem --key friend.key"), "200");
    assert_eq!(curl("--cert stranger.pem --key stranger.key"), "000");

    let davit = |options: &str| {
        let url = format!("https://{}", tcp.address);
        let mut davit = tcp.host.davit(&["volume", "delete", "v1", "--url", &url]);
        let output = davit
            .args(options.split(' '))
            .current_dir(tcp.host.path(""))
            .output();
        String::from_utf8(output.unwrap().stderr).unwrap()
    };
    for (options, answer) in [
        (
            "--ca ca.pem --cert friend.pem --cert-key friend.key",
            "no volume v1",
        ),
        ("--ca ca.pem --token-file state/token", "no volume v1"),
        ("--ca other.pem --token-file state/token", "UnknownIssuer"),
    ] {
        let message = davit(options);
        assert!(message.contains(answer), "{options}: {message}");
    }
    let fingerprint = run(Command::new("openssl")
        .args(["x509", "-noout", "-fingerprint", "-sha256", "-in"])
        .arg(tcp.host.path("friend.pem")));
    let fingerprint = fingerprint
        .trim()
        .rsplit('=')
        .next()
        .unwrap()
        .replace(':', "");
    let who = tcp.audit()[0]["who"].to_string();
    assert!(who.contains(&fingerprint.to_lowercase()), "{who}");
}

#[test]
fn new_certificates_take_effect_at_once_and_bad_ones_never() {
    let tcp = start(60);
    let failed = || tcp.metric("davit_api_tls_reload_failed ");
    fs::write(tcp.host.path("agent.pem"), "half a renewal").unwrap();
    assert_eq!([(); 2].map(|()| curl(&tcp, "--cacert ca.pem")), ["401"; 2]);
    let complaints = tcp.logged("keeping the old TLS files");
    assert_eq!((complaints.len(), failed()), (1, Some(1.0)));
    assert!(complaints[0]["error"].to_string().contains("agent.pem"));

    fs::copy(tcp.host.path("stranger.pem"), tcp.host.path("agent.pem")).unwrap();
    assert_eq!(
        curl(&tcp, "--cacert ca.pem"),
        "401",
        "the key does not match yet"
    );
    fs::copy(tcp.host.path("stranger.key"), tcp.host.path("agent.key")).unwrap();
    assert_eq!(curl(&tcp, "--cacert ca.pem"), "000");
    assert_eq!(failed(), Some(0.0));

    let friend = "--cacert other.pem --cert friend.pem --key friend.key";
    assert_eq!(curl(&tcp, friend), "200");
    fs::copy(tcp.host.path("ca.pem"), tcp.host.path("clients.pem")).unwrap();
    assert_eq!(curl(&tcp, friend), "000");
}

#[test]
fn a_handshake_that_never_comes_is_cut_off() {
    let tcp = start(1);
    assert_eq!(tcp.connect().read(&mut [0]).unwrap(), 0);
}
