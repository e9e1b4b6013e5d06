//! Representational similarity analysis (Tripp 2019, Figure 3C).

mod compare;
mod matrix;
mod read;

pub use compare::{Estimate, Overlap};
pub use matrix::{Matrix, Reference};
pub use read::{Conventions, ReferenceReader, Triangle, ValueKind};

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::responses::{Population, Responses};
use super::table::{Row, Table, Tables, merge_objects, row};
use super::{AnalysisError, Hint, Message, Observer, Progress, Recording, Result, Stimuli, Study};
use crate::files::FileError;

/// The matrix size is quadratic in this.
const MAX_STIMULI: usize = 10_000;
const MIN_STIMULI: usize = 3;
/// A correlation below this suggests that one matrix holds similarities.
const NEGATIVE_R_THRESHOLD: f64 = -0.1;

#[derive(Clone, Debug)]
pub struct ComparisonOptions {
    /// The files of the reference matrices.
    pub paths: Vec<PathBuf>,
    /// A file that names the rows of unlabelled matrices.
    pub labels: Option<PathBuf>,
    pub conventions: Conventions,
    pub resamples: usize,
    pub seed: u64,
    /// Formats a note together with its hints.
    pub format_note: fn(&Message) -> String,
}

/// A population's matrix or a reference, against a reference.
pub struct Comparison {
    /// `None` if `name` is a reference.
    run: Option<String>,
    name: String,
    /// An index into [`Rsa::references`].
    reference: usize,
    /// The stimulus count and the pair count.
    counts: [usize; 2],
    estimates: [Estimate; 2],
}

pub struct Rsa {
    pub stimuli: Stimuli,
    pub options: ComparisonOptions,
    pub populations: Vec<(Population, Matrix)>,
    pub references: Vec<Reference>,
    pub comparisons: Vec<Comparison>,
    settings: Value,
    /// How the reference files were interpreted.
    notes: Vec<Message>,
}

impl Rsa {
    pub fn new(
        study: &Study,
        stimuli: Stimuli,
        recording: Recording,
        options: ComparisonOptions,
        observer: Observer,
    ) -> Result<Self> {
        let (names, count) = (&stimuli.names, stimuli.names.len());
        if !(MIN_STIMULI..=MAX_STIMULI).contains(&count) {
            let text = format!("a matrix needs {MIN_STIMULI} to {MAX_STIMULI} images, not {count}");
            return Err(AnalysisError::InvalidInput(text));
        }
        let conflict = stimuli.find_order_conflict();
        let mut reader = ReferenceReader::new(names, conflict, options.conventions);
        if let Some(path) = &options.labels {
            reader.load_labels(path)?;
        }
        let (mut references, mut notes) = (Vec::new(), Vec::new());
        for path in &options.paths {
            references.extend(reader.read_file(path, &mut notes)?);
        }
        let measure = |Responses { population, values }| {
            let matrix = Matrix::from_responses(values, population.count_units());
            (population, matrix)
        };
        let populations = recording.map_populations(study, &stimuli, &[1.0], observer, measure)?;

        let mut pending = Vec::new();
        for (index, reference) in references.iter().enumerate() {
            for (population, matrix) in &populations {
                pending.push((Some(&population.run), &population.name, matrix, index));
            }
            // Comparing pairs of subjects would take quadratic time.
            let later = (index + 1..references.len())
                .filter(|&other| !(reference.is_subject && references[other].is_subject));
            pending.extend(later.map(|other| (None, &reference.name, &reference.matrix, other)));
        }
        let (task, total, mut comparisons) = ("resampling", pending.len(), Vec::new());
        for (done, (run, name, matrix, reference)) in pending.into_iter().enumerate() {
            observer(Progress::Working { task, done, total });
            let overlap = Overlap::new(matrix, &references[reference].matrix);
            comparisons.push(Comparison {
                run: run.cloned(),
                name: name.clone(),
                reference,
                counts: [overlap.stimulus_count, overlap.count_pairs()],
                estimates: overlap.estimate_correlations(options.resamples, options.seed),
            });
        }
        let settings = merge_objects(json!([stimuli, recording, options.conventions, {
            "labels": options.labels.as_ref().map(|path| path.to_string_lossy()),
            "compare": Vec::from_iter(references.iter().map(|reference| &reference.name)),
            "resamples": options.resamples,
            "seed": options.seed,
        }]));
        Ok(Self {
            stimuli,
            options,
            populations,
            references,
            comparisons,
            settings,
            notes,
        })
    }

