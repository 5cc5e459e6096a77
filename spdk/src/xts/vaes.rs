//! XTS on 256-bit AES instructions. ISA-L goes from 128 bits straight to AVX-512, and so is
//! slower on the processors in between, such as AMD's Zen 3.

use std::arch::x86_64::{
    __m256i, _mm_loadu_si128, _mm256_aesdec_epi128, _mm256_aesdeclast_epi128, _mm256_aesenc_epi128,
    _mm256_aesenclast_epi128, _mm256_broadcastsi128_si256, _mm256_bslli_epi128,
    _mm256_clmulepi64_epi128, _mm256_set1_epi64x, _mm256_setr_epi64x, _mm256_sllv_epi64,
    _mm256_srlv_epi64, _mm256_sub_epi64, _mm256_xor_si256,
};

use super::RoundKeys;

/// Enough to keep the processor's AES units busy.
const VECTORS: usize = 8;
/// A unit's length must be a multiple of this.
pub const STRIDE: usize = VECTORS * size_of::<__m256i>();
/// What `x` to the 128th power comes to in XTS's field.
const REDUCTION: i64 = 0x87;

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
    let mut tweaks =
        [aes::<true, 1>(tweak_keys, [twice(&u128::from(number).to_le_bytes())])[0]; VECTORS];
    for (tweak, block) in tweaks.iter_mut().zip((0..).step_by(2)) {
        *tweak = advanced(
            *tweak,
            _mm256_setr_epi64x(block, block, block + 1, block + 1),
        );
    }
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
            *tweak = advanced(*tweak, _mm256_set1_epi64x(2 * VECTORS as i64));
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
    let key = |round: usize| twice(&keys[round]);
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

/// The tweaks of so many blocks further on: a shift of each 128 bits, and what falls off is reduced.
#[inline]
#[target_feature(enable = "avx2,vpclmulqdq")]
fn advanced(tweaks: __m256i, blocks: __m256i) -> __m256i {
    let carries = _mm256_srlv_epi64(tweaks, _mm256_sub_epi64(_mm256_set1_epi64x(64), blocks));
    let shifted = _mm256_xor_si256(
        _mm256_sllv_epi64(tweaks, blocks),
        _mm256_bslli_epi128::<8>(carries),
    );
    _mm256_xor_si256(
        shifted,
        _mm256_clmulepi64_epi128::<1>(carries, _mm256_set1_epi64x(REDUCTION)),
    )
}

/// Not by way of `u128`, which compilers then keep in ordinary registers, at a fifth of the speed.
#[inline]
#[target_feature(enable = "avx2")]
fn twice(block: &[u8; 16]) -> __m256i {
    // SAFETY: it reads the block's 16 bytes, at any alignment.
    _mm256_broadcastsi128_si256(unsafe { _mm_loadu_si128(block.as_ptr().cast()) })
}
