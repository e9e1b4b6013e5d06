//! The benchmark workloads, in `../shared`.

use std::path::Path;

use netc::internals::lower::ParameterTable;
use netc::network::Network;

pub fn load_workload(name: &str) -> Network {
    let path =
        Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../shared/workloads/{name}.net"));
    match netc::source::load(&path, &[]) {
        Ok(loaded) => loaded.network,
        Err(errors) => panic!("{}", errors.render(false)),
    }
}

#[test]
#[ignore = "needs ../shared"]
fn matches_known_workload_parameter_counts() {
    for (name, parameters) in [
        ("densenet_cifar", 1_000_618),
        ("malexnet", 58_731_944),
        ("mcalexnet", 59_273_768),
    ] {
        assert_eq!(
            ParameterTable::new(&load_workload(name), 0).count_parameters(),
            parameters,
            "{name}"
        );
    }
}
