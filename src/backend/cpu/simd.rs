//! Run-time selection of the instruction set and of the row width.

use std::fmt;

use fearless_simd::Level;

use super::context::Context;
use super::job::Job;
use super::row::Isa;
use crate::backend::error::EngineError;
use crate::lower::Target;

/// Vectors per row, and the relative time per lane. A longer row amortises each weight load over
/// more images.
const ROW_COSTS: [(usize, f64); 3] = [(4, 1.0), (2, 1.15), (1, 1.8)];

/// An instruction set that this machine supports.
#[derive(Clone, Copy, Debug)]
pub struct Simd(Token);

#[derive(Clone, Copy, Debug)]
enum Token {
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    #[cfg(target_arch = "x86_64")]
    Sse2(fearless_simd::Sse2),
    #[cfg(target_arch = "aarch64")]
    Neon(fearless_simd::Neon),
}

impl Simd {
    /// Fastest first.
    pub fn list_available() -> Vec<Self> {
        let level = Level::new();
        let tokens = [
            #[cfg(target_arch = "x86_64")]
            level.as_avx512().map(Token::Avx512),
            #[cfg(target_arch = "x86_64")]
            level.as_avx2().map(Token::Avx2),
            #[cfg(target_arch = "x86_64")]
            level.as_sse2().map(Token::Sse2),
            #[cfg(target_arch = "aarch64")]
            level.as_neon().map(Token::Neon),
        ];
        tokens.into_iter().flatten().map(Self).collect()
    }

    /// Returns the fastest, or the one that the environment variable `NETC_SIMD` names.
    pub fn select_best() -> Result<Self, EngineError> {
        let requested = std::env::var("NETC_SIMD").unwrap_or_default();
        let available = Self::list_available();
        let is_requested =
            |simd: &&Self| requested.is_empty() || requested.eq_ignore_ascii_case(simd.get_name());
        let selected = available.iter().find(is_requested).copied();
        selected.ok_or_else(|| {
            let names: Vec<_> = available.iter().map(|simd| simd.get_name()).collect();
            EngineError::UnavailableSimd {
                requested,
                available: names.join(", "),
            }
        })
    }

    fn get_name(self) -> &'static str {
        self.get_properties().0
    }

    /// Returns the cost model, with the row width that is fastest for `batch` images.
    pub fn select_target(self, batch: usize) -> Target {
        let time = |&(vectors, time): &(usize, f64)| {
            batch.next_multiple_of(vectors * self.get_width()) as f64 * time
        };
        let fastest = ROW_COSTS.iter().min_by(|a, b| time(a).total_cmp(&time(b)));
        Target {
            lanes: fastest.map_or(1, |row| row.0) * self.get_width(),
            ..Target::CPU
        }
    }

    pub(super) fn supports_lanes(self, lanes: usize) -> bool {
        let width = self.get_width();
        ROW_COSTS.iter().any(|row| row.0 * width == lanes)
    }

    /// # Safety
    /// The [task contract](super::context), and `self` must support `context.lanes`.
    pub(super) unsafe fn run_task(self, job: &Job, task: usize, context: &Context) {
        macro_rules! run_with {
            ($token:ident) => {
                match context.lanes / self.get_width() {
                    4 => Isa::<_, 4>($token).run_task(job, task, context),
                    2 => Isa::<_, 2>($token).run_task(job, task, context),
                    _ => Isa::<_, 1>($token).run_task(job, task, context),
                }
            };
        }
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Token::Avx512(token) => unsafe { run_with!(token) },
            #[cfg(target_arch = "x86_64")]
            Token::Avx2(token) => unsafe { run_with!(token) },
            #[cfg(target_arch = "x86_64")]
            Token::Sse2(token) => unsafe { run_with!(token) },
            #[cfg(target_arch = "aarch64")]
            Token::Neon(token) => unsafe { run_with!(token) },
        }
    }

    fn get_width(self) -> usize {
        self.get_properties().1
    }

    /// The name, and the floats per vector.
    fn get_properties(self) -> (&'static str, usize) {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Token::Avx512(_) => ("avx512", 16),
            #[cfg(target_arch = "x86_64")]
            Token::Avx2(_) => ("avx2", 8),
            #[cfg(target_arch = "x86_64")]
            Token::Sse2(_) => ("sse2", 4),
            #[cfg(target_arch = "aarch64")]
            Token::Neon(_) => ("neon", 4),
        }
    }
}

impl fmt::Display for Simd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.get_name())
    }
}
