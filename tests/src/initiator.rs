//! A small NVMe/TCP client, for what SPDK's tools cannot do: exact trims, status codes, and
//! thousands of connections in a test. One command is in flight at a time.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use crate::{BLOCK, Volume};

/// An NVMe status code with its type, or `DISCONNECTED`.
pub type Status = u16;
pub const CAPACITY_EXCEEDED: Status = 0x81;
pub const DISCONNECTED: Status = u16::MAX;

const LARGEST_TRANSFER: usize = 128 << 10;
const FORCE_UNIT_ACCESS: u32 = 1 << 30;

pub struct Initiator {
    admin: Queue,
    io: Queue,
}

impl Initiator {
    #[track_caller]
    pub fn connect(volume: &Volume) -> Self {
        Self::connect_as(volume, "nqn.2026-12.internal.davit:test-client").unwrap()
    }

    pub fn connect_as(volume: &Volume, host_nqn: &str) -> Result<Self, Status> {
        Self::open(volume, host_nqn, Duration::ZERO)
    }

    /// The target drops the connection unless [`Self::keep_alive`] is called within `patience`.
    pub fn open(volume: &Volume, host_nqn: &str, patience: Duration) -> Result<Self, Status> {
        Self::with_limit(volume, host_nqn, patience, Duration::from_secs(120))
    }

    /// An answer that takes longer than `limit` counts as a lost connection.
    pub fn with_limit(
        volume: &Volume,
        host_nqn: &str,
        patience: Duration,
        limit: Duration,
    ) -> Result<Self, Status> {
        let queue = |number, controller, patience| {
            Queue::connect(volume, host_nqn, number, controller, [patience, limit])
        };
        let (mut admin, controller) = queue(0, u16::MAX, patience)?;
        // Property Set: enable the controller, with the usual sizes of queue entries.
        admin.run(
            command(0x7f, &[(1, 0), (11, 0x14), (12, 0x46_0001)]),
            &[],
            0,
        )?;
        Ok(Self {
            io: queue(1, controller, Duration::ZERO)?.0,
            admin,
        })
    }

    /// The serial number, and the namespace's UUID and NGUID descriptors.
    pub fn identity(&mut self) -> (String, Vec<u8>) {
        let controller = self
            .admin
            .run(command(6, &[(1, 0), (10, 1)]), &[], BLOCK)
            .unwrap()
            .1;
        let descriptors = self
            .admin
            .run(command(6, &[(10, 3)]), &[], BLOCK)
            .unwrap()
            .1;
        (
            String::from_utf8_lossy(&controller[4..24]).into(),
            descriptors[..40].to_vec(),
        )
    }

    pub fn keep_alive(&mut self) {
        assert!(self.is_alive());
    }

    pub fn is_alive(&mut self) -> bool {
        self.admin.run(command(0x18, &[(1, 0)]), &[], 0).is_ok()
    }

    pub fn size(&mut self) -> usize {
        let namespace = self.admin.run(command(6, &[]), &[], BLOCK).unwrap().1;
        dword(&namespace, 0) as usize * BLOCK
    }

    pub fn read(&mut self, offset: usize, length: usize) -> Result<Vec<u8>, Status> {
        let mut data = Vec::with_capacity(length);
        while data.len() < length {
            let piece = LARGEST_TRANSFER.min(length - data.len());
            data.extend(
                self.io
                    .run(block_command(2, offset + data.len(), piece, 0), &[], piece)?
                    .1,
            );
        }
        Ok(data)
    }

    pub fn write(&mut self, offset: usize, data: &[u8]) -> Result<(), Status> {
        self.write_with(offset, data, 0)
    }

    pub fn write_durably(&mut self, offset: usize, data: &[u8]) -> Result<(), Status> {
        self.write_with(offset, data, FORCE_UNIT_ACCESS)
    }

