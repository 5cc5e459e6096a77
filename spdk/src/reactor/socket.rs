//! TCP connections that a reactor's tasks wait on.

use std::cell::{Cell, OnceCell, RefCell};
use std::future::poll_fn;
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::rc::Rc;
use std::task::{Poll, Waker};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use slab::Slab;

const ENDED: EpollFlags = EpollFlags::EPOLLRDHUP
    .union(EpollFlags::EPOLLHUP)
    .union(EpollFlags::EPOLLERR);

thread_local! {
    static EPOLL: OnceCell<Epoll> = const { OnceCell::new() };
    static SOCKETS: RefCell<Slab<Rc<Readiness>>> = const { RefCell::new(Slab::new()) };
}

/// One task at a time may use a socket.
pub struct Socket {
    stream: TcpStream,
    key: usize,
    readiness: Rc<Readiness>,
}

struct Readiness {
    flags: Cell<EpollFlags>,
    waker: Cell<Option<Waker>>,
}

impl Socket {
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        let both = EpollFlags::EPOLLIN | EpollFlags::EPOLLOUT;
        let readiness = Rc::new(Readiness {
            flags: both.into(),
            waker: None.into(),
        });
        let key = SOCKETS.with_borrow_mut(|all| all.insert(Rc::clone(&readiness)));
        let socket = Self {
            stream,
            key,
            readiness,
        };
        let interest = EpollEvent::new(both | ENDED | EpollFlags::EPOLLET, key as u64);
        EPOLL.with(|epoll| {
            let fresh = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
            epoll.get_or_init(|| fresh).add(&socket.stream, interest)
        })?;
        Ok(socket)
    }

    /// The end of the stream is an error.
    pub async fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = buffer.len();
        self.transfer(EpollFlags::EPOLLIN, length, |mut it| it.read(buffer))
            .await
    }

    pub async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let sent = self.transfer(EpollFlags::EPOLLOUT, bytes.len(), |mut it| it.write(bytes));
            bytes = &bytes[sent.await?..];
        }
        Ok(())
    }

    /// After a short transfer the next would block, so it is not tried.
    async fn transfer(
        &self,
        direction: EpollFlags,
        length: usize,
        mut attempt: impl FnMut(&TcpStream) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let Readiness { flags, waker } = &*self.readiness;
        poll_fn(|context| {
            if flags.get().intersects(direction | ENDED) {
                let result = attempt(&self.stream);
                if !matches!(result, Ok(count) if count == length) {
                    flags.update(|flags| flags - direction);
                }
                match result {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                    Ok(0) => return Poll::Ready(Err(ErrorKind::UnexpectedEof.into())),
                    result => return Poll::Ready(result),
                }
            }
            waker.set(Some(context.waker().clone()));
            Poll::Pending
        })
        .await
    }
}

/// Closing the stream takes it out of the epoll set.
impl Drop for Socket {
    fn drop(&mut self) {
        SOCKETS.with_borrow_mut(|all| all.try_remove(self.key));
    }
}

pub(super) fn poll() {
    if SOCKETS.with_borrow(Slab::is_empty) {
        return;
    }
    let mut events = [EpollEvent::empty(); 32];
    let count = EPOLL.with(|epoll| epoll.get()?.wait(&mut events, EpollTimeout::ZERO).ok());
    for event in &events[..count.unwrap_or(0)] {
        let key = usize::try_from(event.data()).unwrap_or(usize::MAX);
        if let Some(readiness) = SOCKETS.with_borrow(|all| all.get(key).cloned()) {
            readiness.flags.update(|flags| flags | event.events());
            readiness.waker.take().into_iter().for_each(Waker::wake);
        }
    }
}
