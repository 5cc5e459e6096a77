//! ring's X25519 for snow, which takes all else from ring by itself.
//!
//! ring's private keys are ephemeral: they cannot be set or read, and serve one agreement. The
//! Noise pattern NN asks no more of them.

use std::sync::Mutex;

use ring::agreement::{EphemeralPrivateKey, UnparsedPublicKey, X25519, agree_ephemeral};
use ring::rand::SystemRandom;
use snow::Error;
use snow::params::{CipherChoice, DHChoice, HashChoice};
use snow::resolvers::{CryptoResolver, RingResolver};
use snow::types::{Cipher, Dh, Hash, Random};

const LENGTH: usize = 32;

pub struct Resolver;

#[derive(Default)]
struct KeyPair {
    private: Mutex<Option<EphemeralPrivateKey>>,
    public: [u8; LENGTH],
}

impl CryptoResolver for Resolver {
    fn resolve_rng(&self) -> Option<Box<dyn Random>> {
        RingResolver.resolve_rng()
    }

    fn resolve_dh(&self, choice: &DHChoice) -> Option<Box<dyn Dh>> {
        (*choice == DHChoice::Curve25519).then(|| Box::<KeyPair>::default() as _)
    }

    fn resolve_hash(&self, choice: &HashChoice) -> Option<Box<dyn Hash>> {
        RingResolver.resolve_hash(choice)
    }

    fn resolve_cipher(&self, choice: &CipherChoice) -> Option<Box<dyn Cipher>> {
        RingResolver.resolve_cipher(choice)
    }
}

impl Dh for KeyPair {
    fn name(&self) -> &'static str {
        "25519"
    }

    fn pub_len(&self) -> usize {
        LENGTH
    }

    fn priv_len(&self) -> usize {
        LENGTH
    }

    /// A pattern with static keys would fail at its agreement.
    fn set(&mut self, _: &[u8]) {
        *self = Self::default();
    }

    fn generate(&mut self, _: &mut dyn Random) -> Result<(), Error> {
        let private = EphemeralPrivateKey::generate(&X25519, &SystemRandom::new());
        let private = private.map_err(|_| Error::Rng)?;
        let public = private.compute_public_key().map_err(|_| Error::Dh)?;
        self.public = public.as_ref().try_into().map_err(|_| Error::Dh)?;
        self.private = Mutex::new(Some(private));
        Ok(())
    }

    fn pubkey(&self) -> &[u8] {
        &self.public
    }

    fn privkey(&self) -> &[u8] {
        &[]
    }

    /// snow pads `peer` and `out` to the length of the longest curve.
    fn dh(&self, peer: &[u8], out: &mut [u8]) -> Result<(), Error> {
        let private = self.private.lock().ok().and_then(|mut it| it.take());
        let (Some(private), Some(peer), Some(out)) =
            (private, peer.get(..LENGTH), out.get_mut(..LENGTH))
        else {
            return Err(Error::Dh);
        };
        let peer = UnparsedPublicKey::new(&X25519, peer);
        agree_ephemeral(private, &peer, |shared| out.copy_from_slice(shared)).map_err(|_| Error::Dh)
    }
}
