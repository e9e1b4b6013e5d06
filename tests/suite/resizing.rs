//! The passes that scale a network or remove parts of it.

use std::collections::BTreeSet;

use netc::network::Network;
use netc::source;

use crate::language::list_connections;
use crate::passes::{
    SMALL, apply_passes, count_parameters, load_normalized_ventral, load_ventral, rewrite_stdlib,
    zip_connections,
};

#[test]
fn scales_logarithms_of_sparsity() {
    let program = SMALL.replace("sigma: 0.01", "sigma: 0.0001");
    let network = apply_passes(&program, "scale-sparsity(sigma: 0.5)");
    let skip = network
        .get_connections()
        .iter()
        .find(|c| c.window.kernel == 9)
        .unwrap();
    assert!((skip.sigma - 0.01).abs() < 1e-15);

    let (before, after) = (
        load_normalized_ventral(),
        rewrite_stdlib("ventral.net", "scale-sparsity(c: 0.6, sigma: 0)"),
    );
    for (old, new) in zip_connections(&before, &after) {
        assert!((new.c.ln() - 0.6 * old.c.ln()).abs() < 1e-12);
        assert_eq!(new.sigma, 1.0);
    }
}

#[test]
fn keeps_at_least_one_scaled_channel() {
    let network = apply_passes(SMALL, "scale-channels(0.05)");
    let widths: Vec<usize> = network
        .layers()
        .iter()
        .map(|layer| layer.channels)
        .collect();
    assert_eq!(widths, [3, 1, 1, 1, 1, 3, 2, 2, 2]);
}

#[test]
fn matches_parameter_count_within_one_percent() {
    let baseline = count_parameters(&load_ventral());
    let denser_count = count_parameters(&rewrite_stdlib(
        "ventral.net",
        "scale-sparsity(c: 0.6, sigma: 0.6)",
    ));
    for (file, passes, expected) in [
        (
            "ventral.net",
            format!("match-parameters({denser_count})"),
            denser_count,
        ),
        (
            "ventral.net",
            "h5, match-parameters(\"ventral.net\")".into(),
            baseline,
        ),
        ("h6.net", "match-parameters(densenet.net)".into(), 1_000_618),
        ("densenet.net", "match-parameters(1.1e6)".into(), 1_100_000),
    ] {
        let count = count_parameters(&rewrite_stdlib(file, &passes));
        assert!(
            100 * count.abs_diff(expected) <= expected,
            "{passes}: {count}"
        );
    }
}

#[test]
fn removes_same_connections_with_threshold_and_prune() {
    for (pass, rule) in [
        ("threshold", "flne < 0.02"),
        ("threshold(0.1)", "flne < 0.1"),
        ("threshold(share: 0.2)", "share < 0.2"),
    ] {
        let pruned = source::parse("model.net", &format!("{SMALL}prune {rule}"))
            .unwrap()
            .network;
        assert!(!pruned.get_pruned().is_empty());
        assert_eq!(
            list_connections(&apply_passes(SMALL, pass)),
            list_connections(&pruned)
        );
    }
}

#[test]
fn removes_areas_streams_ranges_and_modules() {
    let collect_names = |network: &Network| -> BTreeSet<String> {
        network
            .layers()
            .iter()
            .map(|layer| layer.name.clone())
            .collect()
    };
    let list_removed_layers = |program: &str, pass| {
        let (before, after) = (
            collect_names(&apply_passes(program, "scale-channels(1)")),
            collect_names(&apply_passes(program, pass)),
        );
        before
            .difference(&after)
            .cloned()
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(
        list_removed_layers(SMALL, "remove(C)"),
        "C.pale.in C.thin.in"
    );
    assert_eq!(
        list_removed_layers(SMALL, "remove(*.thin.in, B.in)"),
        "B.in C.thin.in"
    );
    assert_eq!(
        list_removed_layers(&format!("{SMALL}rewrite h3"), "remove(B.in)"),
        "B.in B.in_squeeze"
    );
    assert_eq!(
        list_removed_layers("import \"smcalexnet.net\"", "remove(c1[0..3])"),
        "c1[0] c1[1] c1[2] c2[0]"
    );
}
