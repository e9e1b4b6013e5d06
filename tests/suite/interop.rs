//! PyTorch and ONNX Runtime agree with netc. These write cases, and `tests/interop` checks them.

use std::fs;
use std::path::Path;
use std::process::Command;

use candle_core::{Device::Cpu, Tensor};
use image::{GrayAlphaImage, ImageBuffer, Luma, RgbImage, RgbaImage};
use netc::export::{onnx, torch};
use netc::internals::backend::{Batch, Executable, Step, TensorStore, Update};
use netc::internals::lower::{ExecutionMode, Tensors};
use netc::internals::stdlib;
use netc::internals::train::compute_learning_rate;
use netc::network::{Elementwise, Optimizer, ReadoutStage, Rule, Stage};
use netc::train::{Device, DeviceChoice, Model, Trainer};
use tempfile::tempdir;

use crate::case::{Case, SEED_COUNT};
use crate::fixtures::generate_noise;
use crate::sandbox::Sandbox;

const TRAINING: ExecutionMode = ExecutionMode::Training { moment_count: 2 };

pub fn run_python(script: &str, arguments: &[&str], directory: &Path) {
    let mut command = Command::new("python3");
    let output = command
        .arg(script)
        .args(arguments)
        .arg(directory)
        .output()
        .unwrap();
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success(), "{stdout}\n{stderr}");
}

fn run_check(check: &str, directory: &Path) {
    run_python("tests/interop/models.py", &[check], directory);
}

pub fn build_model(case: Case) -> Model {
    Model {
        weights: case.weights,
        normalisation: case.normalisation,
        ..Model::from_initial_weights(case.network, case.layout, case.masks, 0)
    }
}

fn open_cpu() -> Device {
    Device::open(DeviceChoice::Cpu).unwrap()
}

fn save_tensors<K: ToString>(path: &Path, tensors: impl IntoIterator<Item = (K, Tensor)>) {
    let tensors = tensors
        .into_iter()
        .map(|(key, tensor)| (key.to_string(), tensor));
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    candle_core::safetensors::save(&tensors.collect(), path).unwrap();
}

/// Random images and labels.
struct Sample(Vec<u8>, Vec<u32>);

impl Sample {
    fn new(model: &Model, count: usize, seed: u64) -> Self {
        let label = |byte| u32::from(byte) % model.classes.len() as u32;
        Self(
            generate_noise(seed, count * model.input().units()),
            generate_noise(!seed, count)
                .into_iter()
                .map(label)
                .collect(),
        )
    }

    fn as_batch(&self) -> Batch<'_> {
        Batch {
            pixels: &self.0,
            labels: &self.1,
        }
    }

    fn to_tensor(&self, model: &Model) -> Tensor {
        let input = model.input();
        Tensor::from_slice(
            &self.0,
            ((), input.channels, input.height, input.width),
            &Cpu,
        )
        .unwrap()
    }
}

fn take_step(engine: &mut dyn Executable, sample: &Sample, index: usize, update: Update) {
    engine
        .train_step(
            sample.as_batch(),
            Step {
                seed: 0,
                index: index as u64,
                update,
            },
        )
        .unwrap();
}

fn compute_gradients(model: &Model, sample: &Sample) -> Tensors {
    let mut engine = open_cpu()
        .create_executable(model, sample.1.len(), TRAINING, &[])
        .unwrap();
    take_step(engine.as_mut(), sample, 0, Update::Accumulate);
    engine.read_tensors(TensorStore::Gradients).unwrap()
}

/// Both exports, with netc's logits and then its layers for a few images.
fn write_outputs(directory: &Path, model: &Model) {
    let (layers, sample) = (model.network.get_live_layers(), Sample::new(model, 3, 1));
    torch::write_module(model, directory).unwrap();
    fs::write(
        directory.join("model.onnx"),
        onnx::encode_model(model, layers).unwrap(),
    )
    .unwrap();
    let names: Vec<_> = layers
        .iter()
        .map(|&id| &model.network.layer(id).name)
        .collect();
    fs::write(
        directory.join("layers.json"),
        serde_json::json!(names).to_string(),
    )
    .unwrap();

    let mut engine = open_cpu()
        .create_executable(model, 3, ExecutionMode::Inference, layers)
        .unwrap();
    engine.evaluate_batch(sample.as_batch()).unwrap();
    let mut outputs = vec![engine.read_logits().unwrap()];
    outputs.extend((0..layers.len()).map(|index| engine.read_output(index).unwrap()));
    let outputs = outputs.into_iter().enumerate().map(|(index, values)| {
        (
            index.to_string(),
            Tensor::from_vec(values, (3, ()), &Cpu).unwrap(),
        )
    });
    save_tensors(
        &directory.join("netc.safetensors"),
        outputs.chain([("images".into(), sample.to_tensor(model))]),
    );
}

