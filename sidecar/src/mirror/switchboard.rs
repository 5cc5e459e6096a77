//! Makes and takes connections between peers, off the reactors. Each side proves that it knows the
//! volume's secret:
//!
//! ```text
//!  caller: greeting, volume, caller, callee, caller's host, nonce ->
//!                                                                 <- callee: nonce, proof
//!  caller: proof                                                  ->
//! ```

use std::collections::HashMap;
use std::io;
use std::net::{Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError, Weak};
use std::time::Duration;

use davit_mirror::NodeId;
use ring::hmac::{self, HMAC_SHA256, Key};
use ring::rand::{self, SystemRandom};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::Mirror;
use super::engine::Input;

/// It ends in the version of the frames.
const GREETING: [u8; 16] = *b"davit mirror v1\n";
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(1);
const HANDSHAKES_AT_ONCE: usize = 256;

type Hello = [[u8; 16]; 6];

pub struct Switchboard {
    pub(super) node: Uuid,
    address: SocketAddr,
    runtime: Handle,
    listening: Once,
    mirrors: Mutex<HashMap<Uuid, Weak<Mirror>>>,
}

impl Switchboard {
    /// The port opens with the first mirror.
    pub fn new(node: Uuid, address: SocketAddr, runtime: Handle) -> Self {
        Self {
            node,
            address,
            runtime,
            listening: Once::new(),
            mirrors: Mutex::default(),
        }
    }

    pub(super) fn admit_peers_of(self: &Arc<Self>, mirror: &Arc<Mirror>) {
        let mut mirrors = self.mirrors();
        mirrors.retain(|_, mirror| mirror.strong_count() > 0);
        mirrors.insert(mirror.volume, Arc::downgrade(mirror));
        self.listening
            .call_once(|| drop(self.runtime.spawn(Arc::clone(self).listen())));
    }

    pub(super) fn dial(
        &self,
        mirror: &Mirror,
        host: Ipv6Addr,
        to: NodeId,
        address: SocketAddr,
    ) -> impl Future<Output = io::Result<std::net::TcpStream>> + use<> {
        let ids = [mirror.volume, self.node, Uuid::from_u128(to.0)].map(Uuid::into_bytes);
        let secret = mirror.secret();
        let call = async move {
            let key = Key::new(HMAC_SHA256, &secret.ok_or(io::ErrorKind::NotFound)?);
            let hello: Hello = [GREETING, ids[0], ids[1], ids[2], host.octets(), random()?];
            let mut stream = TcpStream::connect(address).await?;
            stream.write_all(hello.as_flattened()).await?;
            let mut nonce = [0; 16];
            stream.read_exact(&mut nonce).await?;
            check(&mut stream, &key, &claim(b"callee", &hello, nonce)).await?;
            let proof = hmac::sign(&key, &claim(b"caller", &hello, nonce));
            stream.write_all(proof.as_ref()).await?;
            stream.into_std()
        };
        let call = self
            .runtime
            .spawn(async { timeout(HANDSHAKE_LIMIT, call).await? });
        async { call.await? }
    }

    async fn listen(self: Arc<Self>) {
        let listener = self.open_port().await;
        let turns = Arc::new(Semaphore::new(HANDSHAKES_AT_ONCE));
        while let Ok(turn) = Arc::clone(&turns).acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                // Out of descriptors, most likely.
                sleep(Duration::from_millis(10)).await;
                continue;
            };
            let this = Arc::clone(&self);
            tokio::spawn(async move {
                // The caller logs a refusal. Here strangers could fill the log.
                let _refused = timeout(HANDSHAKE_LIMIT, this.answer(stream)).await;
                drop(turn);
            });
        }
    }

    async fn open_port(&self) -> TcpListener {
        let bind = || {
            let socket = match self.address {
                SocketAddr::V4(_) => TcpSocket::new_v4(),
                SocketAddr::V6(_) => TcpSocket::new_v6(),
            }?;
            socket.set_reuseaddr(true)?;
            socket.bind(self.address)?;
            socket.listen(1024)
        };
        loop {
            match bind() {
                Ok(listener) => return listener,
                Err(error) => {
                    tracing::error!("cannot listen for peers on {}: {error}", self.address)
                }
            }
            sleep(Duration::from_secs(5)).await;
        }
    }

    async fn answer(&self, mut stream: TcpStream) -> io::Result<()> {
        let mut hello = Hello::default();
        stream.read_exact(hello.as_flattened_mut()).await?;
        let [_, volume, caller, callee, host, _] = hello.map(Uuid::from_bytes);
        let mirror = self.mirrors().get(&volume).and_then(Weak::upgrade);
        let mirror =
            mirror.filter(|_| hello[0] == GREETING && callee == self.node && caller != callee);
        let mirror = mirror.ok_or(io::ErrorKind::NotFound)?;
        let secret = mirror.secret().ok_or(io::ErrorKind::NotFound)?;
        let (key, nonce) = (Key::new(HMAC_SHA256, &secret), random()?);
        let proof = hmac::sign(&key, &claim(b"callee", &hello, nonce));
        stream.write_all(&[&nonce, proof.as_ref()].concat()).await?;
        check(&mut stream, &key, &claim(b"caller", &hello, nonce)).await?;
        let (caller, host) = (NodeId(caller.as_u128()), host.into_bytes().into());
        mirror.post(Input::Called(caller, host, stream.into_std()?));
        Ok(())
    }

    fn mirrors(&self) -> MutexGuard<'_, HashMap<Uuid, Weak<Mirror>>> {
        self.mirrors.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn peer_protocol() -> u32 {
    1
}

pub fn random<T: rand::RandomlyConstructable>() -> io::Result<T> {
    let bytes = rand::generate(&SystemRandom::new()).map(rand::Random::expose);
    bytes.map_err(|_| io::Error::other("the system gives no random bytes"))
}

fn claim(role: &[u8], hello: &Hello, nonce: [u8; 16]) -> Vec<u8> {
    [role, hello.as_flattened(), &nonce].concat()
}

async fn check(stream: &mut TcpStream, key: &Key, claim: &[u8]) -> io::Result<()> {
    let mut proof = [0; 32];
    stream.read_exact(&mut proof).await?;
    hmac::verify(key, claim, &proof).map_err(|_| io::Error::other("the peer has another secret"))
}
