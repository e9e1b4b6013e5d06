//! Finds matrices and labels among the variables of a NumPy or MATLAB file.

use std::collections::HashSet;

use super::labels::{Labels, select_labels};
use super::values::{Conventions, describe_size_mismatch};
use crate::analysis::error::{Message, ParseResult};
use crate::analysis::rsa::matrix::{Matrix, Reference};
use crate::data::names::match_labels;

/// Further ignored variables are only counted.
const MAX_LISTED_VARIABLES: usize = 10;

pub struct Variable {
    pub name: String,
    pub content: Content,
}

impl Variable {
    pub fn new(name: impl Into<String>, content: Content) -> Self {
        let name = name.into();
        Self { name, content }
    }
}

pub enum Content {
    Numbers(Array),
    Strings(Vec<String>),
    /// A description of objects that could be labels.
    Opaque(&'static str),
    /// The reason why it is neither a matrix nor labels.
    Unsupported(String),
}

pub struct Array {
    pub shape: Vec<usize>,
    pub is_column_major: bool,
    pub values: Vec<f64>,
}

/// The matrices of a file, in its own row order.
#[derive(Default)]
pub struct Contents {
    /// Each is named by the suffix that distinguishes it within the file.
    pub references: Vec<Reference>,
    pub has_flat_list: bool,
    pub notes: Vec<Message>,
}

pub fn create_reference(matrix: Matrix, subject: Option<&str>) -> Reference {
    Reference {
        name: subject.map_or_default(|subject| format!(" ({subject})")),
        matrix,
        is_subject: subject.is_some(),
    }
}

impl Array {
    /// The first or last axes hold a square matrix or a flat list, and any others index subjects.
    /// Also returns whether they hold a flat list.
    fn split_subjects(
        &self,
        side: usize,
        rules: Conventions,
    ) -> ParseResult<(Vec<Reference>, bool)> {
        let mut shape = Vec::from_iter(self.shape.iter().copied().filter(|&length| length != 1));
        // From the slowest axis to the fastest.
        if self.is_column_major {
            shape.reverse();
        }
        let mut first_problem = None;
        for matrix_shape in [&[side, side][..], &[side * (side - 1) / 2]] {
            let is_flat_list = matrix_shape.len() == 1;
            let leading = shape.strip_suffix(matrix_shape);
            let trailing = shape.strip_prefix(matrix_shape);
            for (subject_shape, is_contiguous) in [(leading, true), (trailing, false)] {
                let Some(subject_shape) = subject_shape.filter(|_| !self.values.is_empty()) else {
                    continue;
                };
                let subject_count: usize = subject_shape.iter().product();
                let length = self.values.len() / subject_count;
                let references = (0..subject_count).map(|subject| {
                    let get_value = |index: usize| match is_contiguous {
                        true => self.values[subject * length + index],
                        false => self.values[index * subject_count + subject],
                    };
                    let matrix = match (is_flat_list, self.is_column_major) {
                        (true, _) => rules.convert_list(side, (0..length).map(get_value).collect()),
                        (_, true) => rules.convert_square(side, |y, x| get_value(x * side + y)),
                        (_, false) => rules.convert_square(side, |y, x| get_value(y * side + x)),
                    };
                    match (matrix, self.format_subject(subject, subject_shape)) {
                        (Err(problem), Some(subject)) => Err(problem.with_context(subject)),
                        (matrix, subject) => Ok(create_reference(matrix?, subject.as_deref())),
                    }
                });
                match references.collect() {
                    Ok(references) => return Ok((references, is_flat_list)),
                    Err(problem) => first_problem = first_problem.or(Some(problem)),
                }
            }
            // With three images, an invalid square also has the shape of three flat lists.
            if let Some(problem) = first_problem {
                return Err(problem);
            }
        }
        let actual = format!("shape {:?}", self.shape);
        Err(describe_size_mismatch(&actual, side))
    }

    /// Counts from 1 along each axis, in the order that the file declares them.
    fn format_subject(&self, mut flat_index: usize, subject_shape: &[usize]) -> Option<String> {
        let mut numbers = Vec::new();
        for length in subject_shape.iter().rev() {
            numbers.push((flat_index % length + 1).to_string());
            flat_index /= length;
        }
        if !self.is_column_major {
            numbers.reverse();
        }
        (!numbers.is_empty()).then(|| format!("subject {}", numbers.join(", ")))
    }

