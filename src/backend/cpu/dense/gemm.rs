//! The two microkernels that do nearly all dense arithmetic.
//!
//! With 32 registers, 24 are accumulators: 6 rows of 4 vectors, or 6 × 4 dot products. With 16
//! registers, 12 are.

use fearless_simd::Simd;
use fearless_simd::prelude::*;

use crate::backend::cpu::memory::FloatPtr;
use crate::backend::cpu::prefetch::Prefetcher;
use crate::backend::cpu::row::{Isa, Row, vectorized};

/// Three nested loops over two operands, outermost first.
#[derive(Clone, Copy)]
pub(super) struct LoopNest {
    pub counts: [usize; 3],
    pub starts: [FloatPtr; 2],
    /// In floats, by operand and then by loop.
    pub strides: [[isize; 3]; 2],
}

impl LoopNest {
    /// Merges the middle loop into the inner one if both operands are contiguous across them.
    #[inline(always)]
    pub fn merge_loops(mut self) -> Self {
        let [first, second] = self.strides;
        let length = self.counts[2] as isize;
        if first[1] == first[2] * length && second[1] == second[2] * length {
            self.counts = [self.counts[0], 1, self.counts[1] * self.counts[2]];
        }
        self
    }

    #[inline(always)]
    pub fn count_iterations(&self) -> usize {
        self.counts.iter().product()
    }

    #[inline(always)]
    pub fn advance_second(mut self, offset: usize) -> Self {
        self.starts[1] = self.starts[1] + offset;
        self
    }
}

/// Evaluates `$body` with both operands' pointers at each iteration of `$nest`.
macro_rules! for_each_iteration {
    ($nest:ident, |$first:ident, $second:ident| $body:expr) => {
        let [first, second] = $nest.strides;
        for outer in 0..$nest.counts[0] as isize {
            for middle in 0..$nest.counts[1] as isize {
                let mut $first = $nest.starts[0].add_signed(outer * first[0] + middle * first[1]);
                let mut $second =
                    $nest.starts[1].add_signed(outer * second[0] + middle * second[1]);
                for _ in 0..$nest.counts[2] {
                    $body;
                    $first = $first.add_signed(first[2]);
                    $second = $second.add_signed(second[2]);
                }
            }
        }
    };
}

/// Evaluates `$body` with `$constant` equal to `$size`, which is at most `$max` (3, 4 or 6).
macro_rules! with_size {
    ($size:expr, $max:expr, $constant:ident => $body:expr) => {
        with_size!($size, $max, $constant, $body, 6 5 4 3 2 1)
    };
    ($size:expr, $max:expr, $constant:ident, $body:expr, $($value:literal)*) => {
        match $size {
            $($value => {
                if const { $value <= $max } {
                    const $constant: usize = $value;
                    $body
                }
            })*
            _ => unreachable!("a register tile has 1 to 6 rows"),
        }
    };
}
pub(super) use with_size;

/// Splits `0..length` into register tiles `(start, size)` of at most `max` rows. The last two are
/// balanced, because a very small tile is bound by the latency of its accumulators.
#[inline(always)]
pub(super) fn split_tiles(length: usize, max: usize) -> impl Iterator<Item = (usize, usize)> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let size = match length - start {
            0 => return None,
            remaining if remaining <= max => remaining,
            remaining if remaining < 2 * max => remaining.div_ceil(2),
            _ => max,
        };
        start += size;
        Some((start - size, size))
    })
}

/// A row-major matrix: its start and its row stride.
pub(super) type Matrix = (FloatPtr, usize);

impl<S: Simd, const V: usize> Isa<S, V> {
    /// The maximum row count of the first operand of [`Self::accumulate_dots`].
    pub(super) const DOT_ROWS: usize = if Self::HAS_32_REGISTERS { 6 } else { 3 };
    /// The maximum `R` of [`Self::compute_gemm_tile`].
    pub(super) const GEMM_ROWS: usize = if V < 4 { 6 } else { Self::DOT_ROWS };

    /// Returns `R` weighted sums of the same rows. `nest` iterates over the rows and the first
    /// sum's weights, and `stride` separates the weights of consecutive sums.
    ///
    /// # Safety
    /// Those rows and weights must be readable.
    #[inline(always)]
    pub(super) unsafe fn compute_gemm_tile<const R: usize>(
        self,
        nest: LoopNest,
        stride: usize,
    ) -> [Row<S, V>; R] {
        let mut sums = [self.splat_row(0.0); R];
        for_each_iteration!(nest, |rows, weights| unsafe {
            if R < V {
                let mut factors = [self.splat_vector(0.0); R];
                for (r, factor) in factors.iter_mut().enumerate() {
                    *factor = self.splat_vector(weights.read_float(r * stride));
                }
                for v in 0..V {
                    let vector = self.load_vector(rows + v * Self::WIDTH);
                    for (sum, &factor) in sums.iter_mut().zip(&factors) {
                        sum.0[v] = vector.mul_add(factor, sum.0[v]);
                    }
                }
            } else {
                let row = self.load_row(rows);
                for (r, sum) in sums.iter_mut().enumerate() {
                    *sum = row.mul_add(self.splat_row(weights.read_float(r * stride)), *sum);
                }
            }
        });
        sums
    }

    /// Adds to `output[a][b]` the dot product over `nest` of row `a < A` of the first operand and
    /// row `b < row_count` of the second. The first operand stays in L1.
    ///
    /// # Safety
    /// Those rows must be readable, and those elements of `output` writable.
    #[inline(never)]
    pub(super) unsafe fn accumulate_dots<const A: usize>(
        self,
        nest: &LoopNest,
        row_count: usize,
        (output, stride): Matrix,
        prefetcher: &mut Prefetcher,
    ) {
        vectorized!(self, unsafe {
            for (start, size) in split_tiles(row_count, 4) {
                let nest = nest.advance_second(start * Self::LANES);
                prefetcher.issue_prefetches(nest.count_iterations() * A * size);
                with_size!(size, 4, B => self.add_dot_tile::<A, B>(nest, (output + start, stride)));
            }
        });
    }

    /// # Safety
    /// As for [`Self::accumulate_dots`], with `B` for `row_count`.
    #[inline(always)]
    unsafe fn add_dot_tile<const A: usize, const B: usize>(self, nest: LoopNest, output: Matrix) {
        let mut sums = [[self.splat_vector(0.0); 4]; A];
        for_each_iteration!(nest, |first, second| unsafe {
            for v in 0..V {
                let mut vectors = [self.splat_vector(0.0); A];
                for (a, vector) in vectors.iter_mut().enumerate() {
                    *vector = self.load_vector(first + (a * Self::LANES + v * Self::WIDTH));
                }
                for b in 0..B {
                    let other = self.load_vector(second + (b * Self::LANES + v * Self::WIDTH));
                    for (sums, vector) in sums.iter_mut().zip(&vectors) {
                        sums[b] = vector.mul_add(other, sums[b]);
                    }
                }
            }
        });
        for (a, &sums) in sums.iter().enumerate() {
            let sums = self.reduce_four_vectors(sums);
            let elements = unsafe { (output.0 + a * output.1).as_mut_slice(B) };
            for (element, sum) in elements.iter_mut().zip(sums.as_slice()) {
                *element += sum;
            }
        }
    }
}
