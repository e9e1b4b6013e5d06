//! One script of evaluations and updates, and the comparison of its results with the reference's.

use candle_core::DType;
use netc::internals::backend::{Batch, Executable, MetricSums, Step, TensorStore, Update};
use netc::internals::lower::Tensors;
use netc::network::Optimizer;

use crate::case::{Case, Images};
use crate::random_networks::TestRng;
use crate::reference_engine::{ReferenceEngine, to_f32_values};

/// The error allowed in a tensor, as a fraction of its largest magnitude.
pub const TOLERANCE: f32 = 1e-4;

/// A tensor may also have this multiple of the reference's own error in f32. That matters where
/// batch norm divides by a tiny deviation, or where the exact gradient is zero.
const ERROR_MULTIPLE: f32 = 16.0;

/// The runs in f32, with different last bits in the weights, that measure that error. In a single
/// run it can be small by chance.
const ERROR_SAMPLES: u32 = 4;

/// The steps at the start of the script that an inference plan can run.
const EVALUATION_STEPS: usize = 2;

pub struct Entry {
    pub name: String,
    pub values: Vec<f32>,
    /// The rounding error of the larger values that these were computed from.
    noise: f32,
}

#[derive(Default)]
pub struct Transcript(pub Vec<Entry>);

/// A back end or the reference, with the case's weights and zeroed stores.
trait Subject {
    /// Also returns the logits.
    fn run_scripted_step(&mut self, batch: Batch, step: Option<Step>) -> (MetricSums, Vec<f32>);
    fn dump_store(&mut self, store: TensorStore) -> Tensors;
}

impl Subject for &mut dyn Executable {
    fn run_scripted_step(&mut self, batch: Batch, step: Option<Step>) -> (MetricSums, Vec<f32>) {
        let metrics = match step {
            Some(step) => self.train_step(batch, step),
            None => self.evaluate_batch(batch),
        };
        (metrics.unwrap(), self.read_logits().unwrap())
    }

    fn dump_store(&mut self, store: TensorStore) -> Tensors {
        self.read_tensors(store).unwrap()
    }
}

impl Subject for ReferenceEngine<'_> {
    fn run_scripted_step(&mut self, batch: Batch, step: Option<Step>) -> (MetricSums, Vec<f32>) {
        (self.run_step(batch, step), to_f32_values(&self.logits))
    }

    fn dump_store(&mut self, store: TensorStore) -> Tensors {
        self.read_tensors(store)
    }
}

