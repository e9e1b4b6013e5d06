//! The workloads' graphs, and their kernels under the real NVRTC.

use netc::internals::backend::cuda::{
    self, Compiler, GraphKind, Kernel, Precision, Program, RowFormat,
};
use netc::internals::lower::{ExecutionMode, Masks, ParameterTable, PlanOptions, lower_network};
use netc::network::Network;
use rayon::prelude::*;

use crate::random_networks::parse_network;
use crate::workloads::load_workload;

const ALEXNET: &str = "
    input image { shape: [3, 224, 224] }
    defaults layer { after: [relu] }
    layer c1 { channels: 64, after: [relu, maxpool(3, stride: 2)] }
    layer c2 { channels: 192, after: [relu, maxpool(3, stride: 2)] }
    layer c3 { channels: 384 }
    layer c4 { channels: 256 }
    layer c5 { channels: 256, after: [relu, maxpool(3, stride: 2)] }
    image -> c1 { kernel: 11, stride: 4, padding: 2 }
    c1 -> c2 { kernel: 5 }
    c2 -> c3 { kernel: 3 }
    c3 -> c4 { kernel: 3 }
    c4 -> c5 { kernel: 3 }
    readout c5 { classes: 1000, stages: [dropout(0.5), dense(4096), relu, dropout(0.5), dense(4096), relu] }";

fn build_program(network: &Network, precision: Precision) -> Program {
    let layout = ParameterTable::new(network, 0);
    let options = PlanOptions {
        batch: 128,
        mode: ExecutionMode::Training { moment_count: 1 },
        target: cuda::create_target(precision),
    };
    Program::new(
        lower_network(network, &layout, &Masks::from_seed(&layout, 0), options),
        precision,
        cuda::H100_MULTIPROCESSOR_COUNT,
        &Default::default(),
    )
    .unwrap()
}

#[test]
#[ignore = "needs ../shared"]
fn bounds_launch_count_by_layer_count() {
    for precision in Precision::ALL {
        let count_launches = |network: &Network| {
            build_program(network, precision)
                .build_graph(GraphKind::TrainStep)
                .len()
        };
        let ventral = load_workload("vsn_s100");
        let (launch_count, layers) = (
            count_launches(&ventral),
            ventral.get_live_layers().len() - 1,
        );
        assert!(
            launch_count <= 8 * layers,
            "{launch_count} launches for {layers} layers in {precision}"
        );
        let (streams, plain) = (
            count_launches(&load_workload("malexnet")),
            count_launches(&parse_network(ALEXNET)),
        );
        assert!(
            streams <= plain,
            "{streams} launches against {plain} in {precision}"
        );
        println!(
            "{precision}: {launch_count} launches for {layers} layers; {streams} with streams and {plain} without"
        );
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn compiles_every_kernel_without_spills() {
    // Each architecture, precision and row length, but not every combination.
    let targets = [
        (80, Precision::Tf32, 128),
        (89, Precision::F32, 32),
        (89, Precision::Bf16, 32),
        (90, Precision::Bf16, 128),
        (100, Precision::Tf32, 32),
        (100, Precision::Bf16, 128),
    ];
    targets
        .into_par_iter()
        .for_each(|(architecture, precision, lanes)| {
            let (kernels, format) = (Kernel::list_variants(), RowFormat { precision, lanes });
            let compiler =
                Compiler::new(architecture, 13).unwrap_or_else(|error| panic!("{error}"));
            let compiled =
                compiler.compile_source("every kernel", &Kernel::generate_source(&kernels, format));
            let log = compiled.unwrap_or_else(|error| panic!("{error}")).log;
            // A stack frame is an array that did not stay in registers.
            let spill_free =
                log.matches(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads");
            assert!(
                spill_free.count() == kernels.len() && !log.contains("warning"),
                "{format:?} for sm_{architecture}:\n{log}"
            );
        });
}

#[test]
#[ignore = "needs ../shared"]
fn fills_every_multiprocessor_in_large_launches() {
    for name in [
        "vsn_s100",
        "vsn_s050",
        "densenet_cifar",
        "malexnet",
        "mcalexnet",
    ] {
        for precision in [Precision::Tf32, Precision::Bf16] {
            let nodes =
                build_program(&load_workload(name), precision).build_graph(GraphKind::TrainStep);
            let total: usize = nodes.iter().map(|node| node.cost.multiply_adds).sum();
            let large = nodes
                .iter()
                .filter(|node| 100 * node.cost.multiply_adds > total);
            let min_blocks = large.map(|node| node.blocks).min().unwrap();
            assert!(min_blocks >= 132, "{name} in {precision}: {min_blocks}");
            assert!(name != "vsn_s100" || nodes.len() <= 120, "{}", nodes.len());
        }
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn emits_only_16_byte_copies_and_no_local_memory() {
    // NVRTC has no sm_91, so this compiler emits PTX for sm_90.
    let compiler = Compiler::new(91, 13).unwrap_or_else(|error| panic!("{error}"));
    for (precision, lanes) in [(Precision::Tf32, 32), (Precision::Bf16, 128)] {
        let source =
            Kernel::generate_source(&Kernel::list_variants(), RowFormat { precision, lanes });
        let output = compiler.compile_source("every kernel", &source).unwrap();
        let ptx = String::from_utf8(output.cubin).unwrap();
        let is_copy = |line: &&str| line.contains("cp.async.c") && !line.contains("commit_group");
        let copies: Vec<_> = ptx.lines().filter(is_copy).collect();
        assert!(
            !copies.is_empty() && copies.iter().all(|line| line.contains("], 16,")),
            "{copies:?}"
        );
        assert!(!ptx.contains(".local"), "local memory in {precision}");
    }
}
