use std::error::Error;

use crate::backend::CudaError;

pub fn find_hint(error: &(dyn Error + 'static)) -> Option<String> {
    let hint = match error.downcast_ref()? {
        CudaError::NoSuchGpu { .. } => return None,
        CudaError::OutOfMemory { .. } | CudaError::IndexOverflow => {
            "Use a smaller --batch, or --device cpu."
        }
        CudaError::PoolTooLarge => "Use --precision tf32.",
        CudaError::VerificationFailed(_) => {
            "Use --device cpu. `netc verify` shows each layer's error."
        }
        _ => "To run without a GPU, use --device cpu.",
    };
    Some(hint.into())
}
