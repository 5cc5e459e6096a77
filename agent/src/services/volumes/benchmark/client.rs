//! Just enough of an NVMe/TCP host to write one block at a time.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

pub const BLOCK: u64 = 4096;
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(10);

/// The kinds of protocol data unit.
const IC_REQ: u8 = 0;
const COMMAND: u8 = 4;
const RESPONSE: u8 = 5;

const WRITE: u32 = 1;
const FABRICS: u32 = 0x7f;
const ANY_CONTROLLER: u16 = u16::MAX;

pub struct Client {
    /// The controller lasts as long as this.
    _admin: Queue,
    io: Queue,
}

impl Client {
    pub fn connect(address: SocketAddr, subsystem: &str, host: &str) -> io::Result<Self> {
        let mut admin = Queue::open(address)?;
        let controller = admin.connect(0, ANY_CONTROLLER, subsystem, host)?;
        // Property Set: enable the controller, with the usual sizes of queue entries.
        admin.run(FABRICS, &[(11, 0x14), (12, 0x46_0001)], &[])?;
        let mut io = Queue::open(address)?;
        io.connect(1, controller, subsystem, host)?;
        Ok(Self { _admin: admin, io })
    }

    pub fn write(&mut self, block: u64) -> io::Result<()> {
        let block = block.try_into().map_err(io::Error::other)?;
        (self.io.run(WRITE, &[(1, 1), (10, block)], &[0xa5; 4096])).map(drop)
    }
}

struct Queue(TcpStream);

impl Queue {
    fn open(address: SocketAddr) -> io::Result<Self> {
        let mut stream = TcpStream::connect_timeout(&address, RESPONSE_TIMEOUT)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(RESPONSE_TIMEOUT))?;
        stream.set_write_timeout(Some(RESPONSE_TIMEOUT))?;
        let mut init = [0; 128];
        init[..5].copy_from_slice(&[IC_REQ, 0, 128, 0, 128]);
        stream.write_all(&init)?;
        stream.read_exact(&mut init)?;
        Ok(Self(stream))
    }

    /// Gives the controller's id.
    fn connect(
        &mut self,
        queue: u32,
        controller: u16,
        subsystem: &str,
        host: &str,
    ) -> io::Result<u16> {
        let mut data = [0; 1024];
        data[0] = 1;
        data[16..18].copy_from_slice(&controller.to_le_bytes());
        (&mut data[256..512]).write_all(subsystem.as_bytes())?;
        (&mut data[512..768]).write_all(host.as_bytes())?;
        self.run(FABRICS, &[(1, 1), (10, queue << 16), (11, 31)], &data)
    }

    /// Sends a command with these dwords and its data in the capsule, and gives its result.
    fn run(&mut self, opcode: u32, dwords: &[(usize, u32)], data: &[u8]) -> io::Result<u16> {
        let length = u32::try_from(data.len()).map_err(io::Error::other)?;
        let mut command = [0; 16];
        // One scatter-gather entry, which points into the capsule.
        (command[0], command[8], command[9]) = (opcode | 0x4000, length, 1 << 24);
        for &(index, value) in dwords {
            command[index] = value;
        }
        let mut pdu = vec![COMMAND, 0, 72, if data.is_empty() { 0 } else { 72 }];
        pdu.extend((72 + length).to_le_bytes());
        pdu.extend(command.into_iter().flat_map(u32::to_le_bytes));
        pdu.extend(data);
        self.0.write_all(&pdu)?;
        let mut response = [0; 24];
        self.0.read_exact(&mut response)?;
        match (
            response[0],
            u16::from_le_bytes([response[22], response[23]]) >> 1 & 0x7ff,
        ) {
            (RESPONSE, 0) => Ok(u16::from_le_bytes([response[8], response[9]])),
            (RESPONSE, status) => Err(io::Error::other(format!("NVMe status {status:#x}"))),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }
}
