use std::error::Error;

use crate::data::DataError;
use crate::sweep::SweepError;

pub fn find_hint(error: &(dyn Error + 'static)) -> Option<String> {
    use {DataError::*, SweepError::*};
    let hint = match (error.downcast_ref(), error.downcast_ref()) {
        (
            Some(BitDepth {
                suggested_bit_depth,
                dark_bit_depth,
                ..
            }),
            _,
        ) => {
            let dark =
                dark_bit_depth.map(|bits| format!(", or --bit-depth {bits} if it is that dark"));
            let dark = dark.unwrap_or_default();
            &format!("Set the bit depth, as in --bit-depth {suggested_bit_depth}{dark}.")
        }
        (Some(PackOptions(_)), _) => "Give --background and --bit-depth to `netc data pack`.",
        (Some(NotAPack(_)), _) => "`netc data pack` creates a pack.",
        (Some(Download { .. }), _) => "Or give their directory with --data.",
        (_, Some(DirectoryNotEmpty(_) | DataChanged(_))) => "Choose another directory with --out.",
        (_, Some(ConflictingRuns { .. })) => {
            "Undo the change, delete that directory, or choose another for the sweep with --out."
        }
        (_, Some(PlanLocked(_))) => "Wait for it to exit, or choose another directory with --out.",
        (_, Some(NoMatch { pattern, .. })) if pattern.contains(',') => {
            "Repeat --only to select several cells."
        }
        (_, Some(MissingGpu)) => "Fix the installation, or use `--device cpu`.",
        _ => return None,
    };
    Some(hint.into())
}