#[test]
#[ignore = "needs PyTorch, ONNX Runtime and ../shared"]
fn matches_logits_and_layers_in_pytorch_and_onnx_runtime() {
    let directory = tempdir().unwrap();
    for case in (0..SEED_COUNT)
        .map(Case::from_seed)
        .chain(Case::list_wide())
    {
        write_outputs(
            &directory.path().join(case.seed.to_string()),
            &build_model(case),
        );
    }
    let workload = |name| fs::read_to_string(format!("../shared/workloads/{name}")).unwrap();
    let library = stdlib::list_names()
        .into_iter()
        .map(|name| (name, stdlib::get_text(name).unwrap().into()));
    // The others are parts for a network to import.
    let networks =
        library.filter(|(name, text): &(_, String)| netc::source::parse(name, text).is_ok());
    for (name, text) in
        networks.chain(["tour.net", "densenet_cifar.net"].map(|name| (name, workload(name))))
    {
        write_outputs(
            &directory.path().join(name),
            &build_model(Case::new(0, &text, 1)),
        );
    }
    let written = |name| directory.path().join(name).exists();
    assert!(
        ["ventral.net", "h6.net", "mcalexnet.net"]
            .into_iter()
            .all(written)
    );
    run_check("check_outputs", directory.path());
}

#[test]
#[ignore = "needs PyTorch and ONNX Runtime"]
fn exports_every_elementwise_operator() {
    let directory = tempdir().unwrap();
    for name in Elementwise::iter_operators().map(Elementwise::get_name) {
        let text = format!(
            "input x {{ shape: [2, 4, 4] }}; layer a {{ channels: 5, after: [{name}] }}
             x -> a {{ kernel: 3, before: [{name}] }}; readout a {{ stages: [{name}] }}"
        );
        write_outputs(
            &directory.path().join(name),
            &build_model(Case::new(0, &text, 1)),
        );
    }
    run_check("check_outputs", directory.path());
}

#[test]
#[ignore = "needs PyTorch and ONNX Runtime"]
fn exports_special_names_as_text() {
    let directory = tempdir().unwrap();
    fs::create_dir(directory.path().join("case")).unwrap();
    run_check("write_reserved_names", directory.path());
    let attributes = fs::read_to_string(directory.path().join("case/names.txt")).unwrap();
    let special_names = [
        "'); exit(3) #",
        "a\\",
        "{0}%s",
        "a.b",
        "a_b",
        "to_",
        "L2/3",
        "层 α",
        "0",
        "classifier",
        "readout",
        "logits",
        "images",
        "Conv",
        "_sources",
    ];
    let mut text = "input \"mean\" { shape: [1, 2, 2] }\narea \"type\" {\n".to_owned();
    let mut outside = String::new();
    for name in attributes
        .lines()
        .filter(|&name| name != "type")
        .chain(special_names)
    {
        let layer = format!("layer \"{name}\" {{ channels: 1 }}\n");
        text += &layer;
        outside += &format!("{layer}\"mean\" -> \"{name}\"\n\"{name}\" -> \"type\".\"{name}\"\n");
    }
    text += &format!("}}\n{outside}readout \"type\".* {{ classes: 2 }}");
    let mut model = build_model(Case::new(0, &text, 1));
    model.classes = vec!["\"\"\"\nexit(3)\n".into(), "\\".into()];
    write_outputs(&directory.path().join("case"), &model);
    run_check("check_outputs", directory.path());
}

