//! Counter-based random numbers. A draw depends only on its key and its index, never on the
//! order of draws, so that threads, back ends and resumed runs all see the same numbers.

const GOLDEN_GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;

/// One stream of random numbers, from which others are derived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key(u64);

impl Key {
    /// The root stream of a seed.
    pub fn new(seed: u64) -> Self {
        Self(seed).fold_index(0)
    }

    /// Derives the stream for a purpose or a tensor.
    pub fn fold_name(self, name: &str) -> Self {
        name.bytes().map(u64::from).fold(self, Self::fold_index)
    }

    /// Derives the stream for a step, an epoch or an element (the SplitMix64 generator).
    #[inline]
    pub fn fold_index(self, index: u64) -> Self {
        let increment = index.wrapping_add(1).wrapping_mul(GOLDEN_GAMMA);
        let mut z = self.0.wrapping_add(increment);
        z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        Self(z ^ (z >> 31))
    }

    /// The key itself, from which a GPU kernel derives streams.
    pub(crate) fn to_bits(self) -> u64 {
        self.0
    }

    /// Uniform in `0..1`.
    #[inline]
    pub fn sample_uniform(self) -> f32 {
        (self.0 >> 40) as f32 / (1 << 24) as f32
    }

    /// Uniform in `0..bound`.
    #[inline]
    pub fn sample_index(self, bound: usize) -> usize {
        ((u128::from(self.0) * bound as u128) >> 64) as usize
    }

    /// Permutes `items` uniformly at random.
    pub fn shuffle_items<T>(self, items: &mut [T]) {
        for last in 1..items.len() {
            items.swap(last, self.fold_index(last as u64).sample_index(last + 1));
        }
    }

    /// The stream of the dropout stage called `stage` at one training step.
    pub fn from_dropout_stage(seed: u64, step: u64, stage: &str) -> Self {
        Self::new(seed).fold_name(stage).fold_index(step)
    }

    /// Whether dropout keeps a unit of the image at `image_index`. `self` is the stage's stream
    /// [folded](Self::fold_index) with the unit's index. It is 32-bit so that it vectorises.
    #[inline(always)]
    pub fn is_unit_kept(self, image_index: u32, probability: f32) -> bool {
        let mut z = (self.0 as u32).wrapping_add(image_index.wrapping_mul(0x9e37_79b9));
        z = (z ^ (z >> 16)).wrapping_mul(0x85eb_ca6b) ^ (self.0 >> 32) as u32;
        z = (z ^ (z >> 13)).wrapping_mul(0xc2b2_ae35);
        (z >> 8) as i32 as f32 >= probability * (1 << 24) as f32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_splitmix64_vectors() {
        assert_eq!(Key(0).fold_index(0), Key(0xe220_a839_7b1d_cdaf));
        assert_eq!(Key(0).fold_index(1), Key(0x6e78_9e6a_a1b9_65f4));
    }

    #[test]
    fn samples_dropout_independently_per_image() {
        let stage = Key::from_dropout_stage(1, 2, "readout.stages.0");
        let keys = (0..40_000).map(|unit| stage.fold_index(unit));
        let kept = keys.filter(|key| key.is_unit_kept(0, 0.25));
        let kept_count = kept.clone().count();
        let joint_count = kept.filter(|key| key.is_unit_kept(1, 0.25)).count();
        assert!(kept_count.abs_diff(30_000) < 400, "{kept_count}");
        assert!(joint_count.abs_diff(22_500) < 400, "{joint_count}");
    }
}
