//! Whether another host answers an ICMP echo.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::time::Duration;

use rustix::net::{AddressFamily, SocketFlags, SocketType, ipproto, socket_with};
use tokio::time::timeout;
use uuid::Uuid;

use crate::error::{Result, SnodeError, cannot};

const TRIES: usize = 3;
const REPLY_TIMEOUT: Duration = Duration::from_secs(1);
const ECHO_REQUEST: u8 = 8;
const ECHO_REPLY: u8 = 0;

pub async fn ping(ip: Ipv4Addr) -> Result<()> {
    // Clouds keep their metadata services on link-local addresses.
    if ip.is_link_local() || ip.is_multicast() || ip.is_broadcast() || ip.is_unspecified() {
        return Err(SnodeError::InvalidAddress(ip));
    }
    let socket = open(ip).map_err(cannot("ping"))?;
    let nonce = Uuid::new_v4().into_bytes();
    for _ in 0..TRIES {
        socket.send(&request(nonce)).await.map_err(cannot("ping"))?;
        if let Ok(Ok(())) = timeout(REPLY_TIMEOUT, reply(&socket, nonce)).await {
            return Ok(());
        }
    }
    Err(SnodeError::PingTimeout(ip))
}

/// A raw socket sends and receives as one for UDP does.
fn open(ip: Ipv4Addr) -> io::Result<tokio::net::UdpSocket> {
    let (family, flags) = (AddressFamily::INET, SocketFlags::CLOEXEC);
    let raw = socket_with(family, SocketType::RAW, flags, Some(ipproto::ICMP))?;
    let socket = UdpSocket::from(raw);
    socket.connect(SocketAddrV4::new(ip, 0))?;
    socket.set_nonblocking(true)?;
    socket.try_into()
}

fn request(nonce: [u8; 16]) -> Vec<u8> {
    let words = nonce.as_chunks().0.iter().copied().map(u16::from_be_bytes);
    let sum = words.fold(u16::from(ECHO_REQUEST) << 8, |sum, word| {
        let (sum, carry) = sum.overflowing_add(word);
        sum + u16::from(carry)
    });
    [&[ECHO_REQUEST, 0], &(!sum).to_be_bytes()[..], &nonce].concat()
}

/// What arrives has an IP header in front, so it is read from its end.
async fn reply(socket: &tokio::net::UdpSocket, nonce: [u8; 16]) -> io::Result<()> {
    let mut packet = [0; 128];
    loop {
        let length = socket.recv(&mut packet).await?;
        if let Some([.., ECHO_REPLY, 0, _, _]) = packet[..length].strip_suffix(&nonce) {
            return Ok(());
        }
    }
}
