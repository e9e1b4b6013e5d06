//! The module's `state_dict`, as candle tensors, in both directions.

use std::collections::HashMap;

use candle_core::{DType, Device, Tensor};

use super::modules::{Modules, StateEntry};
use crate::export::dense::DenseParameter;
use crate::export::error::ExportError;
use crate::train::Model;

/// Tensors by their names in the exported module.
pub type State = HashMap<String, Tensor>;

/// What `DataParallel`, `DistributedDataParallel` and `torch.compile` name the module they wrap.
const WRAPPERS: [&str; 2] = ["module", "_orig_mod"];

/// A model's tensors, with zeros where they are masked.
pub fn state(model: &Model) -> Result<State, ExportError> {
    let entries = Modules::new(model).state.into_iter();
    entries
        .map(|(key, entry)| Ok((key, create_tensor(model, &entry)?)))
        .collect()
}

/// `model` with the weights and the normalisation of `state`, which may be of any float type.
/// Its masks and channel subsets must be the model's. Keys may include the prefixes of
/// `DataParallel` and `torch.compile`.
pub fn with_state(mut model: Model, state: State) -> Result<Model, ExportError> {
    let entries = Modules::new(&model).state;
    let mut state = remove_wrapper_prefixes(state, &entries)?;
    for (key, entry) in entries {
        let mismatch = |problem: &str| describe_mismatch(&key, problem);
        let expected_tensor = create_tensor(&model, &entry)?;
        let tensor = state.remove(&key).ok_or_else(|| mismatch("is missing"))?;
        if tensor.dims() != expected_tensor.dims() {
            let (actual, expected) = (tensor.dims(), expected_tensor.dims());
            return Err(mismatch(&format!("has shape {actual:?}, not {expected:?}")));
        }
        let values = to_f32_vec(&tensor)?;
        if !values.iter().all(|value| value.is_finite()) {
            return Err(mismatch("has values that are not finite"));
        }
        match entry {
            StateEntry::Mask(_) | StateEntry::Channels(_)
                if values == to_f32_vec(&expected_tensor)? => {}
            StateEntry::Mask(_) | StateEntry::Channels(_) => {
                let problem = "differs; they were exported from another run or seed";
                return Err(mismatch(problem));
            }
            // The module multiplies by the mask, so whatever lies outside it has no effect.
            StateEntry::Values(id) => {
                let get_value = |&index: &u32| values[index as usize];
                model.weights[id.to_index()] = match DenseParameter::new(&model, id).positions {
                    Some(positions) => positions.iter().map(get_value).collect(),
                    None => values,
                };
            }
            StateEntry::Mean => model.normalisation.mean = values,
            StateEntry::Deviation if values.contains(&0.0) => return Err(mismatch("has a zero")),
            StateEntry::Deviation => model.normalisation.deviation = values,
        }
    }
    state.retain(|key, _| !key.ends_with(".num_batches_tracked"));
    match state.keys().min() {
        Some(key) => Err(describe_mismatch(key, "is not one of its keys")),
        None => Ok(model),
    }
}

fn describe_mismatch(key: &str, problem: &str) -> ExportError {
    let (key, problem) = (key.into(), problem.into());
    ExportError::Mismatch { key, problem }
}

/// Renames each key to the entry that it differs from only by wrappers' components. A layer may
/// itself be named `module`, so they cannot just be deleted.
fn remove_wrapper_prefixes(
    state: State,
    entries: &[(String, StateEntry)],
) -> Result<State, ExportError> {
    let strip_wrappers = |key: &str| {
        let mut components = Vec::from_iter(key.split('.'));
        components.retain(|component| !WRAPPERS.contains(component));
        components.join(".")
    };
    let mut candidates = HashMap::<_, Vec<&str>>::new();
    for (key, _) in entries {
        candidates.entry(strip_wrappers(key)).or_default().push(key);
    }
    // A wrapper around the whole network is the same in every key, and no layer is `classifier`.
    let outer_prefix = state
        .keys()
        .filter_map(|key| key.strip_suffix("classifier.weight"));
    let outer_prefix = outer_prefix
        .min_by_key(|prefix| prefix.len())
        .filter(|prefix| strip_wrappers(prefix).is_empty());
    let outer_prefix = outer_prefix.unwrap_or_default().to_owned();
    let mut renamed = State::new();
    for (key, tensor) in state {
        let inner_key = key.strip_prefix(&outer_prefix).unwrap_or(&key);
        let model_keys = candidates.get(&strip_wrappers(inner_key));
        let model_key = match model_keys.map(Vec::as_slice) {
            Some(&[model_key]) => model_key,
            _ => inner_key,
        };
        if renamed.insert(model_key.into(), tensor).is_some() {
            let problem = "occurs twice, with different prefixes";
            return Err(describe_mismatch(model_key, problem));
        }
    }
    Ok(renamed)
}

fn to_f32_vec(tensor: &Tensor) -> candle_core::Result<Vec<f32>> {
    tensor.flatten_all()?.to_dtype(DType::F32)?.to_vec1()
}

fn create_tensor(model: &Model, entry: &StateEntry) -> candle_core::Result<Tensor> {
    let cpu = &Device::Cpu;
    match *entry {
        StateEntry::Values(id) => {
            let dense = DenseParameter::new(model, id);
            Tensor::from_vec(dense.scatter_values(f32::from), dense.shape, cpu)
        }
        StateEntry::Mask(id) => {
            let dense = DenseParameter::new(model, id);
            Tensor::from_vec(dense.scatter_values(|_| 1u8), dense.shape, cpu)
        }
        StateEntry::Channels(ref channels) => Tensor::new(&channels[..], cpu)?.to_dtype(DType::I64),
        StateEntry::Mean => Tensor::new(&model.normalisation.mean[..], cpu),
        StateEntry::Deviation => Tensor::new(&model.normalisation.deviation[..], cpu),
    }
}