/// Each step's name and image count: two evaluations, two accumulated gradients, three updates, and
/// one more evaluation.
fn list_steps(case: &Case) -> [(&'static str, usize, Option<Step>); 8] {
    let (seed, full, short) = (case.seed, case.batch, case.get_short_batch_size());
    let create_step = |index, update| {
        Some(Step {
            seed,
            index,
            update,
        })
    };
    let create_update = |index| {
        let lr = case.optimizer.lr / (1 + index) as f64;
        create_step(
            index,
            Update::Optimize(Optimizer {
                lr,
                ..case.optimizer
            }),
        )
    };
    [
        ("evaluation", full, None),
        ("short evaluation", short, None),
        ("gradient", full, create_step(7, Update::Accumulate)),
        ("gradient sum", short, create_step(8, Update::Accumulate)),
        ("step 0", full, create_update(0)),
        ("step 1", short, create_update(1)),
        ("step 2", full, create_update(2)),
        ("evaluation after training", short, None),
    ]
}

pub fn compute_max_abs(values: &[f32]) -> f32 {
    values.iter().map(|value| value.abs()).fold(0.0, f32::max)
}

/// Returns the largest absolute difference and its index. A NaN gives an infinite difference.
pub fn find_max_difference(actual: &[f32], expected: &[f32]) -> (f32, usize) {
    assert_eq!(actual.len(), expected.len());
    let differences = actual.iter().zip(expected).map(|(a, b)| (a - b).abs());
    // `min` returns its other operand for a NaN.
    let differences = differences.map(|difference| difference.min(f32::INFINITY));
    let largest = differences.zip(0..).max_by(|a, b| a.0.total_cmp(&b.0));
    largest.unwrap_or_default()
}

impl Transcript {
    /// Runs the script on random batches, for comparing an executable with itself.
    pub fn record_training(executable: &mut dyn Executable, case: &Case) -> Self {
        let mut rng = TestRng::new(case.seed, "images");
        let batches = list_steps(case).map(|(_, count, _)| case.generate_images(count, &mut rng));
        Self::record_executable(executable, case, &batches)
    }

    pub fn assert_identical_bits(&self, expected: &Self, case: &Case) {
        assert_eq!(self.0.len(), expected.0.len());
        for (actual, expected) in self.0.iter().zip(&expected.0) {
            let bits =
                [actual, expected].map(|entry| bytemuck::cast_slice::<_, u32>(&entry.values));
            assert!(bits[0] == bits[1], "{} differs: {case}", actual.name);
        }
    }

    fn record_executable(
        mut executable: &mut dyn Executable,
        case: &Case,
        batches: &[Images],
    ) -> Self {
        (executable.write_tensors(TensorStore::Weights, &case.weights)).unwrap();
        if batches.len() > EVALUATION_STEPS {
            let zeros = case
                .weights
                .iter()
                .map(|tensor| vec![0.0; tensor.len()])
                .collect();
            let moments = (0..case.optimizer.rule.count_moments()).map(TensorStore::Moment);
            for store in moments.chain([TensorStore::Gradients]) {
                executable.write_tensors(store, &zeros).unwrap();
            }
        }
        Self::record_script(&mut executable, case, batches)
    }

    /// Runs one step of the script per batch.
    fn record_script(subject: &mut impl Subject, case: &Case, batches: &[Images]) -> Self {
        let mut transcript = Self::default();
        for (index, images) in batches.iter().enumerate() {
            transcript.record_step(subject, case, index, images.as_batch());
        }
        transcript
    }

    fn record_step(&mut self, subject: &mut impl Subject, case: &Case, index: usize, batch: Batch) {
        let steps = list_steps(case);
        let (name, _, step) = steps[index];
        let (metrics, logits) = subject.run_scripted_step(batch, step);
        let counts = [metrics.top1, metrics.top5, metrics.image_count].map(|count| count as f32);
        self.push_entry(format!("{name}: logits"), logits, 0.0);
        self.push_entry(
            format!("{name}: loss"),
            vec![metrics.loss as f32],
            1e-6 * counts[2],
        );
        self.push_entry(format!("{name}: top 1, top 5, images"), counts.into(), 0.0);
        if step.is_some_and(|step| matches!(step.update, Update::Accumulate)) {
            self.push_tensors(name, case, subject.dump_store(TensorStore::Gradients));
            let is_unchanged = subject.dump_store(TensorStore::Weights) == case.weights;
            assert!(is_unchanged, "accumulating changed the weights: {case}");
        }
        if index + 1 == steps.len() {
            self.push_weight_changes(case, subject.dump_store(TensorStore::Weights));
            for moment in 0..case.optimizer.rule.count_moments() {
                let tensors = subject.dump_store(TensorStore::Moment(moment));
                self.push_tensors(&format!("moment {moment}"), case, tensors);
            }
        }
    }

    fn push_entry(&mut self, name: String, values: Vec<f32>, noise: f32) {
        self.0.push(Entry {
            name,
            values,
            noise,
        });
    }

    fn push_tensors(&mut self, name: &str, case: &Case, tensors: Tensors) {
        let noise = 1e-6 * compute_max_abs(&tensors.concat());
        for (spec, values) in case.layout.get_parameters().iter().zip(tensors) {
            self.push_entry(
                format!("{name}: {} {:?}", spec.name, spec.shape),
                values,
                noise,
            );
        }
    }

    /// An update is small, so its error would be invisible in the weights themselves.
    fn push_weight_changes(&mut self, case: &Case, weights: Tensors) {
        let pairs = case.weights.iter().zip(weights);
        for (spec, (old, new)) in case.layout.get_parameters().iter().zip(pairs) {
            let name = format!("change: {} {:?}", spec.name, spec.shape);
            let changes = new.iter().zip(old).map(|(new, old)| new - old).collect();
            self.push_entry(name, changes, 1e-6 * compute_max_abs(old));
        }
    }
}

/// The reference's transcript in f64 on well-conditioned batches, with each entry's tolerance.
pub struct Expected<'a> {
    case: &'a Case,
    batches: Vec<Images>,
    transcript: Transcript,
    tolerances: Vec<f32>,
}