#[test]
#[ignore = "needs PyTorch"]
fn matches_pytorch_gradients_and_five_steps() {
    let directory = tempdir().unwrap();
    for seed in 0..SEED_COUNT {
        let mut model = build_model(Case::from_seed(seed));
        // PyTorch has other dropout masks.
        let mut draft = model.network.get_draft().clone();
        let readout = draft
            .readout
            .stages
            .iter_mut()
            .filter_map(|stage| match stage {
                ReadoutStage::Plain(stage) => Some(stage),
                _ => None,
            });
        let after = draft.layers.iter_mut().flat_map(|layer| &mut layer.after);
        let before = draft
            .connections
            .iter_mut()
            .flat_map(|connection| &mut connection.before);
        for stage in readout.chain(after).chain(before) {
            if let Stage::Dropout(probability) = stage {
                *probability = 0.0;
            }
        }
        model.network = draft.build().unwrap();
        let case = directory.path().join(seed.to_string());
        torch::write_module(&model, &case).unwrap();

        // Every third case freezes alternate layers, so that some lie below trained ones and some above.
        let layers = model
            .network
            .get_live_layers()
            .iter()
            .skip(1 + seed as usize % 2)
            .step_by(2);
        let layers = layers
            .filter(|_| seed % 3 == 0)
            .map(|&id| &model.network.layer(id).name);
        let layers: Vec<_> = layers.collect();
        let frozen = model.select_tensors(&layers).unwrap();
        // Large gradients get a smaller rate, because a diverging run amplifies rounding.
        let gradients = compute_gradients(&model, &Sample::new(&model, 9, 0)).concat();
        let max_gradient = gradients
            .iter()
            .fold(1.0, |max, gradient| gradient.abs().max(max));
        let sgd = Optimizer {
            rule: Rule::Sgd { momentum: 0.9 },
            lr: 0.02 / f64::from(max_gradient),
            weight_decay: 0.01,
        };
        let settings = serde_json::json!({ "frozen": layers, "lr": sgd.lr });
        fs::write(case.join("settings.json"), settings.to_string()).unwrap();

        for sample_index in 0..3 {
            let samples: Vec<_> = (0..5)
                .map(|step| Sample::new(&model, 9, 5 * sample_index + step))
                .collect();
            let trainer =
                || Trainer::new(model.clone(), &open_cpu(), 9, sgd.rule, 0, &frozen).unwrap();
            let (mut first, mut trained) = (trainer(), trainer());
            take_step(first.get_executable(), &samples[0], 0, Update::Accumulate);
            for (index, sample) in samples.iter().enumerate() {
                trained.step(sample.as_batch(), index, sgd).unwrap();
            }
            let path = |name| case.join(format!("sample{sample_index}/{name}.safetensors"));
            let results = [
                (
                    "gradients",
                    first
                        .get_executable()
                        .read_tensors(TensorStore::Gradients)
                        .unwrap(),
                ),
                ("trained", trained.into_model().unwrap().weights),
            ];
            for (name, weights) in results {
                save_tensors(
                    &path(name),
                    torch::state(&Model {
                        weights,
                        ..model.clone()
                    })
                    .unwrap(),
                );
            }
            let images: Vec<_> = samples
                .iter()
                .map(|sample| sample.to_tensor(&model))
                .collect();
            let labels = samples
                .iter()
                .flat_map(|sample| &sample.1)
                .map(|&label| i64::from(label));
            let labels = Tensor::from_vec(labels.collect(), (5, 9), &Cpu).unwrap();
            save_tensors(
                &path("batches"),
                [
                    ("images", Tensor::stack(&images, 0).unwrap()),
                    ("labels", labels),
                ],
            );
        }
    }
    run_check("check_training", directory.path());
}

