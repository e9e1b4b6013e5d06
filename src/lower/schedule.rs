//! Groups operations into levels whose members can run concurrently.

use super::plan::{Op, PlanDraft};

/// Puts each operation in the earliest level that its dependencies and its phase allow.
pub fn schedule_levels(plan: &mut PlanDraft) {
    let dependencies = plan.find_dependencies();
    let ops = std::mem::take(&mut plan.levels).into_iter().flatten();
    let (mut op_levels, mut phase_start, mut is_updating) = (Vec::new(), 0, false);
    for (op, dependencies) in ops.zip(dependencies) {
        let is_loss = matches!(op, Op::Loss);
        if is_loss || matches!(op, Op::Update(_)) && !std::mem::replace(&mut is_updating, true) {
            phase_start = plan.levels.len();
        }
        let earliest_levels = dependencies.iter().map(|&index| op_levels[index] + 1);
        let level = earliest_levels.fold(phase_start, usize::max);
        plan.levels
            .resize(plan.levels.len().max(level + 1), Vec::new());
        plan.levels[level].push(op);
        op_levels.push(level);
        phase_start += usize::from(is_loss);
    }
    plan.dependencies = plan.find_dependencies();
}
