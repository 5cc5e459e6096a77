//! AES-256-XTS, from the ISA-L that SPDK brings.

mod vaes;

use std::ffi::{c_int, c_void};

use crate::{Errno, Result, sys};

type RoundKeys = [u8; 16 * 15];
type Transform =
    unsafe extern "C" fn(*const u8, *const u8, *const u8, u64, *const c_void, *mut c_void) -> c_int;

pub struct Xts {
    encrypt: RoundKeys,
    decrypt: RoundKeys,
    tweak: RoundKeys,
    /// Never unless the processor supports [`vaes`].
    uses_vaes: bool,
}

impl Xts {
    /// Takes the key for data, then the key for tweaks.
    pub fn new([data, tweak]: &[[u8; 32]; 2]) -> Result<Self> {
        if !is_x86_feature_detected!("aes") {
            return Err(Errno::EOPNOTSUPP);
        }
        let expand = |key: &[u8; 32]| {
            let (mut encrypt, mut decrypt): (RoundKeys, RoundKeys) = ([0; _], [0; _]);
            // SAFETY: AES-256 has a key of 32 bytes and 15 round keys of 16.
            succeeded(unsafe {
                sys::isal_aes_keyexp_256(key.as_ptr(), encrypt.as_mut_ptr(), decrypt.as_mut_ptr())
            })
            .map(|()| (encrypt, decrypt))
        };
        let (encrypt, decrypt) = expand(data)?;
        Ok(Self {
            encrypt,
            decrypt,
            tweak: expand(tweak)?.0,
            uses_vaes: vaes::is_supported() && !is_x86_feature_detected!("avx512f"),
        })
    }

    pub fn encrypt(&self, number: u64, unit: &mut [u8]) -> Result<()> {
        self.apply::<true>(number, unit)
    }

    pub fn decrypt(&self, number: u64, unit: &mut [u8]) -> Result<()> {
        self.apply::<false>(number, unit)
    }

    fn apply<const ENCRYPT: bool>(&self, number: u64, unit: &mut [u8]) -> Result<()> {
        let (transform, keys): (Transform, _) = if ENCRYPT {
            (sys::isal_aes_xts_enc_256_expanded_key, &self.encrypt)
        } else {
            (sys::isal_aes_xts_dec_256_expanded_key, &self.decrypt)
        };
        if self.uses_vaes && unit.len().is_multiple_of(vaes::STRIDE) {
            // SAFETY: `uses_vaes` is set only where the processor has the instructions.
            unsafe { vaes::transform::<ENCRYPT>(&self.tweak, keys, number, unit) };
            return Ok(());
        }
        let tweak = u128::from(number).to_le_bytes();
        let (length, bytes) = (unit.len() as u64, unit.as_mut_ptr().cast::<c_void>());
        // SAFETY: the keys are expanded, the tweak has 16 bytes, and ISA-L checks the length and
        // may work in place.
        succeeded(unsafe {
            transform(
                self.tweak.as_ptr(),
                keys.as_ptr(),
                tweak.as_ptr(),
                length,
                bytes,
                bytes,
            )
        })
    }
}

fn succeeded(status: c_int) -> Result<()> {
    (status == 0).then_some(()).ok_or(Errno::EINVAL)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Vector 10 of IEEE 1619.
    #[test]
    fn it_gives_the_standard_ciphertext() {
        let key = |digits: &str| {
            std::array::from_fn(|index| u8::from_str_radix(&digits[2 * index..][..2], 16).unwrap())
        };
        let xts = Xts::new(&[
            key("2718281828459045235360287471352662497757247093699959574966967627"),
            key("3141592653589793238462643383279502884197169399375105820974944592"),
        ])
        .unwrap();
        let plain: Vec<u8> = (0..=255).chain(0..=255).collect();
        let mut unit = plain.clone();
        xts.encrypt(0xff, &mut unit).unwrap();
        assert_eq!(unit[..8], [0x1c, 0x3b, 0x3a, 0x10, 0x2f, 0x77, 0x03, 0x86]);
        xts.decrypt(0xff, &mut unit).unwrap();
        assert_eq!(unit, plain);
    }

    /// A drive may move to a host with another processor.
    #[test]
    fn the_vaes_code_agrees_with_isal() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let key = [(); 2].map(|()| std::array::from_fn(|_| random.u8(..)));
            let [vaes, isal] = [vaes::is_supported(), false].map(|uses_vaes| Xts {
                uses_vaes,
                ..Xts::new(&key).unwrap()
            });
            let (number, mut plain) = (random.u64(..), vec![0; 4096]);
            random.fill(&mut plain);
            let (mut ours, mut theirs) = (plain.clone(), plain.clone());
            vaes.encrypt(number, &mut ours).unwrap();
            isal.encrypt(number, &mut theirs).unwrap();
            assert_eq!(ours, theirs);
            vaes.decrypt(number, &mut theirs).unwrap();
            assert_eq!(theirs, plain);
        }
    }
}
