//! Content hashes of images. Runs and packs store these values, so they must not change.

use twox_hash::XxHash3_64;

/// A hash of an image's content, independent of its name, the input shape and
/// [`ImageOptions`](super::ImageOptions). It is never 0.
pub type ImageDigest = u64;

/// Hashes interleaved samples, so that a lossless conversion keeps the digest.
pub fn hash_pixels([width, height]: [u32; 2], samples: &[u8]) -> ImageDigest {
    let seed = u64::from(width) << 32 | u64::from(height);
    XxHash3_64::oneshot_with_seed(seed, samples).max(1)
}

/// Hashes a JPEG file after its leading metadata segments. Its pixels would depend on the
/// decoder's version and instruction set.
pub fn hash_jpeg(bytes: &[u8]) -> ImageDigest {
    let mut remainder = bytes.get(2..).unwrap_or_default();
    while let [0xff, 0xe0..=0xef | 0xfe, high, low, ..] = *remainder {
        let segment_length = 2 + usize::from(u16::from_be_bytes([high, low]));
        remainder = remainder.get(segment_length..).unwrap_or_default();
    }
    XxHash3_64::oneshot(remainder).max(1)
}
