//! Export and import, without Python.

use candle_core::DType;
use netc::export::torch;
use netc::train::Model;

use crate::sandbox::Sandbox;

#[test]
fn imports_exported_run_unchanged() {
    let sandbox = Sandbox::new();
    sandbox.assert_success("train small.net --limit 70 --out run");
    sandbox.assert_success("export run --format torch -o module");
    sandbox.assert_success("import run module/model.safetensors -o back");
    assert!(
        sandbox.read_file("run/weights.safetensors")
            == sandbox.read_file("back/weights.safetensors")
    );
    sandbox.assert_failure(
        "import run module/model.safetensors -o run",
        "already contains a run",
    );

    let model = Model::load(&sandbox.get_path("run")).unwrap();
    let mut state = torch::state(&model).unwrap();
    let values = |key| {
        state[key]
            .flatten_all()
            .unwrap()
            .to_dtype(DType::F32)
            .unwrap()
            .to_vec1::<f32>()
            .unwrap()
    };
    let (weight, mask) = (
        values("V1.complex.inbound.0.conv.weight"),
        values("V1.complex.inbound.0.conv.mask"),
    );
    assert!(
        weight
            .iter()
            .zip(&mask)
            .all(|(&weight, &mask)| (weight == 0.0) == (mask == 0.0))
    );
    assert_eq!(mask.iter().sum::<f32>(), 432.0);

    state
        .values_mut()
        .for_each(|tensor| *tensor = tensor.to_dtype(DType::F64).unwrap());
    assert_eq!(
        torch::with_state(model.clone(), state).unwrap().weights,
        model.weights
    );
}

#[test]
fn rejects_weights_of_another_model() {
    let sandbox = Sandbox::new();
    assert!(
        sandbox
            .assert_success("export small.net --seed 1 --format torch -o module")
            .stderr
            .contains("untrained")
    );
    let import = "import small.net module/model.safetensors -o back";
    sandbox.assert_failure(import, "another run or seed");
    sandbox.assert_failure(&format!("{import} --seed 1 --set width=9"), "has shape");
    sandbox.assert_failure(
        "import small.net small.net -o back",
        "small.net is not a safetensors file",
    );
    sandbox.assert_success(&format!("{import} --seed 1"));
    sandbox.assert_failure(
        "import back back/weights.safetensors -o again",
        "is missing",
    );
}

#[test]
fn replaces_files_only_with_force() {
    let sandbox = Sandbox::new();
    for (format, out, file) in [
        ("torch", "module", "module/model.py"),
        ("onnx", "m.onnx", "m.onnx"),
    ] {
        let export = format!("export small.net --format {format} -o {out}");
        sandbox.write_file(file, "edited");
        sandbox.assert_failure(&export, "--force");
        assert_eq!(sandbox.read_text(file), "edited");
        sandbox.assert_success(&format!("{export} --force"));
        assert!(sandbox.read_file(file).len() > 1000);
    }
    sandbox.assert_failure(
        "export small.net --format onnx --layer V1.simpel -o n.onnx",
        "V1.simple",
    );
}

#[test]
fn imports_keys_with_the_prefixes_of_wrappers() {
    let text = "input eye { shape: [1, 2, 2] }
                area module { layer a { channels: 2 } }
                layer a { channels: 2 }
                eye -> a, module.a
                readout a, module.a { classes: 2 }";
    let network = netc::source::parse("wrapped.net", text).unwrap().network;
    let [model, blank] = [1, 2].map(|seed| Model::random(network.clone(), seed).unwrap());
    for prefix in [
        "",
        "module.",
        "_orig_mod.",
        "module._orig_mod.",
        "_orig_mod.module.module.",
    ] {
        let state = torch::state(&model)
            .unwrap()
            .into_iter()
            .map(|(key, tensor)| {
                // One submodule was compiled by itself too.
                (
                    format!("{prefix}{}", key.replace("eye.", "eye._orig_mod.")),
                    tensor,
                )
            });
        let imported = torch::with_state(blank.clone(), state.collect()).unwrap();
        assert_eq!(imported.weights, model.weights, "{prefix}");
    }
}
