//! Compares a solved network with its targets.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use serde::Serialize;

use super::system::{System, count_stored_taps};
use super::targets::Anatomy;
use super::violations::exceeds_tolerance;
use crate::lower::{ParameterTable, Summary};
use crate::network::{ConnectionId, LayerId, Network, RemovedItem};

/// A solved network before any rewrite pass, with its targets.
#[derive(Clone, Debug)]
pub struct Fit {
    pub network: Network,
    pub(super) anatomy: Anatomy,
    pub(crate) removed_items: Vec<RemovedItem>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Report {
    /// The root mean square of each measure's errors.
    pub rms: BTreeMap<Measure, f64>,
    /// `rms` with every kernel at its declared size.
    pub declared_rms: BTreeMap<Measure, f64>,
    /// Sorted by decreasing absolute error.
    pub comparisons: Vec<Comparison>,
    /// Each layer's cumulative stride.
    pub reductions: BTreeMap<String, f64>,
    #[serde(rename = "left_out")]
    pub removed_items: Vec<RemovedItem>,
    /// The titles of the comparisons that fail only because kernels extend past the image.
    pub truncated: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Comparison {
    pub measure: Measure,
    /// A layer's path, or `SOURCE -> TARGET`.
    pub name: String,
    pub target: f64,
    pub result: f64,
    /// `ln(result / target)`.
    pub error: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    Neurons,
    /// The neurons in the channels that are read.
    NeuronsKept,
    /// The neurons of a layer whose target is less than one channel.
    Surplus,
    InDegree,
    Flne,
    ReceptiveField,
}

impl Measure {
    pub fn get_label(self) -> &'static str {
        match self {
            Self::Neurons => "neurons",
            Self::NeuronsKept => "neurons kept",
            Self::Surplus => "surplus neurons",
            Self::InDegree => "in-degree",
            Self::Flne => "FLNe",
            Self::ReceptiveField => "receptive field",
        }
    }
}

impl Comparison {
    pub fn get_title(&self) -> String {
        format!("{} of {}", self.measure.get_label(), self.name)
    }
}

impl Fit {
    /// Measures the stored network, which omits the taps that read only padding. `seed` selects the
    /// channel subsets.
    pub fn measure_network(&self, seed: u64) -> Report {
        let network = &self.network;
        let summary = Summary::new(network, seed, 1);
        let stored_fractions = HashMap::<_, _>::from_iter(summary.connections.iter().map(|c| {
            let fraction = c.live_parameters as f64 / c.parameters as f64;
            ([&c.source, &c.target], fraction)
        }));
        let get_stored_fraction = |id| {
            let connection = network.get_connection(id);
            let endpoints = [connection.source, connection.target];
            stored_fractions[&endpoints.map(|layer| &network.layer(layer).name)]
        };
        let count_taps = |id| count_stored_taps(network, id, 1.0);
        let mut report = self.build_report(seed, count_taps, get_stored_fraction);
        let declared = self.measure_declared_kernels(seed);
        let declared_results: HashMap<_, _> = (declared.comparisons.iter())
            .map(|row| ((row.measure, &row.name), row.result))
            .collect();
        let truncated = report.comparisons.iter().filter(|row| {
            exceeds_tolerance(row.result, row.target)
                && !exceeds_tolerance(declared_results[&(row.measure, &row.name)], row.target)
        });
        report.truncated = truncated.map(Comparison::get_title).collect();
        report.declared_rms = declared.rms;
        report
    }

    /// Measures every kernel at its declared size, as on an unbounded image and as in Tripp 2019.
    pub fn measure_declared_kernels(&self, seed: u64) -> Report {
        let count_taps = |id| self.network.get_connection(id).window.kernel as f64;
        self.build_report(seed, count_taps, |_| 1.0)
    }

    /// `count_taps` returns a kernel's width, and `get_weight_fraction` the fraction of its
    /// non-zero weights to count.
    fn build_report(
        &self,
        seed: u64,
        count_taps: impl Fn(ConnectionId) -> f64,
        get_weight_fraction: impl Fn(ConnectionId) -> f64,
    ) -> Report {
        let (draft, order) = (self.network.get_draft(), self.network.get_live_layers());
        let system = System::new(draft, &self.anatomy, order);
        let table = ParameterTable::new(&self.network, seed);
        let fields = system.compute_squared_fields(count_taps);
        let in_degree = |&id: &ConnectionId| system.compute_in_degree(id) * get_weight_fraction(id);
        let mut comparisons = Vec::new();
        let mut compare = |measure, name: &str, target: Option<f64>, result: f64| {
            comparisons.extend(target.map(|target| Comparison {
                measure,
                name: name.into(),
                target,
                result,
                error: (result / target).ln(),
            }))
        };
        for &layer in &order[1..] {
            let (name, population) = (&draft.layers[layer].name, &self.anatomy.populations[layer]);
            let (inbound, positions) = (&system.inbound[layer], system.count_positions(layer));
            let units = system.get_channels(layer) * positions;
            let live_units = table.get_live_channels(layer).len() as f64 * positions;
            let surplus = population.neurons.filter(|&neurons| neurons < positions);
            let neurons = population.neurons.filter(|_| surplus.is_none());
            let (inputs, field) = (inbound.iter().map(in_degree).sum(), fields[layer].sqrt());
            compare(Measure::Neurons, name, neurons, units);
            compare(Measure::NeuronsKept, name, neurons, live_units);
            compare(Measure::Surplus, name, surplus, units);
            compare(Measure::InDegree, name, population.inputs, inputs);
            compare(Measure::ReceptiveField, name, population.rf, field);

            let count_labeled = |&id: &ConnectionId| {
                system.count_labeled_neurons(id, system.get_size(id), draft.connections[id].sigma)
            };
            let is_traced = |id: &&ConnectionId| system.flne_fractions[**id].is_some();
            let total: f64 = inbound.iter().filter(is_traced).map(count_labeled).sum();
            for id in inbound {
                let name = &draft.format_connection(&draft.connections[*id]);
                let inputs = self.anatomy.projections[*id].inputs;
                let flne = system.flne_fractions[*id];
                compare(Measure::InDegree, name, inputs, in_degree(id));
                compare(Measure::Flne, name, flne, count_labeled(id) / total);
            }
        }
        comparisons.sort_by(|a, b| b.error.abs().total_cmp(&a.error.abs()));
        let squares = (comparisons.iter()).map(|row| (row.measure, row.error * row.error));
        let compute_rms =
            |squares: Vec<f64>| (squares.iter().sum::<f64>() / squares.len() as f64).sqrt();
        let groups = squares.into_group_map().into_iter();
        let rms = BTreeMap::from_iter(groups.map(|(measure, all)| (measure, compute_rms(all))));
        let get_reduction = |&id: &LayerId| (draft.layers[id].name.clone(), system.reductions[id]);
        Report {
            declared_rms: rms.clone(),
            rms,
            comparisons,
            reductions: order.iter().map(get_reduction).collect(),
            removed_items: self.removed_items.clone(),
            truncated: Vec::new(),
        }
    }
}