    /// The CSV and pickle paths of each population's matrix, then those of any further matrices
    /// from an earlier analysis in `directory`.
    pub fn list_matrix_paths(&self, directory: &Path) -> Vec<[PathBuf; 2]> {
        let paths = (0..).map_while(|index| {
            let stem = directory.join(format_file_stem(index));
            let paths = ["csv", "pkl"].map(|extension| stem.with_extension(extension));
            let is_used = index < self.populations.len() || paths.iter().any(|path| path.exists());
            is_used.then_some(paths)
        });
        paths.collect()
    }

    /// Writes each population's matrix as CSV, and as a pickle for rsatoolbox.
    pub fn write_matrices(&self, directory: &Path) -> Result<(), FileError> {
        let (names, paths) = (&self.stimuli.names, self.list_matrix_paths(directory));
        for ((population, matrix), [csv_path, pickle_path]) in self.populations.iter().zip(&paths) {
            let descriptors = json!({ "run": [population.run], "population": [population.name] });
            matrix.write_csv(csv_path, names)?;
            matrix.write_pickle(pickle_path, names, descriptors, &self.settings)?;
        }
        // The new tables do not describe the remaining matrices of an earlier analysis.
        let stale_paths = paths[self.populations.len()..].iter().flatten();
        for path in stale_paths.filter(|path| path.exists()) {
            std::fs::remove_file(path).map_err(FileError::wrap_write_error(path))?;
        }
        Ok(())
    }

    pub fn build_tables(&self) -> Tables<'_> {
        let comparisons = "run population against stimuli pairs method r low high";
        let matrices = "run population units stimuli left_out file";
        let mut tables = vec![
            Table::new("comparisons", comparisons, || self.list_comparison_rows()),
            Table::new("matrices", matrices, || self.list_matrix_rows()),
            Table::new("left_out", "run population image", || {
                self.populations.iter().flat_map(|(population, matrix)| {
                    let images = self.list_excluded_images(matrix);
                    images.map(|image| row![population.run, population.name, image])
                })
            }),
        ];
        tables.swap(0, usize::from(self.comparisons.is_empty()));
        let exclusions = self.populations.iter().filter_map(|(population, matrix)| {
            let images = Vec::from_iter(self.list_excluded_images(matrix)).join(", ");
            let reason = "has a constant response pattern for these images, which are excluded";
            (!images.is_empty())
                .then(|| format!("{} {reason}: {images}", population.format_title()))
        });
        let warnings = (0..self.references.len()).filter_map(|index| self.check_sign(index));
        let notes = self.notes.iter().cloned().chain(warnings);
        let notes = notes.map(|note| (self.options.format_note)(&note));
        Tables {
            analysis: "rsa",
            settings: self.settings.clone(),
            tables,
            notes: exclusions.chain(notes).collect(),
        }
    }

    /// Returns a warning if `reference` has a strongly negative correlation.
    fn check_sign(&self, reference: usize) -> Option<Message> {
        let (r, other) = (self.comparisons.iter())
            .filter(|entry| entry.reference == reference)
            .flat_map(|entry| (entry.estimates.iter()).filter_map(|e| Some((e.r?, &entry.name))))
            .filter(|&(r, _)| r < NEGATIVE_R_THRESHOLD)
            .min_by(|a, b| a.0.total_cmp(&b.0))?;
        let hint = match self.options.conventions.values {
            ValueKind::Dissimilarities => Hint::UseSimilarities,
            ValueKind::Similarities => Hint::UseDissimilarities,
        };
        let name = &self.references[reference].name;
        let text = format!("warning: {name} has a strongly negative correlation with {other}");
        Some(Message::new(format!("{text}, r = {r:.2}."), [hint]))
    }

    fn list_excluded_images(&self, matrix: &Matrix) -> impl Iterator<Item = &str> {
        let names = self.stimuli.names.iter().enumerate();
        let excluded = names.filter(|(index, _)| matrix.stimuli.binary_search(index).is_err());
        excluded.map(|(_, name)| name.as_str())
    }

    fn list_matrix_rows(&self) -> impl Iterator<Item = Row> {
        (self.populations.iter().enumerate()).map(|(index, (population, matrix))| {
            let (included, total) = (matrix.stimuli.len(), self.stimuli.names.len());
            let counts = [population.count_units(), included, total - included];
            row![population.run, population.name; counts, [format_file_stem(index)]]
        })
    }

    fn list_comparison_rows(&self) -> impl Iterator<Item = Row> {
        self.comparisons.iter().flat_map(|entry| {
            let reference = &self.references[entry.reference].name;
            entry.estimates.map(|estimate| {
                let bounds = [0, 1].map(|index| Some(estimate.interval?[index]));
                let result = row![estimate.method, estimate.r; bounds];
                row![entry.run, entry.name, reference; entry.counts, result]
            })
        })
    }
}

/// Numbered, since a layer name may not be a valid file name.
fn format_file_stem(index: usize) -> String {
    format!("rsa_matrix_{}", index + 1)
}
