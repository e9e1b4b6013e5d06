//! The papers' networks in the standard library.

use std::ops::ControlFlow;

use netc::internals::lower::ParameterTable;
use netc::internals::stdlib;
use netc::network::Network;
use netc::source;
use netc::train::{self, Device, DeviceChoice, Event, Job, Run, TrainError};

use crate::sandbox::Sandbox;
use crate::workloads::load_workload;

fn load_network(name: &str) -> Network {
    let loaded = source::load(format!("{name}.net").as_ref(), &[]).unwrap();
    assert!(loaded.from_stdlib);
    loaded.network
}

#[test]
fn matches_independent_parameter_counts() {
    // The convolutions as the paper's Methods give them, then the three dense stages.
    let smcalexnet = 16 * (3 * 121 + 1)
        + 48 * (4 * 25 + 1)
        + 96 * (24 * 9 + 1)
        + 64 * (48 * 9 + 1)
        + 64 * (32 * 9 + 1)
        + 4096 * (64 * 36 + 1)
        + 4096 * 4097
        + 1000 * 4097;
    for (name, parameters) in [
        ("densenet", 1_000_618),
        ("densenet121", 6_956_298),
        ("malexnet", 58_731_944),
        ("mcalexnet", 59_273_768),
        ("smcalexnet", smcalexnet),
        // torchvision's.
        ("alexnet", 61_100_840),
    ] {
        assert_eq!(
            ParameterTable::new(&load_network(name), 0).count_parameters(),
            parameters,
            "{name}"
        );
    }
}

#[test]
#[ignore = "needs ../shared"]
fn matches_workload_topologies() {
    for name in ["malexnet", "mcalexnet"] {
        let actual = load_network(name).with_recipes(Vec::new());
        assert_eq!(
            netc::internals::rewrite::diff_networks(&load_workload(name), &actual),
            []
        );
    }
}

#[test]
fn keeps_streams_and_kernels_in_cifar_variants() {
    for name in ["malexnet_cifar", "mcalexnet_cifar"] {
        let network = load_network(name);
        assert_eq!(network.get_shape(network.get_input()).height, 32);
        let first = network
            .get_connections()
            .iter()
            .filter(|c| c.source == network.get_input());
        assert_eq!(first.map(|c| c.window.kernel).collect::<Vec<_>>(), [7; 32]);
        assert!(
            network
                .get_recipes()
                .iter()
                .any(|recipe| recipe.data == "cifar10")
        );
    }
}

#[test]
fn trains_each_network_on_shapes() {
    let sandbox = Sandbox::new();
    let alexnets = ["alexnet", "malexnet", "mcalexnet", "smcalexnet"];
    let small = alexnets.map(|name| format!("{name}_cifar"));
    let hybrids = [1, 2, 3, 4, 5, 6].map(|number| format!("h{number}"));
    let trained = small
        .iter()
        .chain(&hybrids)
        .map(String::as_str)
        .chain(["densenet", "smcalexnet"]);
    for name in trained {
        let mut job = Job::new(load_network(name), Device::open(DeviceChoice::Cpu).unwrap());
        (job.overrides.limit, job.overrides.batch) = (Some(4), Some(4));
        let (run, mut loss) = (Run::create_directory(&sandbox.get_path(name)).unwrap(), 0.0);
        // One step, since these networks are slow in a debug build.
        let result = train::train(&job, Some(&run), &mut |event| match event {
            Event::Step(progress) => {
                loss = progress.training.loss;
                ControlFlow::Break(())
            }
            _ => ControlFlow::Continue(()),
        });
        assert!(matches!(result, Err(TrainError::Stopped)), "{name}");
        assert!(loss > 0.0, "{name}");
    }
    for name in alexnets
        .into_iter()
        .chain(["densenet121", "ventral_imagenet"])
    {
        assert_eq!(load_network(name).get_recipes()[0].data, "shapes");
    }
}

#[test]
fn lists_every_file_with_description() {
    let sandbox = Sandbox::new();
    let stdout = sandbox.assert_success("list").stdout;
    let listed: Vec<_> = stdout
        .lines()
        .map(|line| line.split_once("  ").unwrap())
        .collect();
    assert_eq!(
        listed.iter().map(|line| line.0).collect::<Vec<_>>(),
        stdlib::list_names()
    );
    assert!(listed.iter().all(|line| line.1.ends_with('.')), "{stdout}");
    sandbox.assert_failure("list densnet.net", "`densenet.net`");
}
