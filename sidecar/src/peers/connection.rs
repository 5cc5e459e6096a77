//! One connection to a peer.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use davit_mirror::{Timestamp, Token};
use davit_spdk::reactor::{self, Socket};
use tokio::sync::{mpsc, oneshot};
use uuid::Uuid;

use super::buffer::Buffer;
use super::cipher::{Cipher, RECORD_PAYLOAD, Secret};
use super::endpoint::{Endpoint, PeerEvent, SecureStream};
use super::frame::Frame;

/// What is sent, or made room for, at a time.
const BATCH: usize = 128 << 10;
/// A larger frame is encrypted in parts, so that each is still in the CPU's cache when it is sent.
const ENCRYPTED_AT_ONCE: usize = 3 * RECORD_PAYLOAD;
/// Most connections carry only leases, and never need more.
const FIRST_READ: usize = 4096;

/// Dropping a connection closes it.
pub struct Connection {
    pub id: u64,
    pub node: Uuid,
    pub is_dialled: bool,
    /// Whether its handshake is over.
    pub is_connected: bool,
    /// The secret that the connection was made under. `ends` is set once the mirror has another.
    pub secret: Secret,
    pub ends: Option<Timestamp>,
    pub last_received: Timestamp,
    /// The last session that the peer's leg has opened over this connection.
    pub session: Option<Token>,
    outbox: mpsc::UnboundedSender<Frame>,
    _close: oneshot::Sender<()>,
}

impl Connection {
    pub fn open(
        (id, node, is_dialled): (u64, Uuid, bool),
        secret: Secret,
        stream: impl Future<Output = io::Result<SecureStream>> + 'static,
        mirror: Arc<impl Endpoint>,
    ) -> Self {
        let (outbox, frames) = mpsc::unbounded_channel();
        let (_close, closed) = oneshot::channel();
        reactor::spawn(async move {
            let run = async {
                let SecureStream { stream, cipher } = stream.await?;
                let (socket, cipher) = (Socket::new(stream)?, RefCell::new(cipher));
                let deliver = |frame| mirror.deliver(PeerEvent::Received(id, frame));
                mirror.deliver(PeerEvent::Connected(id));
                tokio::select! {
                    biased;
                    ended = send(&socket, &cipher, frames) => ended,
                    ended = receive(&socket, &cipher, deliver) => ended,
                }
            };
            tokio::select! {
                biased;
                Err(error) = run => mirror.deliver(PeerEvent::Lost(id, error)),
                _ = closed => {}
            }
        });
        Self {
            id,
            node,
            is_dialled,
            is_connected: !is_dialled,
            secret,
            ends: None,
            last_received: reactor::since_boot(),
            session: None,
            outbox,
            _close,
        }
    }

    pub fn send(&self, frame: Frame) {
        let _lost = self.outbox.send(frame);
    }
}

async fn send(
    socket: &Socket,
    cipher: &RefCell<Cipher>,
    mut frames: mpsc::UnboundedReceiver<Frame>,
) -> io::Result<Infallible> {
    let (mut waiting, mut bytes, mut records) = (VecDeque::new(), Vec::new(), Buffer::default());
    loop {
        let mut first = None;
        if waiting.is_empty() {
            first = Some(frames.recv().await.ok_or(io::ErrorKind::BrokenPipe)?);
        }
        for frame in first
            .into_iter()
            .chain(std::iter::from_fn(|| frames.try_recv().ok()))
        {
            match frame.is_bulk() {
                true => waiting.push_back(frame),
                false => frame.append_to(&mut bytes)?,
            }
        }
        while bytes.len() < BATCH
            && let Some(frame) = waiting.pop_front()
        {
            frame.append_to(&mut bytes)?;
        }
        for part in bytes.chunks(ENCRYPTED_AT_ONCE) {
            cipher.borrow_mut().encrypt(part, &mut records)?;
            socket.write_all(records.bytes()).await?;
            records.keep_last(0);
        }
        bytes.clear();
        if waiting.is_empty() {
            bytes.shrink_to(2 * BATCH);
        }
    }
}

async fn receive(
    socket: &Socket,
    cipher: &RefCell<Cipher>,
    deliver: impl Fn(Frame),
) -> io::Result<Infallible> {
    let (mut records, mut plain, mut least) = (Buffer::default(), Buffer::default(), FIRST_READ);
    loop {
        let room = records.spare(least);
        let (count, was_full) = socket.read(room).await.map(|it| (it, it == room.len()))?;
        records.advance(count);
        cipher.borrow_mut().decrypt(&mut records, &mut plain)?;
        let mut rest = plain.bytes();
        while let Some(frame) = Frame::take_from(&mut rest)? {
            deliver(frame);
        }
        let taken = plain.bytes().len() - rest.len();
        plain.keep_last(rest.len());
        if was_full {
            least = BATCH.min(2 * least);
            reactor::yield_now().await;
        } else if taken < FIRST_READ {
            // The copying is over.
            plain.release_above(8 * BATCH);
        }
    }
}
