//! A row in registers: one channel at one pixel, for a block of images.

#![expect(
    clippy::needless_range_loop,
    reason = "loops over a constant range unroll without relying on iterator inlining"
)]

use std::ops::{Add, Mul, Sub};

use fearless_simd::Simd;
use fearless_simd::prelude::*;

use super::memory::{FloatPtr, LINE_FLOATS};

/// An instruction set, with `V` vectors per row. The kernels are its methods.
#[derive(Clone, Copy)]
pub(super) struct Isa<S, const V: usize>(pub S);

#[derive(Clone, Copy)]
pub(super) struct Row<S: Simd, const V: usize>(pub [S::f32s; V]);

/// Evaluates `$body` with the instruction set enabled. A function that it calls must be
/// `#[inline(always)]`, or enable the instruction set again.
macro_rules! vectorized {
    ($isa:expr, $body:expr) => {
        $isa.0.vectorize(
            #[inline(always)]
            move || $body,
        )
    };
}
pub(super) use vectorized;

impl<S: Simd, const V: usize> Isa<S, V> {
    /// Floats per vector.
    pub const WIDTH: usize = S::f32s::LEN;
    /// Floats per row.
    pub const LANES: usize = V * Self::WIDTH;
    /// The alternative is 16 vector registers.
    pub const HAS_32_REGISTERS: bool = Self::WIDTH == 16 || cfg!(target_arch = "aarch64");

    #[inline(always)]
    pub fn splat_vector(self, value: f32) -> S::f32s {
        S::f32s::splat(self.0, value)
    }

    #[inline(always)]
    pub fn splat_row(self, value: f32) -> Row<S, V> {
        Row([self.splat_vector(value); V])
    }

    /// # Safety
    /// One vector at `source` must be readable.
    #[inline(always)]
    pub unsafe fn load_vector(self, source: FloatPtr) -> S::f32s {
        S::f32s::from_slice(self.0, unsafe { source.as_slice(Self::WIDTH) })
    }

    /// # Safety
    /// Two vectors at `source` must be readable.
    #[inline(always)]
    pub unsafe fn load_pair(self, source: FloatPtr) -> [S::f32s; 2] {
        let second = source + Self::WIDTH;
        unsafe { [self.load_vector(source), self.load_vector(second)] }
    }

    /// # Safety
    /// One vector at `destination` must be writable.
    #[inline(always)]
    pub unsafe fn store_vector(self, vector: S::f32s, destination: FloatPtr) {
        vector.store_slice(unsafe { destination.as_mut_slice(Self::WIDTH) });
    }

    /// # Safety
    /// One row at `source` must be readable.
    #[inline(always)]
    pub unsafe fn load_row(self, source: FloatPtr) -> Row<S, V> {
        let mut row = self.splat_row(0.0);
        for v in 0..V {
            row.0[v] = unsafe { self.load_vector(source + v * Self::WIDTH) };
        }
        row
    }

    /// # Safety
    /// One row at `destination` must be writable.
    #[inline(always)]
    pub unsafe fn store_row(self, row: Row<S, V>, destination: FloatPtr) {
        for v in 0..V {
            unsafe { self.store_vector(row.0[v], destination + v * Self::WIDTH) };
        }
    }

    /// Adds `scale × row` to the row at `destination`.
    ///
    /// # Safety
    /// That row must be writable.
    #[inline(always)]
    pub unsafe fn accumulate_row(self, row: Row<S, V>, scale: f32, destination: FloatPtr) {
        let sum = row.mul_add(self.splat_row(scale), unsafe { self.load_row(destination) });
        unsafe { self.store_row(sum, destination) };
    }

    #[inline(always)]
    pub fn prefetch_row(self, row: FloatPtr) {
        for line in 0..Self::LANES.div_ceil(LINE_FLOATS) {
            (row + line * LINE_FLOATS).prefetch_line();
        }
    }

