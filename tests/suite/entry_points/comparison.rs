//! Runs an executable and the f64 reference side by side, one entry point at a time.

use candle_core::{DType, Tensor, Var};
use netc::internals::backend::TensorStore::{Gradients, Weights};
use netc::internals::backend::{Executable, Images, Normalisation, Step, Update, Workspace};
use netc::internals::ir::{ElementType, GradientOptions, ParameterId, insert_gates};
use netc::internals::lower::{
    ExecutionMode, Masks, ParameterTable, Plan, PlanOptions, Target, Tensors, lower_graph,
};
use netc::network::{LayerId, Optimizer};

use crate::case::Case;
use crate::cpu::KernelSelection;
use crate::random_networks::TestRng;
use crate::reference_engine::{ReferenceEngine, Values, to_f32_values, to_f64_values};
use crate::transcript::{TOLERANCE, compute_max_abs, find_max_difference};

/// It is not a multiple of any row width.
pub const BATCH: usize = 21;
pub const SEED: u64 = 1;

pub struct TestBackend<'a> {
    pub target: Target,
    /// It must compute in f32.
    pub create_executable: &'a dyn Fn(Plan, &Normalisation) -> Box<dyn Executable>,
}

#[derive(Clone, Copy, Default)]
pub struct Scenario<'a> {
    /// Each first parameter is replaced by the second.
    pub ties: &'a [(&'a str, &'a str)],
    pub frozen: &'a [&'a str],
    /// Layers that are read, and that receive a gradient.
    pub outputs: &'a [&'a str],
    pub gated: &'a [&'a str],
    pub input_type: ElementType,
    pub needs_input_gradient: bool,
}

/// An executable, and the reference on the untied network with equal values in tied tensors.
pub struct Comparison<'a> {
    case: &'a Case,
    scenario: Scenario<'a>,
    pub executable: Box<dyn Executable>,
    pub reference: ReferenceEngine<'a>,
    rng: TestRng,
}

/// A forward pass of both sides.
pub struct Forward {
    workspace: Workspace,
    input: Var,
    /// The reference's logits, then its outputs.
    results: Vec<Tensor>,
}

pub fn find_index(case: &Case, name: &str) -> usize {
    let id = case.layout.find_parameter(name);
    id.unwrap_or_else(|| panic!("{name} is missing")).to_index()
}

fn find_layers(case: &Case, names: &[&str]) -> Vec<LayerId> {
    let layers = case.network.get_live_layers();
    let find_layer = |name| {
        layers
            .iter()
            .find(|&&id| case.network.layer(id).name == name)
    };
    names
        .iter()
        .map(|&name| *find_layer(name).unwrap())
        .collect()
}

/// The masks of `table`, each from the tensor of `case` whose index `find_source` gives by name.
fn copy_masks(case: &Case, table: &ParameterTable, find_source: impl Fn(&str) -> usize) -> Masks {
    let ids = table
        .get_parameters()
        .iter()
        .map(|spec| ParameterId(find_source(&spec.name) as u32));
    let positions = ids.map(|id| case.masks.get_positions(id).map(Vec::from));
    Masks::from_positions(table, positions.collect()).unwrap()
}

pub fn create_case(source: &str, ties: &[(&str, &str)]) -> Case {
    let mut case = Case::new(SEED, source, BATCH);
    case.optimizer.weight_decay = 0.05;
    let find_source = |name: &str| {
        let tie = ties.iter().find(|tie| tie.0 == name);
        find_index(&case, tie.map_or(name, |tie| tie.1))
    };
    let specs = case.layout.get_parameters().iter();
    let weights = specs
        .map(|spec| case.weights[find_source(&spec.name)].clone())
        .collect();
    let masks = copy_masks(&case, &case.layout, find_source);
    Case {
        weights,
        masks,
        ..case
    }
}

#[track_caller]
fn assert_close(name: &str, actual: &[f32], expected: &[f32], noise: f32) {
    let (difference, index) = find_max_difference(actual, expected);
    let tolerance = TOLERANCE * compute_max_abs(expected) + noise;
    let (actual, expected) = (actual[index], expected[index]);
    assert!(
        difference <= tolerance,
        "{name} at {index} is {actual}, not {expected} ± {tolerance:.1e}"
    );
}

fn flatten_tensor(tensor: &Tensor) -> Vec<f32> {
    to_f32_values(&to_f64_values(tensor))
}

