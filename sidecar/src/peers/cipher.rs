//! Authenticates and encrypts a connection with the Noise protocol. Nothing here does I/O.
//!
//! The mirror's secret is the pre-shared key, and each connection adds keys of its own, so a secret
//! that leaks later opens no recording. Then come records: two bytes of length, big-endian, and a
//! Noise message. A record holds many small frames, or a part of a large one.

use std::io;

use snow::{Builder, HandshakeState, TransportState};

use super::buffer::Buffer;
use super::x25519::Resolver;

const NOISE: &str = "Noise_NNpsk0_25519_AESGCM_SHA256";
const TAG: usize = 16;
/// The most that one record carries.
pub const RECORD_PAYLOAD: usize = u16::MAX as usize - TAG;
/// No key covers more than 4 GiB, which is far inside the bounds of AES-GCM.
const RECORDS_PER_KEY: u64 = 1 << 16;

/// The secret that a mirror's legs share.
pub type Secret = [u8; 32];
/// A public key and a tag.
pub type KeyShare = [u8; 32 + TAG];
/// The tag of an empty message. A recorded [`KeyShare`] can be sent again, but this cannot.
pub type Confirmation = [u8; TAG];

#[derive(Debug, thiserror::Error)]
pub enum CipherError {
    #[error("the peer has another secret, or the bytes were altered on their way")]
    Forged,
    #[error("the Noise protocol has failed: {0}")]
    Noise(snow::Error),
}

impl From<snow::Error> for CipherError {
    fn from(error: snow::Error) -> Self {
        match error {
            snow::Error::Decrypt => Self::Forged,
            error => Self::Noise(error),
        }
    }
}

impl From<CipherError> for io::Error {
    fn from(error: CipherError) -> Self {
        Self::new(io::ErrorKind::InvalidData, error)
    }
}

/// The caller's side of a handshake that awaits the callee's share.
pub struct Initiator(HandshakeState);

/// The callee's side of a handshake that awaits the confirmation.
pub struct Responder(TransportState);

pub struct Cipher(TransportState);

/// The handshake fails unless both sides have the same `hello`.
fn builder<'a>(secret: &'a Secret, hello: &'a [u8]) -> Result<Builder<'a>, snow::Error> {
    Builder::with_resolver(NOISE.parse()?, Box::new(Resolver))
        .psk(0, secret)?
        .prologue(hello)
}

impl Initiator {
    pub fn begin(secret: &Secret, hello: &[u8]) -> Result<(Self, KeyShare), CipherError> {
        let (mut state, mut share) = (builder(secret, hello)?.build_initiator()?, [0; _]);
        state.write_message(&[], &mut share)?;
        Ok((Self(state), share))
    }

    pub fn finish(mut self, share: &KeyShare) -> Result<(Cipher, Confirmation), CipherError> {
        self.0.read_message(share, &mut [])?;
        let (mut state, mut confirmation) = (self.0.into_transport_mode()?, [0; _]);
        state.write_message(&[], &mut confirmation)?;
        Ok((Cipher(state), confirmation))
    }
}

impl Responder {
    pub fn begin(
        secret: &Secret,
        hello: &[u8],
        share: &KeyShare,
    ) -> Result<(Self, KeyShare), CipherError> {
        let (mut state, mut own) = (builder(secret, hello)?.build_responder()?, [0; _]);
        state.read_message(share, &mut [])?;
        state.write_message(&[], &mut own)?;
        Ok((Self(state.into_transport_mode()?), own))
    }

    pub fn finish(mut self, confirmation: &Confirmation) -> Result<Cipher, CipherError> {
        self.0.read_message(confirmation, &mut [])?;
        Ok(Cipher(self.0))
    }
}

impl Cipher {
    pub fn encrypt(&mut self, plain: &[u8], records: &mut Buffer) -> Result<(), CipherError> {
        for payload in plain.chunks(RECORD_PAYLOAD) {
            let length = u16::try_from(payload.len() + TAG).map_err(|_| snow::Error::Input)?;
            let (prefix, message) = records.spare(2 + usize::from(length)).split_at_mut(2);
            prefix.copy_from_slice(&length.to_be_bytes());
            let written = self.0.write_message(payload, message)?;
            records.advance(2 + written);
            if self.0.sending_nonce().is_multiple_of(RECORDS_PER_KEY) {
                self.0.rekey_outgoing();
            }
        }
        Ok(())
    }

