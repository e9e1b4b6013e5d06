//! `record` and `predict`, compared with the candle model.

use candle_core::{DType, Device::Cpu, Tensor};
use candle_nn::Module;
use netc::data::Picture;
use netc::train::Model;
use serde_json::{Value, json};

use crate::image_directories::create_photo_sandbox;
use crate::sandbox::Sandbox;

pub fn assert_close(actual: &Tensor, expected: &Tensor) {
    let error = (actual - expected.flatten_from(1).unwrap())
        .unwrap()
        .abs()
        .unwrap();
    assert!(error.max_all().unwrap().to_scalar::<f32>().unwrap() < 1e-4);
}

fn read_recorded_array(sandbox: &Sandbox, name: &str) -> Tensor {
    Tensor::read_npy(sandbox.get_path(&format!("out/{name}.npy"))).unwrap()
}

#[test]
fn matches_candle_outputs_in_record_and_predict() -> candle_core::Result<()> {
    let sandbox = create_photo_sandbox();
    sandbox.assert_success("train small.net --recipe adam --data photos --out run");
    sandbox.assert_success(
        "record run --images photos/val --layer V1 --layer logits --batch 5 -o out",
    );
    let (model, names) = (
        Model::load(&sandbox.get_path("run")).unwrap(),
        sandbox.read_text("out/images.txt"),
    );
    let mut pixels = vec![0; 12 * 432];
    for (name, out) in names.lines().zip(pixels.chunks_mut(432)) {
        Picture::open(&sandbox.get_path("photos/val").join(name))
            .unwrap()
            .write_input(model.get_image_options(), model.input(), 1.0, out);
    }
    let images = (Tensor::from_vec(pixels, (12, 3, 12, 12), &Cpu)?.to_dtype(DType::F32)? / 255.0)?;
    let (module, images) = (
        model.to_candle(DType::F32, &Cpu)?,
        model.normalise(&images)?,
    );
    let layers = module.compute_layer_outputs(&images, &model.network.select(&["V1"]).unwrap())?;
    assert_close(&read_recorded_array(&sandbox, "V1.simple"), &layers[0]);
    assert_close(&read_recorded_array(&sandbox, "V1.complex"), &layers[1]);
    assert_close(
        &read_recorded_array(&sandbox, "logits"),
        &module.forward(&images)?,
    );
    assert_close(&module.features(&images)?, &layers[1].mean((2, 3))?);
    let metadata: Value = serde_json::from_slice(&sandbox.read_file("out/layers.json")).unwrap();
    assert_eq!(metadata[0]["shape"], json!([6, 12, 12]));
    assert_eq!(metadata[2]["classes"], json!(["blue", "green", "red"]));

    let probabilities =
        candle_nn::ops::softmax_last_dim(&module.forward(&images)?)?.to_vec2::<f32>()?;
    let predicted = sandbox
        .assert_success("predict run photos/val --top 2 --batch 7 --json")
        .stdout;
    assert_eq!(predicted.lines().count(), 12);
    for ((line, name), probabilities) in predicted.lines().zip(names.lines()).zip(probabilities) {
        let line: Value = serde_json::from_str(line).unwrap();
        let best = (0..3)
            .max_by(|&a, &b| probabilities[a].total_cmp(&probabilities[b]))
            .unwrap();
        assert_eq!(line["image"], format!("photos/val/{name}"));
        assert_eq!(line["top"][0]["class"], model.classes[best]);
        assert!(
            (line["top"][0]["probability"].as_f64().unwrap() - f64::from(probabilities[best]))
                .abs()
                < 1e-4
        );
        assert_eq!(line["top"].as_array().unwrap().len(), 2);
    }
    sandbox.assert_failure("predict run small.net", "cannot read the image small.net");
    Ok(())
}

#[test]
fn preserves_earlier_recordings() {
    let sandbox = create_photo_sandbox();
    let record = "record small.net -o out --images photos/val --layer";
    sandbox.assert_success(&format!("{record} V1.simple"));
    let first = sandbox.read_file("out/V1.simple.npy");
    sandbox.assert_success(&format!("{record} logits"));
    assert!(sandbox.read_text("out/layers.json").contains("V1.simple"));
    sandbox.assert_failure(&format!("{record} V1"), "--force");
    sandbox.assert_failure(
        &format!("{record} V1.complex --images photos/train"),
        "other images",
    );
    for change in ["--seed 1", "--centre 0.5"] {
        sandbox.assert_failure(&format!("{record} V1.complex {change}"), "another model");
    }
    sandbox.write_file("photos/val/red/3.png", "");
    sandbox.assert_failure(
        &format!("{record} V1 --layer logits --force --batch 2 --seed 1"),
        "3.png: the file is empty",
    );
    assert!(sandbox.read_file("out/V1.simple.npy") == first);
    assert_eq!(sandbox.get_path("out").read_dir().unwrap().count(), 4);
}

#[test]
fn writes_unique_sanitised_file_per_layer() {
    let sandbox = create_photo_sandbox();
    let mut text =
        "input eye { shape: [1, 2, 2] }\nreadout a, A, logits, \"L2/3\", \"../b\" { classes: 2 }\n"
            .to_owned();
    for (name, channels) in ["a", "A", "logits", "\"L2/3\"", "\"../b\""].iter().zip(1..) {
        text += &format!("layer {name} {{ channels: {channels} }}\neye -> {name}\n");
    }
    sandbox.write_file("odd.net", text);
    sandbox.assert_success("record odd.net --images photos/val --layer * --layer logits -o out");
    let widths = [
        ("a", 4),
        ("A_2", 8),
        ("logits_2", 12),
        ("L2_3", 16),
        ("_.._b_", 20),
        ("logits", 2),
    ];
    for (name, width) in widths {
        assert_eq!(
            read_recorded_array(&sandbox, name).dims(),
            [12, width],
            "{name}"
        );
    }
}
