//! Starting from another run, freezing layers, and custom losses.

use candle_core::{Device::Cpu, Tensor};
use netc::backend::Batch;
use netc::train::{Device, DeviceChoice, Model, Trainer};

use crate::image_directories::{create_photo_sandbox, write_classes};
use crate::runs::load_model;
use crate::sandbox::{SMALL_NETWORK, Sandbox};

/// Lists the layers whose tensors differ between two runs.
fn list_changed_layers(sandbox: &Sandbox, runs: [&str; 2]) -> Vec<&'static str> {
    let [before, after] = runs.map(|run| load_model(sandbox, run));
    assert_eq!(
        (&before.masks, before.layout.get_subsets()),
        (&after.masks, after.layout.get_subsets())
    );
    assert_eq!(before.normalisation, after.normalisation);
    let tensors = before
        .layout
        .get_parameters()
        .iter()
        .zip(before.weights.iter().zip(&after.weights));
    let tensors = tensors.filter(|(_, (before, after))| before != after);
    let find_owner = |name: &str| {
        ["complex", "simple", "classifier"]
            .into_iter()
            .find(|owner| name.contains(owner))
            .unwrap()
    };
    let mut owners: Vec<_> = tensors
        .map(|(tensor, _)| find_owner(&tensor.name))
        .collect();
    owners.dedup();
    owners
}

#[test]
fn updates_only_unfrozen_layers() {
    let sandbox = create_photo_sandbox();
    sandbox.assert_success("train small.net --limit 70 --out base");
    for (run, flags, expected) in [
        ("all", "", &["simple", "complex", "classifier"][..]),
        ("early", "--freeze V1.simple", &["complex", "classifier"]),
        ("late", "--freeze V1.complex", &["simple", "classifier"]),
        ("probe", "--freeze *", &["classifier"]),
    ] {
        let output = sandbox.assert_success(&format!(
            "train --init base --data photos --seed 3 {flags} --out {run}"
        ));
        assert!(output.stderr.contains("reinitialised for 3 of 3 classes"));
        assert_eq!(list_changed_layers(&sandbox, ["base", run]), expected);
    }
    sandbox.assert_failure(
        "train --init base --freeze V1.simpel --out typo",
        "V1.simple",
    );
    sandbox.assert_failure(
        "train small.net --freeze V1 --resume --out early",
        "another `freeze`",
    );
    sandbox.assert_failure(
        "train small.net --set width=9 --init base --out wide",
        "same layers",
    );
    sandbox.assert_failure("train --init photos --out none", "not a run directory");
}

#[test]
fn inherits_matching_readout_weights() {
    let sandbox = create_photo_sandbox();
    sandbox.assert_success("train small.net --data photos --out base");
    let base = load_model(&sandbox, "base");
    let get_classifier = |model: &Model| model.weights[model.weights.len() - 2].clone();

    let (same, note) = base
        .adapt_to_network(base.network.clone(), &base.classes, 9)
        .unwrap();
    assert_eq!((&same.weights, note), (&base.weights, None));
    let (other, _) = base
        .adapt_to_network(base.network.clone(), &["red".into(), "teal".into()], 9)
        .unwrap();
    assert_eq!(get_classifier(&other)[..16], get_classifier(&base)[32..]);
    assert!(
        get_classifier(&base)
            .chunks(16)
            .all(|row| *row != get_classifier(&other)[16..])
    );

    sandbox.write_file(
        "deeper.net",
        SMALL_NETWORK.replace("dropout(0.1)", "dense(16), relu"),
    );
    write_classes(&sandbox, "more", 5, 2);
    let output = sandbox.assert_success("train deeper.net --init base --data more --out deeper");
    assert!(
        output
            .stderr
            .contains("reinitialised from readout.stages.1.weight")
    );
}

#[test]
fn imports_class_names_from_data() {
    let sandbox = create_photo_sandbox();
    sandbox.write_file(
        "three.net",
        SMALL_NETWORK.replace("classes: 2", "classes: 3"),
    );
    sandbox.assert_success("export three.net --format torch -o module");
    let import = "import three.net module/model.safetensors -o run --data";
    sandbox.assert_failure(
        &format!("{import} shapes"),
        "10 classes, but the model has 3",
    );
    sandbox.assert_success(&format!("{import} photos"));
    assert_eq!(
        load_model(&sandbox, "run").classes,
        ["blue", "green", "red"]
    );
    assert_eq!(sandbox.run_json("eval run")["images"], 12);
}

#[test]
fn rejects_edited_run_network() {
    let sandbox = Sandbox::new();
    sandbox.assert_success("train small.net --limit 32 --epochs 1 --out run");
    let text = sandbox.read_text("run/model.net");
    sandbox.write_file(
        "run/model.net",
        format!("# A note.\n{}", text.replace("batch: 32", "batch: 8")),
    );
    sandbox.assert_success("eval run --limit 8");
    sandbox.write_file("run/model.net", text.replace("avgpool", "maxpool"));
    sandbox.assert_failure(
        "eval run",
        "model.net is not the network that its weights were trained in",
    );
}

#[test]
fn matches_built_in_loss_with_custom_loss() {
    let network = netc::source::parse("small.net", SMALL_NETWORK)
        .unwrap()
        .network;
    let optimizer = network.find_recipe(Some("sgd")).unwrap().optimizer;
    let (model, device) = (
        Model::random(network.with_classes(3), 0).unwrap(),
        Device::open(DeviceChoice::Cpu).unwrap(),
    );
    let frozen = model.select_tensors(&["V1.complex".to_owned()]).unwrap();
    let create_trainer =
        || Trainer::new(model.clone(), &device, 40, optimizer.rule, 0, &frozen).unwrap();
    let (mut built_in, mut custom) = (create_trainer(), create_trainer());
    for (index, image_count) in [40, 7, 33].into_iter().enumerate() {
        let pixels =
            &Vec::from_iter((0..image_count * model.input().units()).map(|i| (i * i % 251) as u8));
        let labels = &Vec::from_iter((0..image_count as u32).map(|image| (image + 1) % 3));
        let score = built_in
            .step(Batch { pixels, labels }, index, optimizer)
            .unwrap();
        // A failed loss must not change the weights.
        assert!(
            custom
                .step_with(pixels, index, optimizer, |_| Tensor::new(1_f32, &Cpu))
                .is_err()
        );
        let loss = |logits: &Tensor| {
            candle_nn::loss::cross_entropy(logits, &Tensor::new(&labels[..], &Cpu)?)
        };
        let (loss, _) = custom.step_with(pixels, index, optimizer, loss).unwrap();
        assert!((f64::from(loss) - score.loss / image_count as f64).abs() < 1e-5);
    }
    let [built_in, custom] =
        [built_in, custom].map(|trainer| trainer.into_model().unwrap().weights);
    assert_ne!(custom, model.weights);
    for (a, b) in built_in.iter().flatten().zip(custom.iter().flatten()) {
        assert!((a - b).abs() < 1e-5, "{a} {b}");
    }
}
