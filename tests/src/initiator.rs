//! A small NVMe/TCP client, for what SPDK's tools cannot do: exact trims, status codes, and
//! thousands of connections in a test. Its own calls wait for their answers, and
//! [`Initiator::add_queue`] gives a queue that takes many commands at once.

use std::time::Duration;

use crate::queue::{Command, Login, Queue, Refusal, Status, block_command, command, dword};
use crate::{BLOCK, Volume};

pub const CAPACITY_EXCEEDED: Status = 0x81;
pub const UNRECOVERED_READ_ERROR: Status = 0x281;

const LARGEST_TRANSFER: usize = 128 << 10;
const FORCE_UNIT_ACCESS: u32 = 1 << 30;
/// With the usual sizes of queue entries.
const ENABLED: u32 = 0x46_0001;
const SHUT_DOWN: u32 = 1 << 14;

pub struct Initiator {
    pub admin: Queue,
    pub io: Queue,
    login: Login,
    queues: u32,
}

impl Initiator {
    #[track_caller]
    pub fn connect(volume: &Volume) -> Self {
        Self::connect_as(volume, "nqn.2026-12.internal.davit:test-client").unwrap()
    }

    pub fn connect_as(volume: &Volume, host_nqn: &str) -> Result<Self, Status> {
        Self::open(volume, host_nqn, Duration::ZERO)
    }

    /// The target drops the connection unless [`Self::keep_alive`] is called within `keep_alive_timeout`.
    pub fn open(
        volume: &Volume,
        host_nqn: &str,
        keep_alive_timeout: Duration,
    ) -> Result<Self, Status> {
        Self::with_limit(
            volume,
            host_nqn,
            keep_alive_timeout,
            Duration::from_secs(120),
        )
    }

    /// An answer that takes longer than `limit` counts as a lost connection.
    pub fn with_limit(
        volume: &Volume,
        host_nqn: &str,
        keep_alive_timeout: Duration,
        limit: Duration,
    ) -> Result<Self, Status> {
        let login = Login {
            keep_alive_timeout,
            limit,
            ..Login::new(volume, host_nqn)
        };
        Self::log_in(login).map_err(|refusal| refusal.status)
    }

    /// Like [`Self::connect_as`], but a refusal says whether the host may try again.
    pub fn log_in(mut login: Login) -> Result<Self, Refusal> {
        let admin = Self::admin_queue(&mut login)?;
        Ok(Self {
            io: Queue::connect(&login, 1)?.0,
            admin,
            login,
            queues: 1,
        })
    }

    /// Connects and enables a controller, and notes its id in `login`.
    pub fn admin_queue(login: &mut Login) -> Result<Queue, Refusal> {
        let mut admin;
        (admin, login.controller) = Queue::connect(login, 0)?;
        admin.exchange(configure(ENABLED), &[], 0).result()?;
        Ok(admin)
    }

    /// A controller has room for three of these.
    pub fn add_queue(&mut self) -> Result<Queue, Refusal> {
        self.queues += 1;
        Queue::connect(&self.login, self.queues).map(|(queue, _)| queue)
    }

    /// Waits until the target has taken the shutdown, which dropping it does not.
    pub fn disconnect(mut self) {
        (self.admin.run(configure(ENABLED | SHUT_DOWN), &[], 0)).unwrap();
    }

    /// Closes the sockets without a shutdown, as a host does that will reconnect.
    pub fn vanish(self) {
        self.io.close();
        self.admin.close();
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
        let namespace = self.namespace();
        (dword(&namespace, 0) as usize | (dword(&namespace, 4) as usize) << 32) * BLOCK
    }

    /// The answer to Identify Namespace.
    pub fn namespace(&mut self) -> Vec<u8> {
        self.admin.run(command(6, &[]), &[], BLOCK).unwrap().1
    }

    pub fn turn_write_cache_off(&mut self) {
        let set_feature = command(9, &[(1, 0), (10, 6), (11, 0)]);
        self.admin.run(set_feature, &[], 0).unwrap();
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

    /// A quiet volume's first write is flushed with the record that it has unflushed ones.
    pub fn write_unflushed(&mut self, offset: usize, data: &[u8]) {
        self.write(offset, &[0xee; BLOCK]).unwrap();
        self.write(offset, data).unwrap();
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

/// Shuts the controller down, as `nvme disconnect` does.
impl Drop for Initiator {
    fn drop(&mut self) {
        self.admin.submit(configure(ENABLED | SHUT_DOWN), &[], 0);
    }
}

/// Property Set, of the controller's configuration.
fn configure(value: u32) -> Command {
    command(0x7f, &[(1, 0), (11, 0x14), (12, value)])
}
