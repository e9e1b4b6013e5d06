use crate::diagnostic::Diagnostic;
use crate::network::{Connection, Draft, Network, Window};
use crate::rewrite::pass::Pass;
use crate::rewrite::resolution::compute_conv_resolutions;

/// H1: sets every connection's kernel size to `kernel`.
#[derive(Clone, Copy, Debug, derive_more::Display)]
#[display("uniform-kernels(kernel: {kernel})")]
pub struct UniformKernels {
    pub kernel: usize,
}

impl Pass for UniformKernels {
    fn apply(&self, network: &Network, draft: &mut Draft) -> Result<(), Diagnostic> {
        let connections = network.get_connections().iter();
        // Preserving only some map sizes would give a layer inputs of different sizes.
        let paddings: Option<Vec<_>> = connections.map(|c| self.find_padding(network, c)).collect();
        for (index, connection) in draft.connections.iter_mut().enumerate() {
            connection.window.kernel = self.kernel;
            connection.window.padding = paddings.as_ref().map_or(self.kernel / 2, |all| all[index]);
        }
        Ok(())
    }
}

impl UniformKernels {
    /// Finds the largest padding, up to half the kernel, that preserves the output map size.
    fn find_padding(&self, network: &Network, connection: &Connection) -> Option<usize> {
        let [input, output] = compute_conv_resolutions(network, connection);
        (0..=self.kernel / 2).rfind(|&padding| {
            let window = Window::new(self.kernel, connection.window.stride, padding);
            window.infer_shape(input.map) == Some(output.map)
        })
    }
}

impl Default for UniformKernels {
    fn default() -> Self {
        Self { kernel: 3 }
    }
}