impl<'a> Comparison<'a> {
    pub fn new(
        backend: &TestBackend,
        case: &'a Case,
        scenario: Scenario<'a>,
        kernels: KernelSelection,
    ) -> Self {
        let mut graph = case.layout.build_graph(&case.network).unwrap();
        for &(replaced, shared) in scenario.ties {
            let [replaced, shared] = [replaced, shared].map(|name| {
                let mut parameters = graph.iter_parameters();
                parameters.find(|(_, spec)| spec.name == name).unwrap().0
            });
            graph.replace_parameter(replaced, shared);
        }
        let [outputs, gated] = [scenario.outputs, scenario.gated].map(|names| {
            let layers = find_layers(case, names).into_iter();
            Vec::from_iter(layers.map(|id| graph.get_layer_value(id)))
        });
        graph.outputs = outputs;
        graph.input_type = scenario.input_type;
        insert_gates(&mut graph, &gated);
        let table = ParameterTable::from_graph(graph.clone(), case.layout.get_subsets().into());
        assert_eq!(
            table.get_parameters().len() + scenario.ties.len(),
            case.weights.len()
        );
        let masks = copy_masks(case, &table, |name| find_index(case, name));
        let frozen = scenario
            .frozen
            .iter()
            .map(|name| table.find_parameter(name).unwrap());
        let gradients = GradientOptions {
            frozen: &Vec::from_iter(frozen),
            seeds_outputs: !scenario.outputs.is_empty(),
            needs_input: scenario.needs_input_gradient,
        };
        let options = PlanOptions {
            batch: BATCH,
            mode: ExecutionMode::Training {
                moment_count: case.optimizer.rule.count_moments(),
            },
            target: kernels.apply_to_target(backend.target),
        };
        let plan = lower_graph(graph, &table, &masks, options, gradients).unwrap();
        let mut comparison = Self {
            case,
            scenario,
            executable: (backend.create_executable)(plan, &case.normalisation),
            reference: ReferenceEngine::new(case, DType::F64),
            rng: TestRng::new(SEED, "entry points"),
        };
        let weights = comparison.select_tensors(&case.weights);
        comparison
            .executable
            .write_tensors(Weights, &weights)
            .unwrap();
        comparison
    }

    /// Those of the untied network's `tensors` that the executable has.
    fn select_tensors(&self, tensors: &Tensors) -> Tensors {
        let parameters = self.executable.get_plan().parameters.iter();
        let indices = parameters.map(|parameter| find_index(self.case, &parameter.name));
        indices.map(|index| tensors[index].clone()).collect()
    }

    /// Runs both sides on `count` images, and compares the results. It runs inference, and returns
    /// `None`, unless there is a `step_index`.
    pub fn compare_forward(&mut self, count: usize, step_index: Option<u64>) -> Option<Forward> {
        let training = step_index.map(|index| (SEED, index));
        let batch = self.reference.select_images(count, training, &mut self.rng);
        let pixels = batch.as_batch().pixels;
        let input = Var::from_tensor(&self.reference.normalise_images(pixels)).unwrap();
        let images = match self.scenario.input_type {
            ElementType::Byte => Images::Bytes(pixels),
            ElementType::Float => Images::Floats(&flatten_tensor(&input)),
        };
        let workspace = match step_index {
            Some(index) => self.executable.run_forward(images, SEED, index).map(Some),
            None => self.executable.run_inference(images).map(|()| None),
        };
        let layers = find_layers(self.case, self.scenario.outputs);
        let results = self.reference.run_forward(&input, training, &layers);
        let logits = self.executable.read_logits().unwrap();
        assert_close("the logits", &logits, &flatten_tensor(&results[0]), 0.0);
        for (index, name) in self.scenario.outputs.iter().enumerate() {
            let output = self.executable.read_output(index).unwrap();
            assert_close(name, &output, &flatten_tensor(&results[1 + index]), 0.0);
        }
        (workspace.unwrap()).map(|workspace| Forward {
            workspace,
            input,
            results,
        })
    }

    /// Backpropagates random gradients on both sides, and compares the input's. Returns the
    /// reference's parameter gradients.
    pub fn compare_backward(&mut self, forward: Forward, optimizer: Option<Optimizer>) -> Values {
        let (mut seeds, mut terms) = (Vec::new(), Vec::new());
        for result in &forward.results {
            let bound = (result.elem_count() as f32).sqrt().recip();
            let seed = (0..result.elem_count()).map(|_| self.rng.draw_float(-bound, bound));
            let seed = seeds.push_mut(Vec::from_iter(seed));
            let factors = Vec::from_iter(seed.iter().copied().map(f64::from));
            terms.push(
                (result.flatten_all().unwrap() * self.reference.create_tensor(&factors)).unwrap(),
            );
        }
        let seeds = Vec::from_iter(seeds.iter().map(Vec::as_slice));
        (self
            .executable
            .run_backward(forward.workspace, &seeds, optimizer))
        .unwrap();
        let loss = Tensor::cat(&terms, 0).unwrap().sum_all().unwrap();
        let store = loss.backward().unwrap();
        if self.scenario.needs_input_gradient {
            let actual = self.executable.read_input_gradient().unwrap();
            let expected = flatten_tensor(store.get(&forward.input).unwrap());
            assert_close("the input's gradient", &actual, &expected, 0.0);
        }
        self.tie_gradients(self.reference.collect_gradients(&store))
    }