    /// One distinct integer per image can only be an identifier. Other numbers, such as contrasts,
    /// are identifiers if they name the images.
    fn format_identifiers(&self, image_names: &[String]) -> Option<Vec<String>> {
        let side = image_names.len();
        let is_vector = self.values.len() == side && self.shape.contains(&side);
        // Single precision removes rounding errors, as in 0.30000000000000004.
        let format_value = |&value: &f64| match value.fract() {
            0.0 => value.to_string(),
            _ => (value as f32).to_string(),
        };
        let labels = is_vector.then(|| Vec::from_iter(self.values.iter().map(format_value)))?;
        let are_distinct_integers = self.values.iter().all(|value| value.fract() == 0.0)
            && HashSet::<_>::from_iter(&labels).len() == side;
        (are_distinct_integers || match_labels(&labels, image_names).is_ok()).then_some(labels)
    }
}

/// Each list of `side` strings in a flattened table, whichever of its axes indexes the images.
fn split_string_table(strings: &[String], side: usize) -> impl Iterator<Item = Vec<String>> {
    let count = strings.len() / side;
    let get_column =
        move |start| Vec::from_iter(strings.iter().skip(start).step_by(count).cloned());
    let rows = strings.chunks(side).map(Vec::from);
    (0..count).map(get_column).chain(rows)
}

/// Extracts every variable that is a valid matrix for the images, and lists the others in notes.
pub fn extract_matrices(
    variables: Vec<Variable>,
    image_names: &[String],
    conventions: Conventions,
) -> ParseResult<(Contents, Labels)> {
    let (side, mut fallback_labels) = (image_names.len(), Ok([None, None]));
    let (mut stacks, mut candidates, mut problems) = (Vec::new(), Vec::new(), Vec::new());
    for Variable { name, content } in variables {
        match content {
            Content::Numbers(array) => {
                let identifiers = array.format_identifiers(image_names);
                match (array.split_subjects(side, conventions), identifiers) {
                    (Ok(stack), _) => stacks.push((name, stack)),
                    (_, Some(labels)) if !name.is_empty() => candidates.push((name, labels)),
                    (Err(problem), _) => problems.push((name, problem)),
                }
            }
            Content::Strings(labels) if !labels.is_empty() && labels.len() % side == 0 => {
                let lists = split_string_table(&labels, side);
                candidates.extend(lists.map(|labels| (name.clone(), labels)));
            }
            Content::Strings(_) => problems.push((name, "it is text".into())),
            Content::Opaque(kind) => {
                fallback_labels = Err(format!("`{name}` may hold its labels, but is {kind}"));
                problems.push((name, format!("it is {kind}").into()));
            }
            Content::Unsupported(problem) => problems.push((name, problem.into())),
        }
    }
    let (stack_count, mut contents) = (stacks.len(), Contents::default());
    if stack_count == 0 {
        if let Some((_, problem)) = problems.pop_if(|(name, _)| name.is_empty()) {
            return Err(problem);
        }
        let mut error = Message::from(format!("no variable is a matrix for {side} images"));
        for problem in list_problems(problems, "variable") {
            error.text += &format!("\n{}", problem.text);
            error.hints.extend(problem.hints);
        }
        error.hints.dedup();
        return Err(error);
    }
    for (name, (references, is_flat_list)) in stacks {
        contents.has_flat_list |= is_flat_list;
        for mut reference in references {
            if stack_count > 1 {
                reference.name = format!(":{name}{}", reference.name);
            }
            contents.references.push(reference);
        }
    }
    contents.notes = list_problems(problems, "ignored variable");
    let labels = select_labels(candidates, image_names);
    Ok((contents, labels.unwrap_or(fallback_labels)))
}

fn list_problems(problems: Vec<(String, Message)>, noun: &str) -> Vec<Message> {
    let omitted_count = problems.len().saturating_sub(MAX_LISTED_VARIABLES);
    let listed = problems.into_iter().take(MAX_LISTED_VARIABLES);
    let listed = listed.map(|(name, problem)| problem.with_context(format!("{noun} `{name}`")));
    let omitted = (omitted_count > 0).then(|| format!("{omitted_count} more {noun}s").into());
    listed.chain(omitted).collect()
}
