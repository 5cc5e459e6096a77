//! Makes and takes connections between peers, off the reactors. The [`cipher`](super::cipher)'s
//! handshake proves that each side knows the volume's secret, and that the hello is unaltered:
//!
//! ```text
//!  caller: hello (greeting, volume, caller, callee, caller's host), key share ->
//!                                                                             <- callee: key share
//!  caller: confirmation                                                       ->
//! ```

use std::collections::HashMap;
use std::io;
use std::net::{Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex, Once, Weak};
use std::time::Duration;

use davit_sidecar_protocol::PEER_PROTOCOL;
use davit_spdk::lock;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::cipher::{Initiator, Responder, Secret};
use super::endpoint::{Endpoint, PeerEvent, SecureStream};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(1);
const HANDSHAKES_AT_ONCE: usize = 256;

type Hello = [[u8; 16]; 5];

pub struct PeerTransport<E> {
    pub(super) node: Uuid,
    address: SocketAddr,
    greeting: [u8; 16],
    runtime: Handle,
    listening: Once,
    mirrors: Mutex<HashMap<Uuid, Weak<E>>>,
}

impl<E: Endpoint> PeerTransport<E> {
    /// The port opens with the first mirror.
    pub fn new(node: Uuid, address: SocketAddr, runtime: Handle) -> Self {
        Self {
            node,
            address,
            greeting: greeting(),
            runtime,
            listening: Once::new(),
            mirrors: Mutex::default(),
        }
    }

    pub fn register(self: &Arc<Self>, mirror: &Arc<E>) {
        let mut mirrors = lock(&self.mirrors);
        mirrors.retain(|_, mirror| mirror.strong_count() > 0);
        mirrors.insert(mirror.volume(), Arc::downgrade(mirror));
        self.listening
            .call_once(|| drop(self.runtime.spawn(Arc::clone(self).listen())));
    }

    pub(super) fn dial(
        &self,
        (volume, secret): (Uuid, Secret),
        host: Ipv6Addr,
        to: Uuid,
        address: SocketAddr,
    ) -> impl Future<Output = io::Result<SecureStream>> + use<E> {
        let ids = [volume, self.node, to].map(Uuid::into_bytes);
        let hello: Hello = [self.greeting, ids[0], ids[1], ids[2], host.octets()];
        let call = async move {
            let mut stream = TcpStream::connect(address).await?;
            let (initiator, mut share) = Initiator::begin(&secret, hello.as_flattened())?;
            let opening = [hello.as_flattened(), &share].concat();
            stream.write_all(&opening).await?;
            stream.read_exact(&mut share).await.map_err(explain)?;
            let (cipher, confirmation) = initiator.finish(&share)?;
            stream.write_all(&confirmation).await?;
            let stream = stream.into_std()?;
            Ok(SecureStream { stream, cipher })
        };
        let call = self
            .runtime
            .spawn(async { timeout(HANDSHAKE_TIMEOUT, call).await? });
        async { call.await? }
    }

    async fn listen(self: Arc<Self>) {
        let listener = self.open_port().await;
        let permits = Arc::new(Semaphore::new(HANDSHAKES_AT_ONCE));
        while let Ok(permit) = Arc::clone(&permits).acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                // Out of descriptors, most likely.
                sleep(Duration::from_millis(10)).await;
                continue;
            };
            let this = Arc::clone(&self);
            tokio::spawn(async move {
                // The caller logs a refusal. Here, anyone could fill the log.
                let _refused = timeout(HANDSHAKE_TIMEOUT, this.answer(stream)).await;
                drop(permit);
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
        let (mut hello, mut share, mut confirmation) = (Hello::default(), [0; _], [0; _]);
        stream.read_exact(hello.as_flattened_mut()).await?;
        let [_, volume, caller, callee, host] = hello.map(Uuid::from_bytes);
        let mirror = lock(&self.mirrors).get(&volume).and_then(Weak::upgrade);
        let mirror =
            mirror.filter(|_| hello[0] == self.greeting && callee == self.node && caller != callee);
        let mirror = mirror.ok_or(io::ErrorKind::NotFound)?;
        stream.read_exact(&mut share).await?;
        let secret = mirror.secret().ok_or(io::ErrorKind::NotFound)?;
        let (responder, share) = Responder::begin(&secret, hello.as_flattened(), &share)?;
        stream.write_all(&share).await?;
        stream.read_exact(&mut confirmation).await?;
        let connection = SecureStream {
            cipher: responder.finish(&confirmation)?,
            stream: stream.into_std()?,
        };
        let host = host.into_bytes().into();
        mirror.deliver(PeerEvent::Accepted(caller, host, secret, connection.into()));
        Ok(())
    }
}

/// In a debug build, `DAVIT_PEER_PROTOCOL` lets a test stand in for another release.
pub fn peer_protocol() -> u32 {
    #[cfg(debug_assertions)]
    if let Ok(Ok(version)) = std::env::var("DAVIT_PEER_PROTOCOL").map(|it| it.parse()) {
        return version;
    }
    PEER_PROTOCOL
}

fn greeting() -> [u8; 16] {
    let mut greeting = *b"davit mirror    ";
    greeting[12..].copy_from_slice(&peer_protocol().to_be_bytes());
    greeting
}

/// A callee gives no reason to a caller that has not proved itself.
fn explain(error: io::Error) -> io::Error {
    let causes = "it may lack the leg, or have another secret or protocol version";
    io::Error::new(error.kind(), format!("it hung up ({error}); {causes}"))
}
