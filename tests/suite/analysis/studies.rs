//! Which runs are pooled as replicates.

use super::get_column;
use crate::sandbox::Sandbox;

const TRAIN: &str = "train small.net --limit 32 --epochs 1";

#[test]
fn pools_only_distinct_seeds_of_one_recipe() {
    let sandbox = Sandbox::new();
    for (run, flags) in [
        ("a", ""),
        ("copy", ""),
        ("b", "--seed 1"),
        ("fast", "--seed 2 --lr 0.1"),
    ] {
        sandbox.assert_success(&format!("{TRAIN} {flags} -o {run}"));
    }
    sandbox.assert_failure(
        "analyze filters a b copy --no-data",
        "a and copy have identical weights",
    );
    sandbox.assert_failure("report a copy --no-data -o page.html", "identical weights");
    let results = sandbox.run_json("analyze filters a fast b --no-data");
    let expected = ["architecture 1", "architecture 2", "architecture 1"];
    assert_eq!(get_column(&results, "runs", "architecture"), expected);
    assert!(
        results["notes"]
            .to_string()
            .contains("fast is not pooled with a")
    );
}

#[test]
fn reports_epoch_of_diverged_run_without_pooling() {
    let sandbox = Sandbox::new();
    let train = "train small.net --recipe sgd --limit 96";
    sandbox.assert_success(&format!("{train} -o finished"));
    assert_eq!(
        sandbox
            .run_command(&format!("{train} --seed 1 --lr 1e30 -o diverged"))
            .exit_code,
        Some(1)
    );
    sandbox.write_noise_images("images", 4, 12);
    for command in [
        "export diverged --format onnx -o model.onnx",
        "record diverged --images images --layer logits -o out",
        "analyze rsa diverged --images images",
        "report diverged --no-data -o page.html",
    ] {
        let stderr = sandbox.assert_success(command).stderr;
        assert!(
            stderr.contains("diverged in epoch 1; its weights have reached epoch 0 of 2"),
            "{command}\n{stderr}"
        );
    }
    assert!(
        sandbox
            .read_text("page.html")
            .contains("reached epoch 0 of 2")
    );
    let results = sandbox.run_json("analyze filters finished diverged --no-data");
    assert_eq!(
        get_column(&results, "runs", "architecture"),
        ["architecture 1", "architecture 2"]
    );
}