    /// Returns the horizontal sums of four vectors in the first four lanes. Shared shuffles make
    /// this about twice as fast as four reductions.
    #[inline(always)]
    pub fn reduce_four_vectors(self, [a, b, c, d]: [S::f32s; 4]) -> S::f32s {
        let mut sums = Self::add_pairs(Self::add_pairs(a, b), Self::add_pairs(c, d));
        for _ in 2..Self::WIDTH.ilog2() {
            sums = Self::add_pairs(sums, sums);
        }
        sums
    }

    /// Returns the horizontal sums of `WIDTH` vectors as one vector.
    ///
    /// # Safety
    /// `WIDTH` vectors at `source` must be readable.
    #[inline(always)]
    pub unsafe fn reduce_vectors(self, source: FloatPtr) -> S::f32s {
        let mut partials = [self.splat_vector(0.0); 4];
        for (index, partial) in partials.iter_mut().enumerate().take(Self::WIDTH / 4) {
            let [a, b] = unsafe { self.load_pair(source + 4 * index * Self::WIDTH) };
            let [c, d] = unsafe { self.load_pair(source + (4 * index + 2) * Self::WIDTH) };
            *partial = Self::add_pairs(Self::add_pairs(a, b), Self::add_pairs(c, d));
        }
        let [a, b, c, d] = partials;
        match Self::WIDTH {
            4 => a,
            8 => Self::add_pairs(a, b),
            _ => Self::add_pairs(Self::add_pairs(a, b), Self::add_pairs(c, d)),
        }
    }

    #[inline(always)]
    fn add_pairs(first: S::f32s, second: S::f32s) -> S::f32s {
        let (even, odd) = first.deinterleave(second);
        even + odd
    }
}

/// Builds the row whose vector `$v` is `$vector`.
macro_rules! map_vectors {
    ($row:ident, |$v:ident| $vector:expr) => {{
        let mut result = $row;
        for $v in 0..V {
            result.0[$v] = $vector;
        }
        result
    }};
}

impl<S: Simd, const V: usize> Row<S, V> {
    /// `self × factor + term`.
    #[inline(always)]
    pub fn mul_add(self, factor: Self, term: Self) -> Self {
        map_vectors!(self, |v| self.0[v].mul_add(factor.0[v], term.0[v]))
    }

    /// On x86, a NaN in `other` propagates.
    #[inline(always)]
    pub fn select_max(self, other: Self) -> Self {
        map_vectors!(self, |v| self.0[v].max(other.0[v]))
    }

    #[inline(always)]
    pub fn select_if_greater(self, other: Self, if_true: Self, if_false: Self) -> Self {
        map_vectors!(self, |v| {
            let mask = self.0[v].simd_gt(other.0[v]);
            mask.select(if_true.0[v], if_false.0[v])
        })
    }

    /// Compares bit patterns.
    #[inline(always)]
    pub fn select_if_equal(self, other: Self, if_true: Self, if_false: Self) -> Self {
        map_vectors!(self, |v| {
            let mask = self.0[v].to_bits().simd_eq(other.0[v].to_bits());
            mask.select(if_true.0[v], if_false.0[v])
        })
    }

    /// Adds the product of each vector with that of `other` to `sum`.
    #[inline(always)]
    pub fn accumulate_dot(self, other: Self, mut sum: S::f32s) -> S::f32s {
        for v in 0..V {
            sum = self.0[v].mul_add(other.0[v], sum);
        }
        sum
    }

    #[inline(always)]
    pub fn sum_vectors(self) -> S::f32s {
        let mut sum = self.0[0];
        for v in 1..V {
            sum += self.0[v];
        }
        sum
    }

    #[inline(always)]
    pub fn sum_lanes(self) -> f32 {
        self.sum_vectors().reduce_sum()
    }
}

macro_rules! impl_operator {
    ($name:ident, $method:ident) => {
        impl<S: Simd, const V: usize> $name for Row<S, V> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                map_vectors!(self, |v| self.0[v].$method(other.0[v]))
            }
        }
    };
}
impl_operator!(Add, add);
impl_operator!(Sub, sub);
impl_operator!(Mul, mul);
