//! SeaweedFS's S3 server, with credentials. It needs `scripts/setup s3`.

use std::fs::{self, File};
use std::net::{IpAddr, Ipv4Addr};
use std::process::{Child, Command};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{installed, run, unused_port, wait_until};

/// The flags for the server's ports. S3's is the first.
const PORTS: [&str; 8] = [
    "s3.port",
    "s3.port.grpc",
    "master.port",
    "master.port.grpc",
    "volume.port",
    "volume.port.grpc",
    "filer.port",
    "filer.port.grpc",
];

pub struct S3 {
    folder: TempDir,
    ip: IpAddr,
    ports: [u16; PORTS.len()],
    server: Option<Child>,
}

impl S3 {
    pub const KEY: &str = "key-of-the-test";
    pub const SECRET: &str = "secret/of+the-test";
    /// It exists from the start.
    pub const BUCKET: &str = "backups";

    /// The server also takes a bucket's name from a host name below this.
    pub const DOMAIN: &str = "s3.test";

    pub fn start() -> Self {
        Self::start_on(Ipv4Addr::LOCALHOST.into())
    }

    /// Only S3 itself listens on `ip`. The server's other parts stay on loopback.
    pub fn start_on(ip: IpAddr) -> Self {
        let folder = TempDir::new().unwrap();
        let identities = json!({"identities": [{
            "name": "test",
            "credentials": [{"accessKey": Self::KEY, "secretKey": Self::SECRET}],
            "actions": ["Admin", "Read", "Write", "List"],
        }]});
        fs::write(folder.path().join("s3.json"), identities.to_string()).unwrap();
        let mut s3 = Self {
            folder,
            ip,
            ports: PORTS.map(|_| unused_port()),
            server: None,
        };
        s3.resume();
        s3
    }

    /// Starts the server on what it has stored, and waits until it takes objects.
    pub fn resume(&mut self) {
        let log = File::create(self.folder.path().join("log")).unwrap();
        let mut server = Command::new(installed("s3/bin/weed"));
        server.env_clear().current_dir(self.folder.path());
        server.args(["-logtostderr", "server", "-dir=.", "-ip=127.0.0.1"]);
        server.args(["-master.telemetry=false", "-master.peers=none"]);
        server.args(["-master.volumeSizeLimitMB=2048", "-volume.max=200"]);
        server.args(["-filer", "-filer.localSocket=filer.sock"]);
        server.args(["-s3", "-s3.config=s3.json", "-s3.localSocket=s3.sock"]);
        server.args(["-s3.port.iceberg=0", &format!("-s3.ip.bind={}", self.ip)]);
        server.arg(format!("-s3.domainName={}", Self::DOMAIN));
        let ports = PORTS.iter().zip(self.ports);
        server.args(ports.map(|(flag, port)| format!("-{flag}={port}")));
        self.server = Some(server.stderr(log).spawn().unwrap());
        let probe = format!("{}/probe", Self::BUCKET);
        let puts = |path: &str, body: &str| {
            let mut curl = self.curl("PUT", path);
            let answer = curl.args(["--data-binary", body]).output().unwrap();
            answer.status.success()
        };
        wait_until("the S3 server", || {
            puts(Self::BUCKET, "");
            puts(&probe, "probe")
        });
        self.remove("probe");
    }

    pub fn kill(&mut self) {
        if let Some(mut server) = self.server.take() {
            server.kill().unwrap();
            server.wait().unwrap();
            // It has no flag for where these go.
            for (flag, port) in PORTS.iter().zip(self.ports) {
                let part = flag.replace(".port", "").replace('.', "-");
                let _absent = fs::remove_file(format!("/tmp/seaweedfs-{part}-{port}.sock"));
            }
        }
    }

    pub fn endpoint(&self) -> String {
        format!("http://{}:{}", self.ip, self.ports[0])
    }

    /// [`Self::BUCKET`], as the API takes it.
    pub fn store(&self) -> Value {
        json!({
            "url": format!("s3://{}", Self::BUCKET), "endpoint": self.endpoint(),
            "accessKeyId": Self::KEY, "secretAccessKey": Self::SECRET,
        })
    }

    pub fn environment(&self) -> [(&'static str, String); 3] {
        [
            ("AWS_ENDPOINT_URL", self.endpoint()),
            ("AWS_ACCESS_KEY_ID", Self::KEY.to_owned()),
            ("AWS_SECRET_ACCESS_KEY", Self::SECRET.to_owned()),
        ]
    }

    /// The first thousand in [`Self::BUCKET`], which the next three calls work on too.
    pub fn keys(&self) -> Vec<String> {
        let listing = run(&mut self.curl("GET", Self::BUCKET));
        let keys = listing.split("<Key>").skip(1);
        keys.map(|rest| rest.split_once('<').unwrap().0.to_owned())
            .collect()
    }

    pub fn read(&self, key: &str) -> Vec<u8> {
        let answer = self.on_object("GET", key).output().unwrap();
        assert!(answer.status.success(), "cannot read {key}");
        answer.stdout
    }

    pub fn write(&self, key: &str, content: &[u8]) {
        let file = self.folder.path().join("upload");
        fs::write(&file, content).unwrap();
        run(self.on_object("PUT", key).arg("--upload-file").arg(file));
    }

    /// Writes the keys `PREFIX1` to `PREFIXcount`.
    pub fn write_many(&self, prefix: &str, count: usize) {
        let mut curl = self.on_object("PUT", &format!("{prefix}[1-{count}]"));
        run(curl.args(["--data-binary", "text"]));
    }

    pub fn remove(&self, key: &str) {
        run(&mut self.on_object("DELETE", key));
    }

    /// Makes a bucket in which no version of an object can be removed for a day.
    pub fn create_locked_bucket(&self, name: &str) {
        let mut create = self.curl("PUT", name);
        run(create.args(["--header", "x-amz-bucket-object-lock-enabled: true"]));
        let rule = "<ObjectLockConfiguration><ObjectLockEnabled>Enabled</ObjectLockEnabled><Rule>\
            <DefaultRetention><Mode>COMPLIANCE</Mode><Days>1</Days></DefaultRetention>\
            </Rule></ObjectLockConfiguration>";
        let mut configure = self.curl("PUT", &format!("{name}?object-lock="));
        run(configure.args(["--data-binary", rule]));
    }

    fn on_object(&self, method: &str, key: &str) -> Command {
        self.curl(method, &format!("{}/{key}", Self::BUCKET))
    }

    fn curl(&self, method: &str, path: &str) -> Command {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--show-error", "--fail", "--noproxy", "*"]);
        curl.args(["--max-time", "20", "--request", method]);
        curl.args(["--aws-sigv4", "aws:amz:us-east-1:s3", "--user"]);
        curl.arg(format!("{}:{}", Self::KEY, Self::SECRET));
        curl.args(["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]);
        curl.arg(format!("{}/{path}", self.endpoint()));
        curl
    }
}

impl Drop for S3 {
    fn drop(&mut self) {
        self.kill();
    }
}
