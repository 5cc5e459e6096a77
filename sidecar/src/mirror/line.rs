//! One connection to a peer.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::net::TcpStream;
use std::sync::Arc;

use davit_mirror::{Moment, NodeId, Token};
use davit_spdk::reactor::{self, Socket};
use tokio::sync::{mpsc, oneshot};

use super::Mirror;
use super::engine::Input;
use super::frame::Frame;

/// What is sent, or made room for, at a time.
const BATCH: usize = 128 << 10;

/// Dropping it hangs up.
pub struct Line {
    pub id: u64,
    pub node: NodeId,
    pub is_dialled: bool,
    pub heard: Moment,
    /// The last that the peer's leg has opened over it.
    pub session: Option<Token>,
    outbox: mpsc::UnboundedSender<Frame>,
    _hang_up: oneshot::Sender<()>,
}

impl Line {
    pub fn open(
        (id, node, is_dialled): (u64, NodeId, bool),
        stream: impl Future<Output = io::Result<TcpStream>> + 'static,
        mirror: Arc<Mirror>,
    ) -> Self {
        let (outbox, frames) = mpsc::unbounded_channel();
        let (_hang_up, hung_up) = oneshot::channel();
        reactor::spawn(async move {
            let converse = async {
                let socket = Socket::new(stream.await?)?;
                tokio::select! {
                    biased;
                    ended = send(&socket, frames) => ended,
                    ended = receive(&socket, |frame| mirror.post(Input::Heard(id, frame))) => ended,
                }
            };
            tokio::select! {
                biased;
                Err(error) = converse => mirror.post(Input::Lost(id, error)),
                _ = hung_up => {}
            }
        });
        Self {
            id,
            node,
            is_dialled,
            heard: reactor::since_boot(),
            session: None,
            outbox,
            _hang_up,
        }
    }

    pub fn send(&self, frame: Frame) {
        let _lost = self.outbox.send(frame);
    }
}

async fn send(
    socket: &Socket,
    mut frames: mpsc::UnboundedReceiver<Frame>,
) -> io::Result<Infallible> {
    let (mut waiting, mut bytes) = (VecDeque::new(), Vec::new());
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
        socket.write_all(&bytes).await?;
        bytes.clear();
        if waiting.is_empty() {
            bytes.shrink_to(2 * BATCH);
        }
    }
}

async fn receive(socket: &Socket, deliver: impl Fn(Frame)) -> io::Result<Infallible> {
    let (mut bytes, mut filled) = (vec![0; 4096], 0);
    loop {
        filled += socket.read(&mut bytes[filled..]).await?;
        let was_full = filled == bytes.len();
        let mut rest = &bytes[..filled];
        while let Some(frame) = Frame::take_from(&mut rest)? {
            deliver(frame);
        }
        let taken = filled - rest.len();
        if taken > 0 {
            bytes.copy_within(taken..filled, 0);
            filled -= taken;
        }
        if was_full && (taken == 0 || bytes.len() < BATCH) {
            bytes.resize(2 * bytes.len(), 0);
        } else if !was_full && filled == 0 && taken < 4096 && bytes.len() > 2 * BATCH {
            // The copying is over.
            bytes = vec![0; BATCH];
        }
        if was_full {
            reactor::yield_now().await;
        }
    }
}
