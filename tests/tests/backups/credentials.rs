//! The agent's own credentials. Every service that it may ask is a mock on loopback.

use std::fs;

use davit_tests::{Host, S3, run};
use serde_json::{Value, json};

use crate::mock::{EMPTY_LISTING, Mock, Request, answer, s3_error};

const EXPIRY: &str = "2999-01-01T00:00:00Z";

fn empty_bucket() -> Mock {
    Mock::start(|_| answer(200, "", EMPTY_LISTING))
}

fn temporary(key: &str, expiry: &str) -> Vec<u8> {
    let credentials = json!({
        "AccessKeyId": key, "SecretAccessKey": "secret", "Token": "token", "Expiration": expiry,
    });
    answer(200, "", &credentials.to_string())
}

fn metadata_service(request: &Request) -> Vec<u8> {
    let has_session = request.header("x-aws-ec2-metadata-token") == Some("session");
    match request.target.rsplit('/').next().unwrap() {
        "token" if request.method == "PUT" => answer(200, "", "session"),
        "" if has_session => answer(200, "", "role"),
        "role" if has_session => temporary("of-instance", EXPIRY),
        _ => answer(401, "", ""),
    }
}

/// `Host` has pointed the metadata service at a closed port, unless `more` names a mock.
fn start(mut host: Host, endpoint: &str, more: &[(&'static str, String)]) -> Host {
    host.agent_env = vec![
        ("AWS_ENDPOINT_URL", endpoint.to_owned()),
        ("AWS_ENDPOINT_URL_STS", "https://127.0.0.1:0".to_owned()),
    ];
    host.agent_env.extend_from_slice(more);
    host.start_agent();
    host
}

fn list(host: &Host, mut store: Value) -> Value {
    store["url"] = json!("s3://backups");
    (host.call("POST /v1/backups/list", &json!({"store": store}))).1
}

#[track_caller]
fn assert_signs_as(host: &Host, bucket: &Mock, key: &str) {
    assert_eq!(list(host, json!({})), json!([]));
    let request = bucket.requests().pop().unwrap();
    let signature = request.header("authorization").unwrap();
    assert!(signature.contains(&format!("={key}/")), "{signature}");
    assert_eq!(request.header("x-amz-security-token"), Some("token"));
}

#[test]
fn a_command_without_a_key_uses_that_of_the_agents_environment() {
    let s3 = S3::start();
    let host = start(Host::stopped(), &s3.endpoint(), &s3.environment());
    let mut command = host.davit(&["backup", "list", "--store", "s3://backups", "--json"]);
    assert_eq!(run(&mut command).trim(), "[]");
    let wrong = json!({"endpoint": s3.endpoint(), "accessKeyId": "a", "secretAccessKey": "b"});
    assert_eq!(list(&host, wrong)["code"], "storeDenied");
}

#[test]
fn an_instance_role_is_fetched_once_and_goes_only_to_the_agents_own_endpoint() {
    let (bucket, stranger) = (empty_bucket(), empty_bucket());
    let metadata = Mock::start(metadata_service);
    let settings = [("AWS_METADATA_ENDPOINT", metadata.url())];
    let host = start(Host::stopped(), &bucket.url(), &settings);
    let problem = list(&host, json!({"endpoint": stranger.url()}));
    assert_eq!(problem["code"], "storeDenied", "{problem}");
    assert!(stranger.requests().is_empty() && metadata.requests().is_empty());

    assert_signs_as(&host, &bucket, "of-instance");
    assert_eq!(metadata.requests().len(), 3);
    assert_eq!(list(&host, json!({"endpoint": bucket.url()})), json!([]));
    assert!(metadata.requests().is_empty());
}

#[test]
fn a_caller_cannot_choose_the_server_that_gets_the_agents_credentials() {
    let (host, metadata) = (Host::stopped(), Mock::start(metadata_service));
    let listing = |_: &_| answer(200, "", EMPTY_LISTING);
    let (bucket, authority) = Mock::start_tls(&host.path(""), "IP:127.0.0.1", listing);
    let settings = [("AWS_METADATA_ENDPOINT", metadata.url())];
    let host = start(host, &format!("https://{}", bucket.address), &settings);
    let problem = list(&host, json!({"ca": fs::read_to_string(authority).unwrap()}));
    assert!(
        problem.to_string().contains("no known authority"),
        "{problem}"
    );
    assert!(bucket.requests().is_empty());
}

#[test]
fn a_web_identity_is_exchanged_for_a_role() {
    let (host, bucket) = (Host::stopped(), empty_bucket());
    let role = format!(
        "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>\
         <AccessKeyId>of-web</AccessKeyId><SecretAccessKey>secret</SecretAccessKey>\
         <SessionToken>token</SessionToken><Expiration>{EXPIRY}</Expiration>\
         </Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"
    );
    let exchange = move |request: &Request| match request.target.contains("Token=fresh") {
        true => answer(200, "", &role),
        false => s3_error(400, "InvalidIdentityToken"),
    };
    let (sts, authority) = Mock::start_tls(&host.path(""), "IP:127.0.0.1", exchange);
    let token = host.path("identity");
    let settings = [
        ("AWS_ENDPOINT_URL_STS", format!("https://{}", sts.address)),
        ("AWS_CA_BUNDLE", authority.display().to_string()),
        ("AWS_WEB_IDENTITY_TOKEN_FILE", token.display().to_string()),
        ("AWS_ROLE_ARN", "arn:aws:iam::1:role/backups".to_owned()),
    ];
    let host = start(host, &bucket.url(), &settings);
    fs::write(&token, "stale").unwrap();
    let problem = list(&host, json!({})).to_string();
    assert!(
        problem.contains("web identity (InvalidIdentityToken)"),
        "{problem}"
    );
    fs::write(&token, "fresh").unwrap();
    assert_signs_as(&host, &bucket, "of-web");
}

#[test]
fn a_containers_role_is_fetched_again_when_it_has_run_out() {
    let (host, bucket) = (Host::stopped(), empty_bucket());
    let service = Mock::start(|request| {
        let key = request.header("authorization").unwrap();
        temporary(key, "2000-01-01T00:00:00Z")
    });
    let token = host.path("identity");
    let settings = [
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", service.url()),
        (
            "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
            token.display().to_string(),
        ),
    ];
    let host = start(host, &bucket.url(), &settings);
    for key in ["first", "second"] {
        fs::write(&token, key).unwrap();
        assert_signs_as(&host, &bucket, key);
    }
}

#[test]
fn a_host_without_credentials_says_so_and_sends_nothing() {
    let bucket = empty_bucket();
    let problem = list(&start(Host::stopped(), &bucket.url(), &[]), json!({}));
    assert_eq!(problem["code"], "storeDenied");
    assert!(problem.to_string().contains("no access key"), "{problem}");
    assert!(bucket.requests().is_empty());
}
