//! What must run again when a gate or a kernel changes, in a plan that reuses no buffer.

use std::collections::HashSet;

use super::draft::PlanDraft;
use super::operation::{ChannelOp, MapKind, Op};
use crate::ir::ParameterId;

impl PlanDraft {
    /// For each operation, whether it reads or writes anything that depends on `gates` or
    /// `kernels`. Writers count because several convolutions may add into one buffer.
    pub fn find_affected_ops(
        &self,
        gates: &HashSet<usize>,
        kernels: &HashSet<ParameterId>,
    ) -> Vec<bool> {
        let (mut changed, mut writes) = (Vec::new(), Vec::new());
        let mut users = vec![Vec::new(); self.buffers.len()];
        for (index, op) in self.iter_ops().enumerate() {
            let access = self.get_access(op);
            for id in access.reads.iter().chain(&access.writes) {
                users[id.to_index()].push(index);
            }
            writes.push(access.writes);
            match op {
                Op::ConvForward(conv) => changed.extend(conv.outputs.iter().filter_map(|output| {
                    let mut uses = output.kernels.iter();
                    let is_changed = uses.any(|kernel| kernels.contains(&kernel.parameter));
                    is_changed.then_some(output.buffer)
                })),
                Op::Channelwise(chain) => {
                    changed.extend(chain.iter().filter_map(|step| match step {
                        ChannelOp::Map(map) if let MapKind::Gate(gate) = &map.kind => {
                            gates.contains(gate).then_some(map.output)
                        }
                        _ => None,
                    }))
                }
                _ => {}
            }
        }
        let mut is_affected = vec![false; writes.len()];
        while let Some(id) = changed.pop() {
            for index in std::mem::take(&mut users[id.to_index()]) {
                is_affected[index] = true;
                changed.append(&mut writes[index]);
            }
        }
        is_affected
    }
}
