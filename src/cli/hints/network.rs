use std::error::Error;

use crate::draw::GraphTooLargeError;

pub fn find_hint(error: &(dyn Error + 'static)) -> Option<String> {
    (error.is::<GraphTooLargeError>()).then(|| "Use --view matrix, or --areas.".into())
}