    /// Gives tied tensors the sum of their gradients, and frozen ones none.
    fn tie_gradients(&self, mut gradients: Values) -> Values {
        let ties = self.scenario.ties.iter();
        let ties = ties.map(|tie| [tie.0, tie.1].map(|name| find_index(self.case, name)));
        for [replaced, shared] in ties.clone() {
            let [terms, sums] = gradients.get_disjoint_mut([replaced, shared]).unwrap();
            sums.iter_mut()
                .zip(terms)
                .for_each(|(sum, term)| *sum += *term);
        }
        ties.for_each(|[replaced, shared]| gradients[replaced] = gradients[shared].clone());
        for name in self.scenario.frozen {
            gradients[find_index(self.case, name)].fill(0.0);
        }
        gradients
    }

    pub fn compare_gradient_store(&mut self) {
        let expected = self.select_tensors(&self.reference.read_tensors(Gradients));
        let actual = self.executable.read_tensors(Gradients).unwrap();
        // The exact gradient of a bias before a batch norm is zero.
        let noise = 1e-5 * compute_max_abs(&expected.concat());
        let parameters = &self.executable.get_plan().parameters;
        for (index, parameter) in parameters.iter().enumerate() {
            assert_close(
                &format!("∂ {}", parameter.name),
                &actual[index],
                &expected[index],
                noise,
            );
        }
    }

    /// Updates the reference, and compares each side's total change. Inference then shows that the
    /// update reached every use of a parameter.
    fn compare_update(&mut self, gradients: &Values, step_index: u64) {
        let (case, frozen) = (self.case, self.scenario.frozen);
        let indices = Vec::from_iter(frozen.iter().map(|name| find_index(case, name)));
        (self.reference).apply_update(gradients, case.optimizer, step_index, &indices);
        let initial = self.select_tensors(&case.weights);
        let expected = self.select_tensors(&self.reference.read_tensors(Weights));
        let actual = self.executable.read_tensors(Weights).unwrap();
        let parameters = &self.executable.get_plan().parameters;
        for (index, parameter) in parameters.iter().enumerate() {
            let (name, initial) = (parameter.name.as_str(), &initial[index]);
            assert_eq!(actual[index] == *initial, frozen.contains(&name), "{name}");
            let [actual, expected] = [&actual[index], &expected[index]].map(|weights| {
                Vec::from_iter(weights.iter().zip(initial).map(|(new, old)| new - old))
            });
            let noise = 1e-5 * compute_max_abs(initial);
            assert_close(&format!("the change of {name}"), &actual, &expected, noise);
        }
        self.compare_forward(BATCH, None);
    }

    /// Compares every entry point that the plan supports.
    pub fn compare_entry_points(&mut self) {
        let optimizer = self.case.optimizer;
        let forwards =
            [(BATCH, 0), (5, 1)].map(|(count, index)| self.compare_forward(count, Some(index)));
        self.compare_forward(3, None);
        for forward in forwards {
            let gradients = self.compare_backward(forward.unwrap(), None);
            self.reference.accumulate_gradients(&gradients);
            self.compare_gradient_store();
        }
        self.executable.apply_update(optimizer, 0).unwrap();
        self.compare_update(&self.reference.gradients.clone(), 0);

        let forward = self.compare_forward(BATCH, Some(1)).unwrap();
        let gradients = self.compare_backward(forward, Some(optimizer));
        self.compare_update(&gradients, 1);

        if self.scenario.input_type == ElementType::Byte && self.scenario.outputs.is_empty() {
            let images = self
                .reference
                .select_images(BATCH, Some((SEED, 2)), &mut self.rng);
            let step = Step {
                seed: SEED,
                index: 2,
                update: Update::Optimize(optimizer),
            };
            self.executable.train_step(images.as_batch(), step).unwrap();
            let loss = self.reference.compute_loss(images.as_batch(), Some(step));
            let gradients = self.reference.collect_gradients(&loss.backward().unwrap());
            self.compare_update(&self.tie_gradients(gradients), 2);
        }
        let remaining = self.executable.read_tensors(Gradients).unwrap().concat();
        assert!(
            remaining.iter().all(|&value| value == 0.0),
            "the gradient store is not zero"
        );
    }
}
