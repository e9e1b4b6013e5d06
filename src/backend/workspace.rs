//! Ownership of saved activations, which lets several forward passes precede a backward pass.

use std::sync::Arc;

/// The activations, batch statistics, gates and dropout keys of one forward pass.
///
/// It owns one of its executable's storage slots until it is dropped or passed to the backward
/// pass. A change to the weights invalidates it, because the backward pass reads them.
#[derive(Debug)]
#[must_use]
pub struct Workspace {
    lease: Arc<()>,
    pub(super) seed: u64,
    pub(super) step_index: u64,
}

/// Records which storage slots a [`Workspace`] owns: those whose lease is shared.
#[derive(Default)]
pub struct WorkspacePool(Vec<Arc<()>>);

impl WorkspacePool {
    /// Returns the lowest slot that no workspace owns.
    pub(super) fn find_free_slot(&mut self) -> usize {
        let is_free = |lease| Arc::strong_count(lease) == 1;
        let slot = self.0.iter().position(is_free).unwrap_or(self.0.len());
        self.0.resize_with(self.0.len().max(slot + 1), Arc::default);
        slot
    }

    pub(super) fn lease_slot(&self, slot: usize, seed: u64, step_index: u64) -> Workspace {
        Workspace {
            lease: self.0[slot].clone(),
            seed,
            step_index,
        }
    }

    /// Returns `None` if `workspace` was invalidated, or belongs to another executable.
    pub(super) fn find_slot(&self, workspace: &Workspace) -> Option<usize> {
        (self.0.iter()).position(|lease| Arc::ptr_eq(lease, &workspace.lease))
    }

    pub(super) fn invalidate_workspaces(&mut self) {
        for lease in &mut self.0 {
            // This replaces the lease if it is shared.
            Arc::make_mut(lease);
        }
    }
}
