//! Records the responses of unit populations to stimuli.

use std::ops::Range;

use itertools::Itertools;
use serde::Serialize;

use super::AnalysisError::{InvalidInput, TooManyResponses};
use super::ablation::AblationRunner;
use super::table::{Row, row};
use super::{Observer, Progress, Result, Stimuli, Study};
use crate::network::LayerId;
use crate::train::{Device, Model};

/// 4 GiB of values. Populations that exceed it together are recorded in separate passes.
const MAX_RESPONSES: usize = 1 << 30;
const BATCH_SIZE: usize = 64;
const LOGITS: &str = "logits";

/// The recorded positions of each feature map.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Units {
    All,
    Centre,
}

/// The populations to record. With no patterns, the readout's sources are one population.
#[derive(Clone, Debug, Serialize)]
pub struct Recording {
    /// One population per matching layer. `logits` is the classifier's output.
    pub layers: Vec<String>,
    /// One population per pattern.
    pub populations: Vec<String>,
    pub units: Units,
}

#[derive(Clone, Debug)]
pub struct Population {
    pub run: String,
    pub name: String,
    regions: Vec<LayerRegion>,
}

/// The recorded units of one layer, `[channel][y][x]`.
#[derive(Clone, Debug)]
struct LayerRegion {
    /// `None` for the logits.
    layer: Option<LayerId>,
    name: String,
    channels: Vec<u32>,
    map_size: [usize; 2],
    ranges: [Range<usize>; 2],
}

pub(super) struct Responses {
    pub population: Population,
    /// `[image][scale][unit]`.
    pub values: Vec<f32>,
}

impl LayerRegion {
    fn new(model: &Model, layer: Option<LayerId>, units: Units) -> Self {
        let (name, channels, map_size) = match layer {
            Some(id) => {
                let (name, shape) = (&model.network.layer(id).name, model.network.get_shape(id));
                let channels = model.layout.get_live_channels(id).to_vec();
                (name.as_str(), channels, [shape.height, shape.width])
            }
            None => (LOGITS, (0..model.classes.len() as u32).collect(), [1, 1]),
        };
        Self {
            layer,
            name: name.into(),
            channels,
            map_size,
            ranges: map_size.map(|side| match units {
                Units::All => 0..side,
                Units::Centre => side / 2..side / 2 + 1,
            }),
        }
    }

    fn count_units(&self) -> usize {
        self.channels.len() * self.ranges[0].len() * self.ranges[1].len()
    }

    /// Appends the units of `image` from a batch's full `maps`.
    fn append_image(&self, maps: &[f32], image: usize, output: &mut Vec<f32>) {
        let ([height, width], [rows, columns]) = (self.map_size, &self.ranges);
        let length = self.channels.len() * height * width;
        for plane in maps[image * length..][..length].chunks_exact(height * width) {
            for y in rows.clone() {
                output.extend(&plane[y * width..][columns.clone()]);
            }
        }
    }
}

impl Population {
    pub fn count_units(&self) -> usize {
        self.regions.iter().map(LayerRegion::count_units).sum()
    }

    pub fn format_title(&self) -> String {
        format!("{} of {}", self.name, self.run)
    }

    /// The cells for the columns `run population layer channel y x`.
    pub(super) fn format_unit_cells(&self, mut unit: usize) -> Row {
        for region in &self.regions {
            if unit < region.count_units() {
                let [rows, columns] = &region.ranges;
                let (line, x) = (unit / columns.len(), columns.start + unit % columns.len());
                let (channel, y) = (line / rows.len(), rows.start + line % rows.len());
                return row![self.run, self.name, region.name, region.channels[channel]; [y, x]];
            }
            unit -= region.count_units();
        }
        unreachable!("`unit` is less than the population's unit count")
    }
}

impl Responses {
    /// The responses of `unit`, `[image][scale]`.
    pub fn get_unit_responses(&self, unit: usize) -> Vec<f64> {
        let patterns = self.values.chunks_exact(self.population.count_units());
        patterns.map(|pattern| pattern[unit].into()).collect()
    }
}

