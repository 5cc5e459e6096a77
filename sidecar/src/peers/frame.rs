//! What peers send each other inside the cipher's records: four bytes of length, little-endian, and
//! then a frame in postcard's encoding. A change of it raises `PEER_PROTOCOL`.

use std::io;

use davit_mirror::{Command, Extent, Message, Output, REGION_SIZE, ToHead, ToLeg};
use serde::{Deserialize, Serialize};

use super::payload::{Digest, Payload};

/// The longest has the bitmap of the largest volume, which takes up to 8 MiB.
const MAX_FRAME_LENGTH: u64 = 3 * REGION_SIZE;

#[derive(Debug, Serialize, Deserialize)]
pub enum Frame {
    Message(Message<Payload>),
    DigestRequest { serial: u64, extent: Extent },
    DigestReply { serial: u64, digest: RegionDigest },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RegionDigest {
    /// A leg that cannot be read has none.
    pub digest: Option<Digest>,
    /// The leg has no data between the region and this byte.
    pub next_used: u64,
}

impl Frame {
    /// Whether a head sends this frame. The rest are replies.
    pub fn is_request(&self) -> bool {
        matches!(
            self,
            Self::Message(Message::ToLeg(_)) | Self::DigestRequest { .. }
        )
    }

    /// Other frames overtake bulk frames, so that no lease waits for data.
    pub fn is_bulk(&self) -> bool {
        matches!(
            self,
            Self::Message(
                Message::ToLeg(ToLeg::Call {
                    command: Command::Write(_),
                    ..
                }) | Message::ToHead(ToHead::Replied {
                    result: Ok(Output::Data(_)),
                    ..
                })
            )
        )
    }

    pub fn append_to(&self, bytes: &mut Vec<u8>) -> io::Result<()> {
        let start = bytes.len();
        bytes.extend([0; 4]);
        postcard::to_io(self, &mut *bytes).map_err(io::Error::other)?;
        let length = u32::try_from(bytes.len() - start - 4).map_err(io::Error::other)?;
        bytes[start..start + 4].copy_from_slice(&length.to_le_bytes());
        Ok(())
    }

    /// Takes the first frame off `bytes`, if all of it is there.
    pub fn take_from(bytes: &mut &[u8]) -> io::Result<Option<Self>> {
        let Some((length, rest)) = bytes.split_first_chunk() else {
            return Ok(None);
        };
        let length = u32::from_le_bytes(*length);
        if u64::from(length) > MAX_FRAME_LENGTH {
            return Err(io::Error::other("a frame is too long"));
        }
        let Some((frame, rest)) = rest.split_at_checked(length as usize) else {
            return Ok(None);
        };
        *bytes = rest;
        postcard::from_bytes(frame)
            .map(Some)
            .map_err(io::Error::other)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use davit_mirror::*;
    use davit_types::membership::*;
    use uuid::Uuid;

    use super::*;

    fn samples() -> Vec<Frame> {
        let (session, job) = (Token { run: 1, serial: 2 }, JobId(3));
        let (extent, bitmap) = (Extent::new(0..4).unwrap(), RegionSet::from_words(&[5]));
        let id = SnapshotId {
            epoch: 6,
            uuid: Uuid::from_u128(7),
            size: 8,
        };
        let (node, states) = (
            Uuid::from_u128(9),
            [LegState::InSync, LegState::Syncing, LegState::Out],
        );
        let legs = (0..)
            .zip(states)
            .map(|(slot, state)| Leg { node, slot, state });
        let membership = Arc::new(Membership {
            epoch: 10,
            head: node,
            legs: legs.collect(),
            size: 11,
            snapshots: vec![id],
            gaps: vec![Gap {
                after: 1,
                before: 5,
                legs: vec![node],
            }],
        });
        let commands = [
            Command::Read {
                extent,
                view: View::Snapshot(id),
                past_damage: true,
            },
            Command::Write(Write {
                extent,
                data: Payload::of(b"data"),
                durable: true,
                atomic: true,
            }),
            Command::Flush,
            Command::MarkClean,
            Command::ClearBits(bitmap.clone()),
            Command::Snapshot(id),
            Command::FindChange(Search {
                from: Region(14),
                view: View::Live,
                since: Some(id),
            }),
        ];
        let results = [
            Ok(Output::Data(Payload::zeros())),
            Ok(Output::Change(Region(14))),
            Ok(Output::None),
            Err(DriveError::Full),
            Err(DriveError::Io),
        ];
        let to_leg = [
            ToLeg::Open {
                attempt: session,
                membership: membership.clone(),
            },
            ToLeg::Renew {
                session,
                epoch: 10,
                membership: Some(membership.clone()),
                loss: Some(LossId(15)),
            },
            ToLeg::Release { after: session },
        ];
        let stored = Stored {
            epoch: 10,
            size: 11,
            loss: LossId(15),
        };
        let to_head = [
            ToHead::Opened {
                attempt: session,
                session,
                bitmap,
                clean: true,
                stored,
                snapshots: vec![id],
            },
            ToHead::Renewed { session, stored },
            ToHead::Closed { session },
        ];
        let calls = commands.map(|command| ToLeg::Call {
            session,
            job,
            command,
        });
        let answers = results.map(|result| ToHead::Replied {
            session,
            job,
            result,
        });
        (to_leg.into_iter().chain(calls).map(Message::ToLeg))
            .chain(to_head.into_iter().chain(answers).map(Message::ToHead))
            .chain([Message::NewMembership(membership)])
            .map(Frame::Message)
            .chain([
                Frame::DigestRequest { serial: 12, extent },
                Frame::DigestReply {
                    serial: 12,
                    digest: RegionDigest {
                        digest: Some([13; 32]),
                        next_used: 16,
                    },
                },
            ])
            .collect()
    }

    #[test]
    fn version_2_of_the_wire_stays_as_it_is() {
        assert_eq!(davit_sidecar_protocol::PEER_PROTOCOL, 2);
        let mut written = Vec::new();
        samples()
            .iter()
            .for_each(|it| it.append_to(&mut written).unwrap());
        let mut fixture = &include_bytes!("../../fixtures/frames-v2.bin")[..];
        assert_eq!(written, fixture);
        for sample in samples() {
            let read = Frame::take_from(&mut fixture).unwrap().unwrap();
            assert_eq!(format!("{read:?}"), format!("{sample:?}"));
        }
    }

    #[test]
    fn half_a_frame_waits_and_a_bad_one_is_refused() {
        assert!(
            Frame::take_from(&mut &[4, 0, 0, 0, 1, 12][..])
                .unwrap()
                .is_none()
        );
        assert!(Frame::take_from(&mut &[0xff; 4][..]).is_err());
        // Its extent ends before it starts.
        assert!(Frame::take_from(&mut &[4, 0, 0, 0, 1, 12, 9, 4][..]).is_err());
    }
}