    fn write_with(&mut self, offset: usize, data: &[u8], flags: u32) -> Result<(), Status> {
        for (offset, piece) in (offset..)
            .step_by(LARGEST_TRANSFER)
            .zip(data.chunks(LARGEST_TRANSFER))
        {
            self.io
                .run(block_command(1, offset, piece.len(), flags), piece, 0)?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<(), Status> {
        self.io.run(command(0, &[]), &[], 0).map(drop)
    }

    pub fn write_zeroes(&mut self, offset: usize, length: usize) -> Result<(), Status> {
        self.io
            .run(block_command(8, offset, length, 0), &[], 0)
            .map(drop)
    }

    /// Takes offsets and lengths. The target works on all of them at once.
    pub fn trim(&mut self, ranges: &[(usize, usize)]) -> Result<(), Status> {
        let entry = |(offset, length): &(usize, usize)| {
            [((length / BLOCK) as u64) << 32, (offset / BLOCK) as u64]
        };
        let list: Vec<u8> = ranges
            .iter()
            .flat_map(entry)
            .flat_map(u64::to_le_bytes)
            .collect();
        self.io
            .run(
                command(9, &[(10, ranges.len() as u32 - 1), (11, 4)]),
                &list,
                0,
            )
            .map(drop)
    }

    /// The command for a write, to send through another initiator.
    pub fn write_command(offset: usize, length: usize, durable: bool) -> [u8; 64] {
        block_command(
            1,
            offset,
            length,
            if durable { FORCE_UNIT_ACCESS } else { 0 },
        )
    }
}

/// A command for namespace 1, with the given dwords set.
fn command(opcode: u8, dwords: &[(usize, u32)]) -> [u8; 64] {
    let mut bytes = [0; 64];
    for (index, value) in [(0, opcode.into()), (1, 1)].iter().chain(dwords) {
        bytes[index * 4..][..4].copy_from_slice(&value.to_le_bytes());
    }
    bytes
}

fn block_command(opcode: u8, offset: usize, length: usize, flags: u32) -> [u8; 64] {
    command(
        opcode,
        &[
            (10, (offset / BLOCK) as u32),
            (12, (length / BLOCK - 1) as u32 | flags),
        ],
    )
}

fn dword(bytes: &[u8], offset: usize) -> u32 {
    u32::from_le_bytes(bytes[offset..][..4].try_into().unwrap())
}

struct Queue(TcpStream);

/// The kinds of protocol data unit.
mod pdu {
    pub const HELLO: u8 = 0;
    pub const COMMAND: u8 = 4;
    pub const RESPONSE: u8 = 5;
    pub const DATA_OUT: u8 = 6;
    pub const DATA_IN: u8 = 7;
    pub const READY_FOR_DATA: u8 = 9;
    pub const LAST: u8 = 4;
    pub const SUCCESS: u8 = 8;
}

impl Queue {
    /// Returns the queue with its controller's id.
    fn connect(
        volume: &Volume,
        host_nqn: &str,
        queue: u32,
        controller: u16,
        [patience, limit]: [Duration; 2],
    ) -> Result<(Self, u16), Status> {
        let open = || {
            let mut this = Self(TcpStream::connect_timeout(&volume.address(), limit)?);
            this.0.set_nodelay(true)?;
            this.0.set_read_timeout(Some(limit))?;
            this.send(pdu::HELLO, 0, &[0; 120], &[])?;
            this.receive().map(|_| this)
        };
        let mut this = open().map_err(|_| DISCONNECTED)?;
        let mut data = [0; 1024];
        data[0] = 1;
        data[16..18].copy_from_slice(&controller.to_le_bytes());
        data[256..][..volume.nqn().len()].copy_from_slice(volume.nqn().as_bytes());
        data[512..][..host_nqn.len()].copy_from_slice(host_nqn.as_bytes());
        let (answer, _) = this.run(
            command(
                0x7f,
                &[
                    (1, 1),
                    (10, queue << 16),
                    (11, 31),
                    (12, patience.as_millis() as u32),
                ],
            ),
            &data,
            0,
        )?;
        Ok((this, answer as u16))
    }

    /// Returns the completion's first dword and the data that was read.
    fn run(
        &mut self,
        command: [u8; 64],
        out: &[u8],
        read: usize,
    ) -> Result<(u32, Vec<u8>), Status> {
        self.exchange(command, out, read)
            .unwrap_or(Err(DISCONNECTED))
    }

    fn exchange(
        &mut self,
        mut command: [u8; 64],
        out: &[u8],
        read: usize,
    ) -> io::Result<Result<(u32, Vec<u8>), Status>> {
        let inline = !out.is_empty() && out.len() <= BLOCK;
        command[1] = 0x40;
        command[32..36].copy_from_slice(&((out.len() + read) as u32).to_le_bytes());
        command[39] = if inline { 0x01 } else { 0x5a };
        self.send(pdu::COMMAND, 0, &command, if inline { out } else { &[] })?;
        let mut data = Vec::new();
        loop {
            let unit = self.receive()?;
            match unit[0] {
                pdu::READY_FOR_DATA => {
                    let wanted = &out[dword(&unit, 12) as usize..][..dword(&unit, 16) as usize];
                    self.send(pdu::DATA_OUT, pdu::LAST, &unit[8..24], wanted)?;
                }
                pdu::DATA_IN => {
                    data.extend_from_slice(&unit[unit[3].into()..]);
                    if unit[1] & pdu::SUCCESS != 0 {
                        return Ok(Ok((0, data)));
                    }
                }
                pdu::RESPONSE => {
                    let status = (dword(&unit, 20) >> 17 & 0x7ff) as Status;
                    return Ok(if status == 0 {
                        Ok((dword(&unit, 8), data))
                    } else {
                        Err(status)
                    });
                }
                other => panic!("the target sent a unit of kind {other}"),
            }
        }
    }

    fn send(&mut self, kind: u8, flags: u8, header: &[u8], data: &[u8]) -> io::Result<()> {
        let length = 8 + header.len() as u8;
        let start = [
            kind,
            flags,
            length,
            if data.is_empty() { 0 } else { length },
        ];
        let total = (u32::from(length) + data.len() as u32).to_le_bytes();
        self.0.write_all(&[&start, &total, header, data].concat())
    }

    fn receive(&mut self) -> io::Result<Vec<u8>> {
        let mut unit = vec![0; 8];
        self.0.read_exact(&mut unit)?;
        unit.resize(dword(&unit, 4) as usize, 0);
        self.0.read_exact(&mut unit[8..])?;
        Ok(unit)
    }
}
