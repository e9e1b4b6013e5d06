//! The engine's allocations, and the raw pointers through which its threads share them.

use std::ops::Add;

use memmap2::MmapMut;

use crate::backend::error::EngineError;

/// Floats per cache line.
pub(super) const LINE_FLOATS: usize = 16;

/// Zero-initialised floats. The allocation is page-aligned, which aligns every row.
pub(super) struct AlignedBuffer(MmapMut);

impl AlignedBuffer {
    pub fn new(float_count: usize) -> Result<Self, EngineError> {
        let bytes = float_count.max(1).saturating_mul(size_of::<f32>());
        let mapping =
            MmapMut::map_anon(bytes).map_err(|error| EngineError::Allocation { bytes, error })?;
        // A pixel's channels are on different pages, so huge pages, if any, save TLB misses.
        #[cfg(target_os = "linux")]
        let _ = mapping.advise(memmap2::Advice::HugePage);
        Ok(Self(mapping))
    }

    pub fn as_slice(&self) -> &[f32] {
        bytemuck::cast_slice(&self.0)
    }

    pub fn as_mut_slice(&mut self) -> &mut [f32] {
        bytemuck::cast_slice_mut(&mut self.0)
    }

    /// The pointer is valid until the buffer is next borrowed or dropped.
    pub fn as_ptr(&mut self) -> FloatPtr {
        let range = self.as_mut_slice().as_mut_ptr_range();
        FloatPtr {
            address: range.start,
            #[cfg(debug_assertions)]
            bounds: (range.start, range.end),
        }
    }
}

/// A raw pointer into an [`AlignedBuffer`]. Arithmetic wraps and is safe, and every access is
/// `unsafe`. Debug builds, and so the tests, check the bounds of every access.
///
/// A range is *readable* if it is inside a buffer whose pointer is still valid, and nothing writes
/// it meanwhile. It is *writable* if nothing else reads it meanwhile either.
#[derive(Clone, Copy)]
pub(super) struct FloatPtr {
    address: *mut f32,
    #[cfg(debug_assertions)]
    bounds: (*mut f32, *mut f32),
}

// SAFETY: every dereference is an `unsafe fn` whose precondition excludes data races.
unsafe impl Send for FloatPtr {}
// SAFETY: as for `Send`.
unsafe impl Sync for FloatPtr {}

impl Add<usize> for FloatPtr {
    type Output = Self;

    #[inline(always)]
    fn add(self, offset: usize) -> Self {
        self.add_signed(offset as isize)
    }
}

impl FloatPtr {
    #[inline(always)]
    pub fn add_signed(mut self, offset: isize) -> Self {
        self.address = self.address.wrapping_offset(offset);
        self
    }

    /// # Safety
    /// The float at `index` must be readable.
    #[inline(always)]
    pub unsafe fn read_float(self, index: usize) -> f32 {
        unsafe { (self + index).as_slice(1)[0] }
    }

    /// # Safety
    /// The float at `index` must be writable.
    #[inline(always)]
    pub unsafe fn write_float(self, index: usize, value: f32) {
        unsafe { (self + index).as_mut_slice(1)[0] = value }
    }

    /// # Safety
    /// `length` floats must be readable for `'a`.
    #[inline(always)]
    pub unsafe fn as_slice<'a>(self, length: usize) -> &'a [f32] {
        unsafe { std::slice::from_raw_parts(self.check_bounds(length), length) }
    }

    /// # Safety
    /// `length` floats must be writable for `'a`, so no other slice may overlap them.
    #[inline(always)]
    pub unsafe fn as_mut_slice<'a>(self, length: usize) -> &'a mut [f32] {
        unsafe { std::slice::from_raw_parts_mut(self.check_bounds(length), length) }
    }

    /// Prefetches the cache line into L2. The address may be invalid.
    #[inline(always)]
    pub fn prefetch_line(self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch never faults, and every x86-64 has SSE.
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
            _mm_prefetch::<_MM_HINT_T1>(self.address.cast());
        }
    }

    /// # Safety
    /// `_length` floats must be inside the buffer.
    #[inline(always)]
    unsafe fn check_bounds(self, _length: usize) -> *mut f32 {
        let address = self.address;
        #[cfg(debug_assertions)]
        assert!(self.bounds.0 <= address && address.wrapping_add(_length) <= self.bounds.1);
        // SAFETY: the address is in a mapping. The hint removes a null test from each vector load.
        unsafe { std::hint::assert_unchecked(!address.is_null()) };
        address
    }
}