impl Recording {
    /// Calls `measure` with the responses of each population of each run.
    pub(super) fn map_populations<T>(
        &self,
        study: &Study,
        stimuli: &Stimuli,
        scales: &[f64],
        observer: Observer,
        mut measure: impl FnMut(Responses) -> T,
    ) -> Result<Vec<T>> {
        let (mut results, stimulus_count) = (Vec::new(), stimuli.names.len() * scales.len());
        let count_responses = |population: &Population| population.count_units() * stimulus_count;
        for run in &study.runs {
            let model = run.load_model()?;
            let mut pending = self.resolve_populations(&run.name, &model)?;
            if let Some(oversized) = pending.iter().find(|p| count_responses(p) > MAX_RESPONSES) {
                let (population, count) = (oversized.name.clone(), count_responses(oversized));
                return Err(TooManyResponses {
                    population,
                    count,
                    limit: MAX_RESPONSES,
                });
            }
            while !pending.is_empty() {
                let mut response_count = 0;
                let fitting = pending.iter().take_while(|population| {
                    response_count += count_responses(population);
                    response_count <= MAX_RESPONSES
                });
                let group = pending.drain(..fitting.count()).collect();
                let device = &study.open_device()?;
                let responses = record_responses(&model, device, group, stimuli, scales, observer)?;
                results.extend(responses.into_iter().map(&mut measure));
            }
        }
        Ok(results)
    }

    fn resolve_populations(&self, run: &str, model: &Model) -> Result<Vec<Population>> {
        let (network, channels) = (&model.network, model.input().channels);
        if ![1, 3].contains(&channels) {
            return Err(crate::data::DataError::Channels(channels).into());
        }
        let select = |pattern: &String| match network.select(&[pattern]) {
            Err(_) if pattern == LOGITS => Ok(vec![None]),
            layers => layers.map(|layers| layers.into_iter().map(Some).collect()),
        };
        let mut groups: Vec<(Option<&str>, Vec<_>)> = Vec::new();
        for pattern in &self.layers {
            groups.extend(select(pattern)?.into_iter().map(|id| (None, vec![id])));
        }
        for pattern in &self.populations {
            groups.push((Some(pattern), select(pattern)?));
        }
        if groups.is_empty() {
            let sources = &network.get_readout().sources;
            let name = (sources.len() > 1).then_some("readout's sources");
            groups.push((name, sources.iter().copied().map(Some).collect()));
        }
        let populations = groups.into_iter().map(|(name, layers)| {
            let create_region = |&id: &_| LayerRegion::new(model, id, self.units);
            let regions = Vec::from_iter(layers.iter().map(create_region));
            let (run, name) = (run.into(), name.unwrap_or(&regions[0].name).into());
            Population { run, name, regions }
        });
        let distinct = populations.unique_by(|population| population.name.clone());
        Ok(distinct.collect())
    }
}

fn record_responses(
    model: &Model,
    device: &Device,
    populations: Vec<Population>,
    stimuli: &Stimuli,
    scales: &[f64],
    observer: Observer,
) -> Result<Vec<Responses>> {
    let task = &format!("recording {}", populations[0].run);
    let total = stimuli.names.len();
    let batch_image_count = (BATCH_SIZE / scales.len()).clamp(1, total);
    let regions = (populations.iter()).flat_map(|population| &population.regions);
    let layers = regions.filter_map(|region| region.layer);
    let mut runner = AblationRunner::new(model, device, batch_image_count * scales.len(), layers)?;
    let mut responses = Vec::from_iter(populations.into_iter().map(|population| Responses {
        values: Vec::with_capacity(total * scales.len() * population.count_units()),
        population,
    }));
    for indices in Vec::from_iter(0..total).chunks(batch_image_count) {
        let done = indices[0];
        observer(Progress::Working { task, done, total });
        runner.run_forward(&stimuli.render_inputs(model, indices, scales)?)?;
        for Responses { population, values } in &mut responses {
            let maps = population.regions.iter().map(|region| match region.layer {
                Some(id) => runner.read_layer(id),
                None => runner.read_logits(),
            });
            let (maps, start) = (maps.collect::<Result<Vec<_>>>()?, values.len());
            for image in 0..indices.len() * scales.len() {
                for (region, maps) in population.regions.iter().zip(&maps) {
                    region.append_image(maps, image, values);
                }
            }
            if !values[start..].iter().all(|value| value.is_finite()) {
                let title = population.format_title();
                return Err(InvalidInput(format!("{title} has non-finite responses")));
            }
        }
    }
    Ok(responses)
}
