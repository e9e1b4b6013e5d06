//! Private modules, for the tests and the fuzzer. Nothing here is stable.

use crate::data::{DataError, InputMode, Pass};

macro_rules! export_modules {
    ($($name:ident),+) => {$(
        pub mod $name {
            pub use crate::$name::*;
        }
    )+};
}

export_modules!(
    analysis,
    anatomy,
    elementwise,
    files,
    ir,
    lower,
    random,
    syntax
);
#[cfg(feature = "candle")]
export_modules!(reference);

pub mod train {
    pub use crate::train::{bench::benchmark_steps, schedule::compute_learning_rate};
}

pub mod names {
    pub use crate::data::names::*;
}

pub use crate::source::compile::compile_reader;

/// Calls `consume` on each batch of `pass`, in the form that a GPU receives in training.
pub fn feed_windows(
    pass: &Pass,
    mut consume: impl FnMut(backend::BatchSource),
) -> Result<(), DataError> {
    pass.feed_batches(0..pass.batches(), InputMode::DeviceResize, |source| {
        consume(source);
        Ok(())
    })
}

pub mod stdlib {
    pub use crate::source::stdlib::{get_text, list_names};
}

pub mod rewrite {
    pub use crate::rewrite::{catalog::CATALOG, diff::diff_networks};
}

pub mod backend {
    pub use crate::backend::{
        EngineError, executable::*, sample::*, step::*, window::*, workspace::*,
    };

    pub mod cpu {
        pub use crate::backend::cpu::*;
    }

    pub mod cuda {
        pub use crate::backend::cuda::*;
    }
}
