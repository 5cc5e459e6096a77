//! An HTTP server on loopback that answers as a test says, or passes requests on to the S3 server.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;

use davit_client::tls_provider;
use davit_tests::run;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned};

pub const EMPTY_LISTING: &str = "<ListBucketResult></ListBucketResult>";

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// The path and the query.
    pub target: String,
    headers: Vec<(String, String)>,
    body: Vec<u8>,
}

pub struct Mock {
    pub address: SocketAddr,
    requests: Arc<Mutex<Vec<Request>>>,
}

/// `headers` are lines that each end with CR and LF.
pub fn answer(status: u16, headers: &str, body: &str) -> Vec<u8> {
    let length = body.len();
    format!("HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {length}\r\n{headers}\r\n{body}")
        .into()
}

pub fn s3_error(status: u16, code: &str) -> Vec<u8> {
    answer(status, "", &format!("<Error><Code>{code}</Code></Error>"))
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        let found = self.headers.iter().find(|(it, _)| it == name);
        found.map(|(_, value)| value.as_str())
    }

    pub fn is_listing(&self) -> bool {
        self.target.contains("list-type=2")
    }

    /// Its signature stays valid. In HTTP/1.0 the answer comes in one piece.
    pub fn pass_to(&self, endpoint: &str) -> Vec<u8> {
        let mut head = format!("{} {} HTTP/1.0\r\n", self.method, self.target);
        for (name, value) in &self.headers {
            head += &format!("{name}: {value}\r\n");
        }
        let mut server = TcpStream::connect(endpoint.trim_start_matches("http://")).unwrap();
        (server.write_all(&[head.as_bytes(), b"\r\n", &self.body].concat())).unwrap();
        let mut answer = Vec::new();
        server.read_to_end(&mut answer).unwrap();
        answer
    }

    fn read(stream: impl Read) -> Option<Self> {
        let mut stream = BufReader::new(stream);
        // Anything else is a TLS handshake, which has no line to wait for.
        stream
            .fill_buf()
            .ok()?
            .first()?
            .is_ascii_uppercase()
            .then_some(())?;
        let lines = (&mut stream).lines().map_while(Result::ok);
        let lines: Vec<_> = lines.take_while(|it| !it.is_empty()).collect();
        let [method, target, _] = lines.first()?.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        // A proxy is given the whole URL.
        let target = match target.strip_prefix("http://") {
            Some(rest) => &rest[rest.find('/')?..],
            None => target,
        };
        let headers = lines.iter().filter_map(|it| it.split_once(": "));
        let mut request = Self {
            method: method.to_owned(),
            target: target.to_owned(),
            headers: Vec::from_iter(headers.map(|(name, it)| (name.to_lowercase(), it.into()))),
            body: Vec::new(),
        };
        let length = request.header("content-length").unwrap_or("0");
        request.body = vec![0; length.parse().ok()?];
        stream.read_exact(&mut request.body).ok().map(|()| request)
    }
}

impl Mock {
    pub fn start(handler: impl Fn(&Request) -> Vec<u8> + Send + Sync + 'static) -> Self {
        Self::serve(None, handler)
    }

    /// With a certificate for `name`, like `IP:127.0.0.1`. Also gives the file of its authority.
    pub fn start_tls(
        folder: &Path,
        name: &str,
        handler: impl Fn(&Request) -> Vec<u8> + Send + Sync + 'static,
    ) -> (Self, PathBuf) {
        let leaf = format!(
            " -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName={name}"
        );
        for (file, more) in [("ca", ""), ("mock", &leaf)] {
            let line = format!(
                "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN={file} \
                 -keyout {file}.key -out {file}.pem{more}"
            );
            let mut openssl = Command::new("openssl");
            run(openssl.args(line.split(' ')).current_dir(folder));
        }
        let certificate = CertificateDer::from_pem_file(folder.join("mock.pem")).unwrap();
        let key = PrivateKeyDer::from_pem_file(folder.join("mock.key")).unwrap();
        let config = ServerConfig::builder_with_provider(tls_provider());
        let config = config.with_safe_default_protocol_versions().unwrap();
        let config = (config.with_no_client_auth()).with_single_cert(vec![certificate], key);
        let mock = Self::serve(Some(Arc::new(config.unwrap())), handler);
        (mock, folder.join("ca.pem"))
    }

    fn serve(
        tls: Option<Arc<ServerConfig>>,
        handler: impl Fn(&Request) -> Vec<u8> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, requests) = (
            listener.local_addr().unwrap(),
            Arc::<Mutex<Vec<_>>>::default(),
        );
        let log = requests.clone();
        let reply = Arc::new(move |request: Option<Request>| {
            log.lock().unwrap().extend(request.clone());
            request.map_or_else(|| answer(400, "", ""), |it| handler(&it))
        });
        thread::spawn(move || {
            for stream in listener.incoming().map_while(Result::ok) {
                let (reply, tls) = (reply.clone(), tls.clone());
                thread::spawn(move || match tls.map(ServerConnection::new) {
                    Some(tls) => exchange(StreamOwned::new(tls.unwrap(), stream), &*reply),
                    None => exchange(stream, &*reply),
                });
            }
        });
        Self { address, requests }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Those since the last call.
    pub fn requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

fn exchange(
    mut stream: impl Read + Write,
    reply: &impl Fn(Option<Request>) -> Vec<u8>,
) -> io::Result<()> {
    let request = Request::read(&mut stream);
    stream.write_all(&reply(request))?;
    stream.flush()
}
