//! One NVMe/TCP queue, which sends whatever command it is given and can have many in flight.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::time::Duration;

use crate::{BLOCK, Volume};

/// An NVMe status code with its type, or `DISCONNECTED`.
pub type Status = u16;
pub const DISCONNECTED: Status = u16::MAX;

/// How many commands an I/O queue takes at once.
pub const DEPTH: usize = 127;

pub type Command = [u8; 64];

/// What a Connect command says.
#[derive(Clone)]
pub struct Login {
    pub address: SocketAddr,
    pub subsystem: String,
    pub host: String,
    pub controller: u16,
    /// The keep-alive time-out, or zero for none.
    pub keep_alive_timeout: Duration,
    /// An answer that takes longer counts as a lost connection.
    pub limit: Duration,
}

impl Login {
    pub fn new(volume: &Volume, host: &str) -> Self {
        Self {
            address: volume.address(),
            subsystem: volume.nqn().to_owned(),
            host: host.to_owned(),
            controller: u16::MAX,
            keep_alive_timeout: Duration::ZERO,
            limit: Duration::from_secs(120),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub status: Status,
    pub do_not_retry: bool,
}

const LOST: Refusal = Refusal {
    status: DISCONNECTED,
    do_not_retry: false,
};

pub struct Completion {
    /// What [`Queue::submit`] returned.
    pub id: u16,
    pub failure: Option<Refusal>,
    pub dword: u32,
    /// All that the target sent, also if the command failed.
    pub data: Vec<u8>,
}

impl Completion {
    pub fn result(self) -> Result<(u32, Vec<u8>), Refusal> {
        self.failure.map_or(Ok((self.dword, self.data)), Err)
    }
}

pub struct Queue {
    stream: TcpStream,
    last_id: u16,
    /// The data to send and the data received, by command id.
    in_flight: HashMap<u16, (Vec<u8>, Vec<u8>)>,
}

/// The kinds of protocol data unit, and their flags.
mod pdu {
    pub const HELLO: u8 = 0;
    pub const TERMINATE: u8 = 3;
    pub const COMMAND: u8 = 4;
    pub const RESPONSE: u8 = 5;
    pub const DATA_OUT: u8 = 6;
    pub const DATA_IN: u8 = 7;
    pub const READY_FOR_DATA: u8 = 9;
    pub const LAST: u8 = 4;
    pub const SUCCESS: u8 = 8;
}

impl Queue {
    /// A socket that has greeted the target, and belongs to no controller yet.
    pub fn open(login: &Login) -> io::Result<Self> {
        let mut this = Self {
            stream: TcpStream::connect_timeout(&login.address, login.limit)?,
            last_id: 0,
            in_flight: HashMap::new(),
        };
        this.stream.set_nodelay(true)?;
        this.stream.set_read_timeout(Some(login.limit))?;
        this.send(pdu::HELLO, 0, &[0; 120], &[])?;
        this.receive().map(|_| this)
    }

    /// Returns the queue with its controller's id. Number 0 is the admin queue.
    pub fn connect(login: &Login, number: u32) -> Result<(Self, u16), Refusal> {
        let mut this = Self::open(login).map_err(|_| LOST)?;
        let mut data = [0; 1024];
        data[0] = 1;
        data[16..18].copy_from_slice(&login.controller.to_le_bytes());
        data[256..][..login.subsystem.len()].copy_from_slice(login.subsystem.as_bytes());
        data[512..][..login.host.len()].copy_from_slice(login.host.as_bytes());
        let (depth, keep_alive_timeout) = match number {
            0 => (31, login.keep_alive_timeout.as_millis() as u32),
            _ => (DEPTH as u32, 0),
        };
        let fields = [
            (1, 1),
            (10, number << 16),
            (11, depth),
            (12, keep_alive_timeout),
        ];
        let (answer, _) = this.exchange(command(0x7f, &fields), &data, 0).result()?;
        Ok((this, answer as u16))
    }

    /// Returns the completion's first dword and the data that was read.
    pub fn run(
        &mut self,
        command: Command,
        out: &[u8],
        read: usize,
    ) -> Result<(u32, Vec<u8>), Status> {
        let result = self.exchange(command, out, read).result();
        result.map_err(|refusal| refusal.status)
    }

    /// Submits the only command in flight, and waits for it.
    pub fn exchange(&mut self, command: Command, out: &[u8], read: usize) -> Completion {
        let id = self.submit(command, out, read);
        self.complete().unwrap_or(Completion {
            id,
            failure: Some(LOST),
            dword: 0,
            data: Vec::new(),
        })
    }

    pub fn submit_write(&mut self, offset: usize, data: &[u8]) -> u16 {
        self.submit(block_command(1, offset, data.len(), 0), data, 0)
    }

    pub fn submit_read(&mut self, offset: usize, length: usize) -> u16 {
        self.submit(block_command(2, offset, length, 0), &[], length)
    }

    /// Sends a command that writes `out` or has room for `read` bytes, and returns its id. Up to a
    /// block goes with the command. More is sent only while [`Self::complete`] runs.
    pub fn submit(&mut self, mut command: Command, out: &[u8], read: usize) -> u16 {
        self.last_id = self.last_id % (u16::MAX - 1) + 1;
        let inline = !out.is_empty() && out.len() <= BLOCK;
        command[1] = 0x40;
        command[2..4].copy_from_slice(&self.last_id.to_le_bytes());
        command[32..36].copy_from_slice(&((out.len() + read) as u32).to_le_bytes());
        command[39] = if inline { 0x01 } else { 0x5a };
        self.in_flight
            .insert(self.last_id, (out.to_vec(), Vec::new()));
        // A lost connection shows when the answer is awaited.
        let _lost = self.send(pdu::COMMAND, 0, &command, if inline { out } else { &[] });
        self.last_id
    }

    /// Waits for the next command to end. `None` means that the connection is lost.
    pub fn complete(&mut self) -> Option<Completion> {
        loop {
            let unit = self.receive().ok()?;
            let id_at = |offset| dword(&unit, offset) as u16;
            let (id, status, result) = match unit[0] {
                pdu::READY_FOR_DATA => {
                    let (out, _) = &self.in_flight[&id_at(8)];
                    let wanted = &out[dword(&unit, 12) as usize..][..dword(&unit, 16) as usize];
                    self.send(pdu::DATA_OUT, pdu::LAST, &unit[8..24], wanted)
                        .ok()?;
                    continue;
                }
                pdu::DATA_IN => {
                    let (_, data) = self.in_flight.get_mut(&id_at(8)).unwrap();
                    data.extend_from_slice(&unit[unit[3].into()..]);
                    if unit[1] & pdu::SUCCESS == 0 {
                        continue;
                    }
                    (id_at(8), 0, 0)
                }
                pdu::RESPONSE => (id_at(20), dword(&unit, 20) >> 17, dword(&unit, 8)),
                pdu::TERMINATE => return None,
                other => panic!("the target sent a unit of kind {other}"),
            };
            let refusal = Refusal {
                status: (status & 0x7ff) as Status,
                do_not_retry: status & 1 << 14 != 0,
            };
            return Some(Completion {
                id,
                failure: (refusal.status != 0).then_some(refusal),
                dword: result,
                data: self.in_flight.remove(&id).unwrap().1,
            });
        }
    }

    /// Waits for all commands, or until the connection is lost.
    pub fn complete_all(&mut self) -> Vec<Completion> {
        let count = self.in_flight.len();
        std::iter::from_fn(|| self.complete()).take(count).collect()
    }

    /// For bytes that are no whole command.
    pub fn socket(&self) -> &TcpStream {
        &self.stream
    }

    pub fn close(&self) {
        let _closed = self.stream.shutdown(Shutdown::Both);
    }

    fn send(&self, kind: u8, flags: u8, header: &[u8], data: &[u8]) -> io::Result<()> {
        let length = 8 + header.len() as u8;
        let start = [
            kind,
            flags,
            length,
            if data.is_empty() { 0 } else { length },
        ];
        let total = (u32::from(length) + data.len() as u32).to_le_bytes();
        (&self.stream).write_all(&[&start, &total, header, data].concat())
    }

    fn receive(&mut self) -> io::Result<Vec<u8>> {
        let mut unit = vec![0; 8];
        self.stream.read_exact(&mut unit)?;
        unit.resize(dword(&unit, 4) as usize, 0);
        self.stream.read_exact(&mut unit[8..])?;
        Ok(unit)
    }
}

/// A command for namespace 1, with the given dwords set.
pub fn command(opcode: u8, dwords: &[(usize, u32)]) -> Command {
    let mut bytes = [0; 64];
    for (index, value) in [(0, opcode.into()), (1, 1)].iter().chain(dwords) {
        bytes[index * 4..][..4].copy_from_slice(&value.to_le_bytes());
    }
    bytes
}

pub fn block_command(opcode: u8, offset: usize, length: usize, flags: u32) -> Command {
    command(
        opcode,
        &[
            (10, (offset / BLOCK) as u32),
            (11, ((offset / BLOCK) >> 32) as u32),
            (12, (length / BLOCK - 1) as u32 | flags),
        ],
    )
}

pub fn dword(bytes: &[u8], offset: usize) -> u32 {
    u32::from_le_bytes(bytes[offset..][..4].try_into().unwrap())
}
