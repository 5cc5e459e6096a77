//! XTS on 256-bit AES instructions. ISA-L goes from 128 bits straight to AVX-512, and so runs at half
//! speed on the processors in between, such as AMD's Zen 3.

use std::arch::x86_64::{
    __m256i, _mm256_aesdec_epi128, _mm256_aesdeclast_epi128, _mm256_aesenc_epi128,
    _mm256_aesenclast_epi128, _mm256_bslli_epi128, _mm256_bsrli_epi128, _mm256_clmulepi64_epi128,
    _mm256_set1_epi64x, _mm256_xor_si256,
};
use std::array;
use std::mem::transmute;

use super::RoundKeys;

/// Enough to keep the processor's AES units busy.
const VECTORS: usize = 8;
/// A unit's length must be a multiple of this.
pub const STRIDE: usize = VECTORS * size_of::<__m256i>();
/// What `x` to the 128th power comes to in XTS's field.
const REDUCTION: u8 = 0x87;

/// Two AES blocks.
type Pair = [u128; 2];

pub fn is_supported() -> bool {
    is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("vaes")
        && is_x86_feature_detected!("vpclmulqdq")
}

#[target_feature(enable = "avx2,vaes,vpclmulqdq")]
pub fn transform<const ENCRYPT: bool>(
    tweak_keys: &RoundKeys,
    keys: &RoundKeys,
    number: u64,
    unit: &mut [u8],
) {
    let [first] = aes::<true, 1>(tweak_keys, [vector([number.into(); 2])]);
    let mut next = pair(first)[0];
    let mut take = |_| {
        let doubled = (next << 1) ^ ((next >> 127) * u128::from(REDUCTION));
        std::mem::replace(&mut next, doubled)
    };
    let mut tweaks: [_; VECTORS] = array::from_fn(|_| vector(array::from_fn(&mut take)));
    for stride in unit.as_chunks_mut::<STRIDE>().0 {
        let stride = stride.as_mut_ptr().cast::<[__m256i; VECTORS]>();
        // SAFETY: a stride has the size of these vectors, and any bits are a valid vector.
        let mut blocks = unsafe { stride.read_unaligned() };
        mask(&mut blocks, &tweaks);
        blocks = aes::<ENCRYPT, VECTORS>(keys, blocks);
        mask(&mut blocks, &tweaks);
        // SAFETY: the stride is still borrowed, and a vector has no padding.
        unsafe { stride.write_unaligned(blocks) };
        for tweak in &mut tweaks {
            *tweak = sixteen_blocks_on(*tweak);
        }
    }
}

#[inline]
#[target_feature(enable = "avx2,vaes")]
fn aes<const ENCRYPT: bool, const N: usize>(
    keys: &RoundKeys,
    mut blocks: [__m256i; N],
) -> [__m256i; N] {
    let keys = keys.as_chunks().0;
    let key = |round: usize| vector([u128::from_le_bytes(keys[round]); 2]);
    mask(&mut blocks, &[key(0); N]);
    for round in 1..14 {
        for block in &mut blocks {
            *block = if ENCRYPT {
                _mm256_aesenc_epi128(*block, key(round))
            } else {
                _mm256_aesdec_epi128(*block, key(round))
            };
        }
    }
    for block in &mut blocks {
        *block = if ENCRYPT {
            _mm256_aesenclast_epi128(*block, key(14))
        } else {
            _mm256_aesdeclast_epi128(*block, key(14))
        };
    }
    blocks
}

#[inline]
#[target_feature(enable = "avx2")]
fn mask<const N: usize>(blocks: &mut [__m256i; N], masks: &[__m256i; N]) {
    for (block, mask) in blocks.iter_mut().zip(masks) {
        *block = _mm256_xor_si256(*block, *mask);
    }
}

/// Multiplies by `x` to the 16th power: a shift by two bytes, and what falls off is reduced.
#[inline]
#[target_feature(enable = "avx2,vpclmulqdq")]
fn sixteen_blocks_on(tweaks: __m256i) -> __m256i {
    let overflow = _mm256_bsrli_epi128::<14>(tweaks);
    let reduced = _mm256_clmulepi64_epi128::<0>(overflow, _mm256_set1_epi64x(REDUCTION.into()));
    _mm256_xor_si256(_mm256_bslli_epi128::<2>(tweaks), reduced)
}

fn vector(pair: Pair) -> __m256i {
    // SAFETY: the sizes are equal, and any bits are a valid vector.
    unsafe { transmute(pair) }
}

fn pair(vector: __m256i) -> Pair {
    // SAFETY: the sizes are equal, and any bits are a valid number.
    unsafe { transmute(vector) }
}
