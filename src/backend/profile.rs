//! The result of profiling a step.

/// One kernel launch, timed inside the running graph by the GPU's clock.
#[derive(Clone, Debug, serde::Serialize)]
pub struct LaunchProfile {
    pub kernel: String,
    pub blocks: usize,
    /// From the start of the step until the first block's dependencies are complete.
    pub start_us: f64,
    /// From `start_us` until the last block ends. Launches may overlap.
    pub duration_us: f64,
    /// The lower bound on an H100 SXM, from memory bandwidth or arithmetic throughput.
    pub roofline_us: f64,
    pub layers: Vec<String>,
}