impl<'a> Expected<'a> {
    pub fn new(case: &'a Case) -> Self {
        let mut exact = ReferenceEngine::new(case, DType::F64);
        let mut rng = TestRng::new(case.seed, "images");
        let (mut batches, mut transcript) = (Vec::new(), Transcript::default());
        for (index, (_, count, step)) in list_steps(case).into_iter().enumerate() {
            let training = step.map(|step| (step.seed, step.index));
            let images = batches.push_mut(exact.select_images(count, training, &mut rng));
            transcript.record_step(&mut exact, case, index, images.as_batch());
        }
        let mut errors = vec![0.0; transcript.0.len()];
        for ulps in 0..ERROR_SAMPLES {
            let rounded = Self::record_f32_reference(&case.perturb_weights(ulps), &batches);
            let entries = rounded.0.iter().zip(&transcript.0);
            for (error, (rounded, exact)) in errors.iter_mut().zip(entries) {
                let (difference, _) = find_max_difference(&rounded.values, &exact.values);
                *error = difference.max(*error);
            }
        }
        let tolerances = transcript.0.iter().zip(errors).map(|(exact, error)| {
            assert!(
                error.is_finite(),
                "the reference's {} is not finite: {case}",
                exact.name
            );
            TOLERANCE * compute_max_abs(&exact.values) + exact.noise + ERROR_MULTIPLE * error
        });
        Self {
            case,
            tolerances: tolerances.collect(),
            batches,
            transcript,
        }
    }

    fn record_f32_reference(case: &Case, batches: &[Images]) -> Transcript {
        Transcript::record_script(&mut ReferenceEngine::new(case, DType::F32), case, batches)
    }

    /// Runs as much of the script as the executable's plan allows, once. `name` identifies it.
    pub fn assert_matches(&self, name: &str, executable: &mut dyn Executable) {
        let batches = match executable.get_plan().options.mode.count_moments() {
            0 => &self.batches[..EVALUATION_STEPS],
            _ => &self.batches,
        };
        let actual = Transcript::record_executable(executable, self.case, batches);
        self.assert_transcript_matches(name, &actual);
    }

    /// The fraction of entries whose tolerance is at most 1% of their magnitude.
    pub fn compute_tight_fraction(&self) -> f64 {
        let entries = self.transcript.0.iter().zip(&self.tolerances);
        let tight = entries.filter(|&(entry, &tolerance)| {
            tolerance <= (0.01 * compute_max_abs(&entry.values)).max(1e-5)
        });
        tight.count() as f64 / self.tolerances.len() as f64
    }

    fn assert_transcript_matches(&self, subject: &str, actual: &Transcript) {
        let mut mismatches = Vec::new();
        let expected = self.transcript.0.iter().zip(&self.tolerances);
        for (actual, (expected, &tolerance)) in actual.0.iter().zip(expected) {
            let (difference, index) = find_max_difference(&actual.values, &expected.values);
            if difference > tolerance {
                let name = &actual.name;
                let (actual, expected) = (actual.values[index], expected.values[index]);
                let text =
                    format!("{name} at {index} is {actual}, not {expected} ± {tolerance:.1e}");
                mismatches.push((difference / tolerance, text));
            }
        }
        if let Some((_, worst)) = mismatches.iter().max_by(|a, b| a.0.total_cmp(&b.0)) {
            let (count, first, case) = (mismatches.len(), &mismatches[0].1, self.case);
            panic!(
                "{subject} differs from the reference in {count} tensors\n  \
                 first: {first}\n  worst: {worst}\n{case}"
            );
        }
    }
}

#[test]
#[should_panic = "in 1 tensors\n  first: gradient: a->b.weight"]
fn detects_swapped_gradients() {
    let case = Case::list_wide().nth(1).unwrap();
    let expected = Expected::new(&case);
    let mut actual = Expected::record_f32_reference(&case, &expected.batches);
    let mut entries = actual.0.iter_mut();
    let entry = entries.find(|entry| entry.name.starts_with("gradient: a->b.weight"));
    entry.unwrap().values.swap(4, 5);
    expected.assert_transcript_matches("a faulty back end", &actual);
}
