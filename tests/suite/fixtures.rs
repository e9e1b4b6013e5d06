//! Small data sets in the published formats.

use std::fs;
use std::path::Path;

use netc::internals::random::Key;

pub fn generate_noise(seed: u64, length: usize) -> Vec<u8> {
    (0..length as u64)
        .map(|index| Key::new(seed).fold_index(index).sample_index(256) as u8)
        .collect()
}

pub fn encode_idx(sizes: &[u32], values: &[u8]) -> Vec<u8> {
    let mut bytes = vec![0, 0, 8, sizes.len() as u8];
    bytes.extend(sizes.iter().flat_map(|size| size.to_be_bytes()));
    [&bytes, values].concat()
}

/// Writes one split (`train` or `t10k`) of 6×8 noise images in three classes.
pub fn write_idx(directory: &Path, split: &str, count: u32, seed: u64) {
    fs::create_dir_all(directory).unwrap();
    let labels: Vec<_> = (0..count).map(|index| (index % 3) as u8).collect();
    let images = encode_idx(&[count, 6, 8], &generate_noise(seed, count as usize * 48));
    fs::write(directory.join(format!("{split}-images-idx3-ubyte")), images).unwrap();
    fs::write(
        directory.join(format!("{split}-labels-idx1-ubyte")),
        encode_idx(&[count], &labels),
    )
    .unwrap();
}
