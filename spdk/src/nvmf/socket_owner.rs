//! Asks the kernel who owns the other end of a TCP connection within this host. See sock_diag(7).

use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;

use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType};
use nix::unistd::Uid;

use crate::{Errno, Result};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const REQUEST: u16 = 1;
const REQUEST_LENGTH: u32 = 72;
const TCP: u8 = 6;
const ESTABLISHED: u8 = 1;
const LOOPBACK_INTERFACE: u32 = 1;

/// Offsets in the answer.
const KIND: usize = 4;
const STATE: usize = 17;
const UID: usize = 80;
const INODE: usize = 84;

/// The owner of the socket that is connected from `from` to `to`.
pub fn owner(from: SocketAddr, to: SocketAddr) -> Result<Uid> {
    let kernel = socket::socket(
        AddressFamily::Netlink,
        SockType::Datagram,
        SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK,
        SockProtocol::NetlinkSockDiag,
    )?;
    socket::send(kernel.as_raw_fd(), &request(from, to), MsgFlags::empty())?;
    // The kernel answers within the call above.
    let mut answer = [0; 512];
    socket::recv(kernel.as_raw_fd(), &mut answer, MsgFlags::empty())?;
    let word = |at: usize| u32::from_ne_bytes(std::array::from_fn(|index| answer[at + index]));
    let found = answer[KIND..][..2] == SOCK_DIAG_BY_FAMILY.to_ne_bytes();
    // A socket that its program has closed has no inode, and is reported as root's.
    if found && answer[STATE] == ESTABLISHED && word(INODE) != 0 {
        Ok(Uid::from_raw(word(UID)))
    } else {
        Err(Errno::ENOTCONN)
    }
}

fn request(from: SocketAddr, to: SocketAddr) -> Vec<u8> {
    let family = if from.is_ipv4() { 2 } else { 10 };
    let padded = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) => (u128::from(ip.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(ip) => ip.octets(),
    };
    let (sequence_and_sender, all_states, no_cookie) = ([0; 8], [0xff; 4], [0xff; 8]);
    [
        &REQUEST_LENGTH.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &REQUEST.to_ne_bytes(),
        &sequence_and_sender,
        &[family, TCP, 0, 0],
        &all_states,
        &from.port().to_be_bytes(),
        &to.port().to_be_bytes(),
        &padded(from),
        &padded(to),
        &LOOPBACK_INTERFACE.to_ne_bytes(),
        &no_cookie,
    ]
    .concat()
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn only_an_open_socket_has_an_owner() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let to = listener.local_addr().unwrap();
        let client = TcpStream::connect(to).unwrap();
        let (_accepted, from) = listener.accept().unwrap();
        assert_eq!(owner(from, to), Ok(nix::unistd::geteuid()));
        drop(client);
        assert_eq!(owner(from, to), Err(Errno::ENOTCONN));
    }
}
