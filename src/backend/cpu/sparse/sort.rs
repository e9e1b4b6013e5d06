//! The counting sort that builds the sparse tables.

/// Stably sorts the indices of `keys`, which are below `key_count`. Returns each key's start in
/// the sorted order followed by the end, and that order.
pub(super) fn sort_indices(key_count: usize, keys: &[usize]) -> (Vec<u32>, Vec<u32>) {
    let mut starts = vec![0; key_count + 1];
    keys.iter().for_each(|&key| starts[key + 1] += 1);
    (0..key_count).for_each(|key| starts[key + 1] += starts[key]);
    let (mut order, mut next) = (vec![0; keys.len()], starts.clone());
    for (index, &key) in keys.iter().enumerate() {
        order[next[key] as usize] = index as u32;
        next[key] += 1;
    }
    (starts, order)
}
