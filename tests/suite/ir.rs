//! The graph IR: its text after each pass, and the faults that its validators must reject.

use netc::internals::ir::{self, GradientOptions, Graph, Operator, ValueId};
use netc::internals::lower::plan::{Op, PlanDraft};
use netc::internals::lower::*;

use crate::language::parse_network;
use crate::sandbox::Sandbox;

/// `a` has dead channels, `a -> b` has dead taps, and two connections pool `eye` alike.
const PROGRAM: &str = "
    input eye { shape: [2, 2, 2] }
    layer a { channels: 4 }
    layer b { channels: 3, after: [tanh] }
    eye -> a, b { before: [maxpool(2)] }
    a -> b { kernel: 3, c: 0.5 }
    readout b { classes: 2 }";

const OPTIONS: PlanOptions = PlanOptions {
    batch: 20,
    mode: ExecutionMode::Training { moment_count: 1 },
    target: Target::CPU,
};

fn compile_draft() -> PlanDraft {
    let network = parse_network(PROGRAM);
    let table = ParameterTable::new(&network, 0);
    let draft = PlanDraft::clone(&lower_network(
        &network,
        &table,
        &Masks::from_seed(&table, 0),
        OPTIONS,
    ));
    validate_plan(draft.clone()).unwrap();
    draft
}

fn build_graph() -> Graph {
    let network = parse_network(PROGRAM);
    ParameterTable::new(&network, 0)
        .build_graph(&network)
        .unwrap()
}

#[track_caller]
fn assert_plan_rejected(draft: PlanDraft, expected: &str) {
    let message = validate_plan(draft).unwrap_err().to_string();
    assert!(message.contains(expected), "{message}");
}

#[test]
fn prints_graph_and_plan_after_each_pass() {
    let network = parse_network(PROGRAM);
    let table = ParameterTable::new(&network, 0);
    let masks = Masks::from_seed(&table, 0);
    let names = ["graph"].into_iter().chain(PASSES.map(|(name, _)| name));
    for (pass_count, name) in names.enumerate() {
        let text = format_after_passes(&network, &table, &masks, OPTIONS, pass_count).unwrap();
        insta::with_settings!(
            { snapshot_path => "../ir", prepend_module_to_snapshot => false, omit_expression => true },
            { insta::assert_snapshot!(name, text) }
        );
    }
}

#[test]
fn emits_named_pass() {
    let sandbox = Sandbox::new();
    let emit = |stage| {
        sandbox
            .assert_success(&format!("emit small.net --stage {stage}"))
            .stdout
    };
    assert!(emit("graph").contains("= conv(") && !emit("dce").contains("gradient"));
    assert!(
        emit("autodiff").contains("parameter_gradient") && !emit("autodiff").contains("update")
    );
    assert!(emit("optimizer").contains("= update"));
    assert_eq!(emit("allocate"), emit("plan"));
}

#[test]
fn rejects_every_overlap_of_buffers_of_one_operation() {
    let draft = compile_draft();
    let mut count = 0;
    for access in draft.iter_ops().map(|op| draft.get_access(op)) {
        for (read, written) in access
            .reads
            .iter()
            .flat_map(|&read| access.writes.iter().map(move |&written| (read, written)))
        {
            if read != written {
                let mut planted = draft.clone();
                // They share only the last row of the buffer that is read.
                planted.buffers[written.to_index()].start = draft[read].get_rows().end - 1;
                planted.arena_rows *= 2;
                assert_plan_rejected(planted, "overlaps the live buffer");
                count += 1;
            }
        }
    }
    assert!(count > 10, "{count}");
}

#[test]
fn rejects_buffer_outside_arena() {
    let mut draft = compile_draft();
    draft.arena_rows -= 1;
    assert_plan_rejected(draft, "does not fit");
}

#[test]
fn rejects_every_missing_dependency() {
    let draft = compile_draft();
    assert!(draft.dependencies.concat().len() > 20);
    for (index, dependencies) in draft.dependencies.iter().enumerate() {
        for position in 0..dependencies.len() {
            let mut planted = draft.clone();
            planted.dependencies[index].remove(position);
            assert_plan_rejected(planted, "missing dependency");
        }
    }
}

#[test]
fn rejects_operation_in_level_of_its_dependency() {
    let draft = compile_draft();
    for level in 1..draft.levels.len() {
        let mut planted = draft.clone();
        let ops = planted.levels.remove(level);
        planted.levels[level - 1].extend(ops);
        assert_plan_rejected(planted, "missing dependency");
    }
}

#[test]
fn rejects_read_of_unwritten_buffer() {
    let mut draft = compile_draft();
    draft.levels[0].retain(|op| !matches!(op, Op::LoadInput));
    assert_plan_rejected(draft, "nothing has written");
}

#[test]
fn rejects_malformed_graphs() {
    type Fault = fn(&mut ir::Node);
    let faults: [(Fault, &str); 3] = [
        (
            |node| node.inputs[0] = ValueId(1000),
            "not computed before it",
        ),
        (|node| node.shape.width += 1, "do not match its operator"),
        (|node| node.parameters[0].0 = 1000, "does not exist"),
    ];
    for (plant_fault, expected) in faults {
        let mut graph = build_graph();
        ir::validate_graph(&graph).unwrap();
        let is_conv = |node: &&mut ir::Node| matches!(node.operator, Operator::Conv(_));
        plant_fault(graph.nodes.iter_mut().find(is_conv).unwrap());
        let message = ir::validate_graph(&graph).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn rejects_half_frozen_batch_norm() {
    let network = parse_network(PROGRAM);
    let table = ParameterTable::new(&network, 0);
    let frozen = &[table.find_parameter("a.after.0.bias").unwrap()];
    let gradients = GradientOptions {
        frozen,
        ..Default::default()
    };
    let result = lower_graph(
        build_graph(),
        &table,
        &Masks::from_seed(&table, 0),
        OPTIONS,
        gradients,
    );
    assert!(result.unwrap_err().to_string().contains("frozen together"));
}

#[test]
fn rejects_parameters_of_another_network() {
    let table = ParameterTable::new(
        &parse_network(&PROGRAM.replace("channels: 3", "channels: 5")),
        0,
    );
    let result = lower_graph(
        build_graph(),
        &table,
        &Masks::from_seed(&table, 0),
        OPTIONS,
        Default::default(),
    );
    assert!(result.unwrap_err().to_string().contains("another network"));
}

#[test]
fn rejects_gradient_that_is_added_to_before_it_is_written() {
    let mut draft = compile_draft();
    let mut ops = draft.levels.iter_mut().flatten();
    let flags = ops.find_map(|op| match op {
        Op::ConvBackward(_, flags) => flags[0].as_mut(),
        _ => None,
    });
    flags.unwrap()[0] = false;
    assert_plan_rejected(draft, "gradient is unwritten");
}