    /// Takes the whole records out of `records`. After an error the connection must end.
    pub fn decrypt(&mut self, records: &mut Buffer, plain: &mut Buffer) -> Result<(), CipherError> {
        let mut rest = records.bytes();
        while let Some((length, after)) = rest.split_first_chunk()
            && let Some((message, after)) =
                after.split_at_checked(u16::from_be_bytes(*length).into())
        {
            // With room for the tag too, it is decrypted in place.
            let read = self.0.read_message(message, plain.spare(message.len()))?;
            plain.advance(read);
            if self.0.receiving_nonce().is_multiple_of(RECORDS_PER_KEY) {
                self.0.rekey_incoming();
            }
            rest = after;
        }
        records.keep_last(rest.len());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: Secret = [1; 32];

    fn pair() -> (Cipher, Cipher) {
        let (initiator, share) = Initiator::begin(&SECRET, b"hello").unwrap();
        let (responder, share) = Responder::begin(&SECRET, b"hello", &share).unwrap();
        let (caller, confirmation) = initiator.finish(&share).unwrap();
        (caller, responder.finish(&confirmation).unwrap())
    }

    fn encrypt(cipher: &mut Cipher, plain: &[u8]) -> Vec<u8> {
        let mut records = Buffer::default();
        cipher.encrypt(plain, &mut records).unwrap();
        records.bytes().to_vec()
    }

    /// Gives what came out, and whether all was accepted. The bytes arrive `step` at a time.
    fn decrypt(cipher: &mut Cipher, wire: &[u8], step: usize) -> (Vec<u8>, bool) {
        let (mut records, mut plain) = (Buffer::default(), Buffer::default());
        let is_accepted = wire.chunks(step).all(|part| {
            records.spare(part.len())[..part.len()].copy_from_slice(part);
            records.advance(part.len());
            cipher.decrypt(&mut records, &mut plain).is_ok()
        });
        (plain.bytes().to_vec(), is_accepted)
    }

    #[test]
    fn any_length_arrives_however_it_is_cut_and_shows_nothing_on_the_way() {
        let (mut caller, mut callee) = pair();
        for length in [1, RECORD_PAYLOAD, RECORD_PAYLOAD + 1, 10 * RECORD_PAYLOAD] {
            let plain: Vec<_> = b"in plain".iter().copied().cycle().take(length).collect();
            for step in [7, 1 << 20] {
                let wire = encrypt(&mut caller, &plain);
                assert_eq!(wire.len(), length + 18 * length.div_ceil(RECORD_PAYLOAD));
                assert!(!wire.windows(8).any(|it| it == b"in plain"));
                assert!(decrypt(&mut callee, &wire, step) == (plain.clone(), true));
            }
        }
    }

    #[test]
    fn no_flipped_or_injected_byte_gets_through() {
        for at in 0..2 + 4 + TAG {
            for injects in [false, true] {
                let (mut caller, mut callee) = pair();
                let mut wire = encrypt(&mut caller, b"data");
                match injects {
                    true => wire.insert(at, !wire[at]),
                    false => wire[at] ^= 1,
                }
                // A length that has grown is found out once that much has come.
                wire.extend(encrypt(&mut caller, &[0; RECORD_PAYLOAD]));
                assert_eq!(decrypt(&mut callee, &wire, 1 << 20), (vec![], false));
            }
        }
    }

    #[test]
    fn no_record_counts_twice_out_of_turn_or_on_another_connection() {
        let (mut caller, mut callee) = pair();
        let [first, _, third] = [b"1", b"2", b"3"].map(|it| encrypt(&mut caller, it));
        assert!(!decrypt(&mut pair().1, &first, 99).1);
        assert!(!decrypt(&mut caller, &first, 99).1);
        assert_eq!(decrypt(&mut callee, &first, 99), (b"1".to_vec(), true));
        assert!(!decrypt(&mut callee, &first, 99).1);
        assert!(!decrypt(&mut callee, &third, 99).1);
    }

    #[test]
    fn a_handshake_needs_the_same_secret_and_hello_and_cannot_be_replayed() {
        let (initiator, share) = Initiator::begin(&SECRET, b"hello").unwrap();
        assert!(Responder::begin(&[2; 32], b"hello", &share).is_err());
        assert!(Responder::begin(&SECRET, b"hullo", &share).is_err());
        let answer = || Responder::begin(&SECRET, b"hello", &share).unwrap();
        let (_, recorded) = answer();
        let (_, confirmation) = initiator.finish(&recorded).unwrap();
        assert!(answer().0.finish(&confirmation).is_err());
        let (again, _) = Initiator::begin(&SECRET, b"hello").unwrap();
        assert!(again.finish(&recorded).is_err());
    }

    #[test]
    fn a_key_is_changed_after_its_last_record() {
        let (mut caller, mut callee) = pair();
        // The confirmation was the first.
        for _ in 2..2 * RECORDS_PER_KEY {
            assert!(decrypt(&mut callee, &encrypt(&mut caller, b"x"), 99).1);
        }
        let [last, next] = [b"x"; 2].map(|it| encrypt(&mut caller, it));
        callee.0.read_message(&last[2..], &mut [0]).unwrap();
        assert!(!decrypt(&mut callee, &next, 99).1);
        callee.0.rekey_incoming();
        assert!(decrypt(&mut callee, &next, 99).1);
    }
}
