//! The arrays in which a forward pass saves what its backward pass reads.

use std::sync::Arc;

use cudarc::driver::CudaStream;

use super::array::DeviceArray;
use super::kernel::Precision;
use super::program::Program;
use super::raw::fill_bytes;
use super::records::Affine;
use crate::backend::{CudaError, Normalisation};
use crate::lower::plan::BufferId;

pub(super) struct WorkspaceStorage {
    pub arena: DeviceArray<u8>,
    pub affines: DeviceArray<Affine>,
    pub mean_residuals: DeviceArray<f32>,
    pub gates: Vec<f32>,
    pub image_count: usize,
}

impl WorkspaceStorage {
    pub fn new(
        stream: &Arc<CudaStream>,
        program: &Program,
        normalisation: &Normalisation,
    ) -> Result<Self, CudaError> {
        let arena_bytes = program.plan.arena_rows * program.format.count_row_bytes();
        let mut workspace = Self {
            arena: DeviceArray::new(stream, arena_bytes)?,
            affines: DeviceArray::new(stream, program.tables.affine_count)?,
            mean_residuals: DeviceArray::new(stream, program.tables.affine_count)?,
            gates: Vec::new(),
            image_count: 0,
        };
        workspace.reset_arrays(program, normalisation)?;
        Ok(workspace)
    }

    /// Writes the constant affines, and fills everything else with NaN.
    pub fn reset_arrays(
        &mut self,
        program: &Program,
        input: &Normalisation,
    ) -> Result<(), CudaError> {
        fill_bytes(&mut self.arena.bytes, 0xff)?;
        fill_bytes(&mut self.affines.bytes, 0xff)?;
        fill_bytes(&mut self.mean_residuals.bytes, 0xff)?;
        let create_affine = |mean: f32, deviation: f32| Affine {
            mean,
            gain: deviation.recip(),
            ..Affine::default()
        };
        let affines: Vec<_> = (input.mean.iter().zip(&input.deviation))
            .map(|(mean, deviation)| create_affine(255.0 * mean, 255.0 * deviation))
            .collect();
        self.affines.write_values(0, &[create_affine(0.0, 1.0)])?;
        (self.affines).write_values(program.tables.input_affines, &affines)
    }

    /// Reads a buffer as f32, in the arena's layout. Argmax indices keep their integer bits.
    pub fn read_rows(&self, program: &Program, id: BufferId) -> Result<Vec<f32>, CudaError> {
        let (rows, format) = (program.plan[id].get_rows(), program.format);
        let offset = rows.start * format.count_row_bytes();
        let count = rows.len() * format.lanes;
        if format.precision != Precision::Bf16 {
            return self.arena.read_values(offset, count);
        }
        let shift = 16 * u32::from(!program.tables.argmax_buffers.contains_key(&id));
        let widen_element = |bits: u16| f32::from_bits(u32::from(bits) << shift);
        let elements = self.arena.read_values(offset, count)?;
        Ok(elements.into_iter().map(widen_element).collect())
    }

    /// The inverse of [`Self::read_rows`]. It rounds `values` to the storage type.
    pub fn write_rows(
        &mut self,
        program: &Program,
        id: BufferId,
        values: &[f32],
    ) -> Result<(), CudaError> {
        let offset = program.plan[id].start * program.format.count_row_bytes();
        if program.format.precision != Precision::Bf16 {
            return self.arena.write_values(offset, values);
        }
        let elements: Vec<_> = match program.tables.argmax_buffers.contains_key(&id) {
            true => values.iter().map(|index| index.to_bits() as u16).collect(),
            false => convert_to_bf16(values),
        };
        self.arena.write_values(offset, &elements)
    }
}

pub(super) fn convert_to_bf16(values: &[f32]) -> Vec<u16> {
    let round = Precision::Bf16.get_rounding_function();
    // Rounding would carry a NaN's payload into its sign.
    let convert_value = |&value: &f32| match value.is_nan() {
        true => (f32::NAN.to_bits() >> 16) as u16,
        false => (round(value).to_bits() >> 16) as u16,
    };
    values.iter().map(convert_value).collect()
}