#[test]
#[ignore = "needs PyTorch"]
fn matches_pytorch_optimizers_and_schedules() {
    let directory = tempdir().unwrap();
    let (epochs, steps_per_epoch) = (6, 4);
    for rule in ["sgd(momentum: 0.9,", "adam(", "adamw("] {
        for schedule in [
            "constant",
            "step(every: 2, factor: 0.3)",
            "cosine",
            "onecycle",
        ] {
            let text = format!(
                "input x {{ shape: [2, 3, 3] }}
                 layer a {{ channels: 5, after: [relu] }}
                 x -> a {{ kernel: 3, sigma: 0.5 }}
                 readout a {{ classes: 3 }}
                 train t {{ epochs: {epochs}, optimizer: {rule} lr: 0.05, weight_decay: 0.1), schedule: {schedule} }}"
            );
            let mut model = build_model(Case::new(0, &text, 1));
            let (recipe, start) = (
                model.network.get_recipes()[0].clone(),
                model.weights.concat(),
            );
            let mut engine = open_cpu()
                .create_executable(&model, 4, TRAINING, &[])
                .unwrap();
            let (mut supplied, mut rates) = (Vec::new(), Vec::new());
            for index in 0..epochs * steps_per_epoch {
                let (sample, lr) = (
                    Sample::new(&model, 4, index as u64),
                    compute_learning_rate(&recipe, steps_per_epoch, index),
                );
                supplied.push(compute_gradients(&model, &sample).concat());
                rates.push(lr);
                take_step(
                    engine.as_mut(),
                    &sample,
                    index,
                    Update::Optimize(Optimizer {
                        lr,
                        ..recipe.optimizer
                    }),
                );
                model.weights = engine.read_tensors(TensorStore::Weights).unwrap();
            }
            let tensors = [
                ("start", Tensor::new(start, &Cpu)),
                ("end", Tensor::new(model.weights.concat(), &Cpu)),
                ("gradients", Tensor::new(supplied, &Cpu)),
                ("rates", Tensor::new(rates, &Cpu)),
            ];
            let [rule, schedule] = [rule, schedule].map(|call| call.split('(').next().unwrap());
            let path = directory
                .path()
                .join(format!("{rule}-{schedule}/netc.safetensors"));
            save_tensors(&path, tensors.map(|(key, tensor)| (key, tensor.unwrap())));
        }
    }
    run_check("check_optimizers", directory.path());
}

#[test]
#[ignore = "needs PyTorch"]
fn imports_run_tuned_in_pytorch() {
    let sandbox = Sandbox::new();
    sandbox.assert_success("train small.net --limit 70 --out run");
    sandbox.assert_success("export run --format torch -o cases/small");
    let before = Model::load(&sandbox.get_path("run")).unwrap();
    let sample = Sample::new(&before, 4, 0);
    save_tensors(
        &sandbox.get_path("cases/small/images.safetensors"),
        [("images", sample.to_tensor(&before))],
    );
    run_check("fine_tune_module", &sandbox.get_path("cases"));

    sandbox.assert_success("import run cases/small/tuned.safetensors -o tuned");
    let after = Model::load(&sandbox.get_path("tuned")).unwrap();
    assert_ne!(before.weights, after.weights);
    let mut engine = open_cpu()
        .create_executable(&after, 4, ExecutionMode::Inference, &[])
        .unwrap();
    engine.evaluate_batch(sample.as_batch()).unwrap();
    let expected =
        &torch::read_state(&sandbox.get_path("cases/small/logits.safetensors")).unwrap()["logits"];
    let actual = Tensor::from_vec(engine.read_logits().unwrap(), expected.shape(), &Cpu).unwrap();
    crate::responses::assert_close(&actual, expected);
}

#[test]
#[ignore = "needs PyTorch and Pillow"]
fn matches_framing_in_brain_score_recipe() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.get_path("images")).unwrap();
    let get_path = |name| sandbox.get_path(&format!("images/{name}.png"));
    let deep_samples = generate_noise(4, 400)
        .into_iter()
        .map(|byte| 255 * u16::from(byte));
    let deep_image = ImageBuffer::<Luma<u16>, Vec<_>>::from_raw(20, 20, deep_samples.collect());
    deep_image.unwrap().save(get_path("deep")).unwrap();
    RgbImage::from_raw(50, 21, generate_noise(1, 3150))
        .unwrap()
        .save(get_path("wide"))
        .unwrap();
    RgbaImage::from_raw(17, 40, generate_noise(2, 2720))
        .unwrap()
        .save(get_path("alpha"))
        .unwrap();
    GrayAlphaImage::from_raw(12, 12, generate_noise(3, 288))
        .unwrap()
        .save(get_path("grey"))
        .unwrap();
    for (case, flags) in [
        ("padded", ""),
        ("cropped", "--crop --background 255,0,40"),
        ("zoomed", "--centre 0.5"),
    ] {
        sandbox.assert_success(&format!(
            "train small.net --limit 70 --epochs 1 {flags} -o {case}"
        ));
        sandbox.assert_success(&format!(
            "export {case} --format torch -o cases/{case}/module"
        ));
        sandbox.assert_success(&format!(
            "record {case} --images images --layer eye {flags} -o cases/{case}/recorded"
        ));
    }
    run_check("check_brain_score_recipe", &sandbox.get_path("cases"));
}
