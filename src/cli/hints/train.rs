use std::error::Error;

use crate::train::TrainError;

pub fn find_hint(error: &(dyn Error + 'static)) -> Option<String> {
    let hint = match error.downcast_ref()? {
        TrainError::Unreadable(_) => {
            "The run is saved. Fix or remove the file, and continue with --resume; \
             `netc data check` lists any others."
        }
        TrainError::IncompatibleNetwork(_) => "Give --init a run of this network.",
        TrainError::NetworkEdited(_) => {
            "Undo the edit. To fine-tune the weights in a changed network, give `train` a copy \
             with --init."
        }
        TrainError::RunExists(_) => {
            "Choose another directory with --out, or continue it with `train --resume`."
        }
        TrainError::ResumeMismatch(_) => {
            "Resume with the original file and flags, including --set and --pass, or start a new \
             run with --out."
        }
        TrainError::Diverged { .. } => {
            "The last valid checkpoint is kept. Start a new run with a lower --lr."
        }
        TrainError::Stopped => "Continue it with --resume.",
        _ => return None,
    };
    Some(hint.into())
}
