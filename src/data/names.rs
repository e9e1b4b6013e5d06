//! The order of image names, and the matching of labels to them.

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::path::Path;

use image::ImageFormat;
use unicode_normalization::UnicodeNormalization;

/// An `f64` distinguishes all integers of up to this many digits.
const EXACT_DIGIT_COUNT: usize = 15;

/// The name in Unicode NFC. macOS often stores names in NFD, which looks the same.
pub fn compose_name(name: &str) -> String {
    name.nfc().collect()
}

/// Natural order: runs of digits compare as integers, and all else as bytes. Stored runs depend on
/// it for the order of their training images.
pub fn compare_natural_order(a: &OsStr, b: &OsStr) -> Ordering {
    compare_digit_runs(a, b).then(a.cmp(b))
}

fn compare_digit_runs(a: &OsStr, b: &OsStr) -> Ordering {
    fn split_tokens(text: &[u8]) -> impl Iterator<Item = (u8, usize, &[u8])> {
        let runs = text.chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
        runs.map(|run| {
            let digits = &run[run.iter().take_while(|&&byte| byte == b'0').count()..];
            let is_number = run[0].is_ascii_digit();
            (if is_number { b'0' } else { run[0] }, digits.len(), digits)
        })
    }
    let [a, b] = [a, b].map(OsStr::as_encoded_bytes);
    let prefix_length = a.iter().zip(b).take_while(|(a, b)| a == b).count();
    let last_non_digit = a[..prefix_length].iter().rposition(|b| !b.is_ascii_digit());
    let start = last_non_digit.unwrap_or(0);
    split_tokens(&a[start..]).cmp(split_tokens(&b[start..]))
}

fn compare_paths(a: &str, b: &str, compare: fn(&OsStr, &OsStr) -> Ordering) -> Ordering {
    let components = Path::new(a).iter().zip(Path::new(b));
    let mut orders = components.map(|(a, b)| compare(a, b));
    (orders.find(|order| order.is_ne())).unwrap_or(Ordering::Equal)
}

/// Sorts into numeric order, which is natural order that also reads signs and decimal points:
/// `2` precedes `10`, `0.15` precedes `0.9`, and `-10` precedes `-5`.
pub fn sort_stimuli<T: AsRef<Path>>(paths: &mut Vec<T>) {
    let entries = paths.drain(..).map(|path| {
        let name = compose_name(&path.as_ref().to_string_lossy());
        (encode_numeric_key(&name), name, path)
    });
    let mut entries: Vec<_> = entries.collect();
    entries.sort_by(|a, b| (&a.0, &a.1).cmp(&(&b.0, &b.1)));
    // Where both `1.1` and `1.10` occur, the point separates two integers.
    let has_dotted_integers = entries
        .array_windows()
        .any(|[a, b]| a.0 == b.0 && compare_paths(&a.1, &b.1, compare_digit_runs).is_ne());
    if has_dotted_integers {
        entries.sort_by(|a, b| compare_paths(&a.1, &b.1, compare_natural_order));
    }
    paths.extend(entries.into_iter().map(|(_, _, path)| path));
}

/// Explains why the [`sort_stimuli`] order of `names` may not be the intended one. `directories`
/// are the sources of the names, in argument order.
pub fn find_order_conflict(names: &[String], directories: &[&Path]) -> Option<String> {
    let mut arguments = directories.to_vec();
    arguments.dedup();
    let mut sorted = arguments.clone();
    sort_stimuli(&mut sorted);
    // A shell expands a pattern in text order, which ignores case in most locales.
    let is_expanded = arguments.is_sorted()
        || arguments.is_sorted_by_key(|path| path.to_string_lossy().to_lowercase());
    let difference = arguments.iter().zip(&sorted).find(|(a, b)| a != b);
    if let Some((given, sorted)) = difference.filter(|_| !is_expanded) {
        let [given, sorted] = [given, sorted].map(|path| path.display());
        let conflict = format!("{given} is given before {sorted}, and sorts after it");
        return Some(conflict);
    }
    let names = Vec::from_iter(names.iter().map(|name| compose_name(name)));
    let mut alternatives = normalise_notations(&names);
    let unsorted = alternatives.clone();
    sort_stimuli(&mut alternatives);
    if let Some(index) = (0..names.len()).find(|&index| alternatives[index] != unsorted[index]) {
        let other_index = (unsorted.iter()).rposition(|name| *name == alternatives[index])?;
        return Some(format!(
            "{} sorts before {}, but after it if letter case and extensions are ignored, and \
             numbers such as `0p5`, `0,5`, `.5` and `x-5` are read as decimal or negative",
            names[index], names[other_index]
        ));
    }
    let find_inversion =
        |compare| (names.array_windows()).find(|[a, b]| compare_paths(a, b, compare).is_gt());
    let [a, b] = find_inversion(compare_natural_order)?;
    let [c, d] = find_inversion(OsStr::cmp)?;
    Some(format!(
        "the images' numeric order is neither their natural order ({b} before {a}) nor their text \
         order ({d} before {c})"
    ))
}

/// The names in lower case, without extensions, and with other notations of numbers rewritten in
/// the one that [`sort_stimuli`] reads.
fn normalise_notations(names: &[String]) -> Vec<String> {
    fn split_prefix(name: &str) -> (&str, &str) {
        let first_digit = name.find(|c: char| c.is_ascii_digit());
        name.split_at(first_digit.unwrap_or(name.len()))
    }
    let stems = Vec::from_iter(names.iter().map(|name| extract_stem(name).to_lowercase()));
    let parts = Vec::from_iter(stems.iter().map(|stem| split_prefix(stem)));
    let numbered_parts = parts.iter().filter(|(_, remainder)| !remainder.is_empty());
    let prefixes: HashSet<&str> = numbered_parts.map(|(prefix, _)| *prefix).collect();
    let normalise_notation = |&(prefix, remainder): &(&str, &str)| {
        // The hyphen of `tilt-5` is a sign if there is also a `tilt5`.
        let base = prefix.strip_suffix('-').unwrap_or(prefix);
        let is_signed = prefixes.contains(base) && prefixes.contains(&*format!("{base}-"));
        let separator = if is_signed { "_" } else { "" };
        let name = format!("{base}{separator}{}{remainder}", &prefix[base.len()..]);
        let mut normalised = String::new();
        for (index, character) in name.char_indices() {
            let previous = name[..index].chars().next_back().unwrap_or(' ');
            let next = name.as_bytes().get(index + 1);
            let precedes_digit = next.is_some_and(u8::is_ascii_digit);
            match character {
                'p' | ',' if precedes_digit && previous.is_ascii_digit() => normalised.push('.'),
                '.' if precedes_digit && !previous.is_alphanumeric() => normalised.push_str("0."),
                _ => normalised.push(character),
            }
        }
        normalised
    };
    parts.iter().map(normalise_notation).collect()
}

/// A key that is the same for a name and for the column name that R or MATLAB makes of it: they
/// replace punctuation, and put `X` before a leading digit.
pub fn compute_identifier_key(name: &str) -> String {
    let lowercase = name.to_lowercase();
    let key = lowercase.replace(|c: char| !c.is_alphanumeric(), ".");
    match key.as_bytes() {
        [b'x', b'0'..=b'9' | b'.', ..] => key[1..].into(),
        _ => key,
    }
}

/// Bytes that compare in numeric order, one path component at a time.
fn encode_numeric_key(name: &str) -> Vec<u8> {
    let (bytes, mut key, mut index) = (name.as_bytes(), Vec::new(), 0);
    while let Some(&byte) = bytes.get(index) {
        let Some(end) = find_number_end(bytes, index) else {
            let is_separator = std::path::is_separator(byte.into());
            key.push(if is_separator { 0 } else { byte });
            index += 1;
            continue;
        };
        let text = &name[index..end];
        // Adding 0 turns -0 into 0.
        let bits = (text.parse::<f64>().expect("it is a decimal number") + 0.0).to_bits();
        key.push(b'0');
        let is_negative = bits >> 63 == 1;
        key.extend(if is_negative { !bits } else { bits | 1 << 63 }.to_be_bytes());
        let digits = text.trim_start_matches('0');
        if digits.len() > EXACT_DIGIT_COUNT && digits.bytes().all(|byte| byte.is_ascii_digit()) {
            key.extend(digits.bytes());
        }
        index = end;
    }
    key
}

/// The end of the number that begins at `start`, if one does.
fn find_number_end(bytes: &[u8], start: usize) -> Option<usize> {
    let skip_digits = |start: usize| {
        let remainder = bytes.get(start..)?.iter();
        let digit_count = remainder.take_while(|byte| byte.is_ascii_digit()).count();
        (digit_count > 0).then_some(start + digit_count)
    };
    let skip_suffix = |end: usize, mark: &[u8]| {
        skip_digits(end + mark.len()).filter(|_| bytes[end..].starts_with(mark))
    };
    // In `face-1` the hyphen is a separator, and in `tilt_-1` it is a sign.
    let begins_word =
        (bytes[..start].last()).is_none_or(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric());
    let integer_end = skip_digits(start + usize::from(begins_word && bytes[start] == b'-'))?;
    // A date or version, such as `2024.1.15`, is a list of integers.
    let continues_list = matches!(bytes[..start], [.., b'0'..=b'9', b'.']);
    let end = skip_suffix(integer_end, b".")
        .filter(|&end| !continues_list && skip_suffix(end, b".").is_none())
        .unwrap_or(integer_end);
    // Python formats 0.00001 as `1e-05`.
    let ends_word = |end: usize| !bytes.get(end).is_some_and(u8::is_ascii_alphanumeric);
    let exponent_end = skip_suffix(end, b"e-").filter(|&end| begins_word && ends_word(end));
    Some(exponent_end.unwrap_or(end))
}

/// Labels that do not name each image exactly once.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum LabelError {
    #[error("it has {0} labels, and there are {1} images")]
    Count(usize, usize),
    #[error("its labels match no image: `{label}` is a label, and `{image}` is an image")]
    Disjoint { label: String, image: String },
    #[error(
        "its labels name some of the images, but not {image}, and the label `{label}` is repeated \
         or matches no image"
    )]
    Partial { label: String, image: String },
}

/// For each of `names`, the index of its label. A label may differ from its name in leading
/// directories, extension, letter case, Unicode normalisation, zero padding and punctuation,
/// provided that the match is one to one.
pub fn match_labels(
    labels: &[impl AsRef<str>],
    names: &[String],
) -> Result<Vec<usize>, LabelError> {
    if labels.len() != names.len() {
        return Err(LabelError::Count(labels.len(), names.len()));
    }
    // From the strictest to the loosest.
    let key_functions: [fn(&str) -> Vec<u8>; 5] = [
        |name| name.into(),
        |name| extract_stem(name).into(),
        |name| extract_stem(name).to_lowercase().into(),
        |name| encode_numeric_key(&extract_stem(name).to_lowercase()),
        |name| extract_stem(&compute_identifier_key(name)).into(),
    ];
    let depths = names.iter().map(|name| split_components(name).count());
    let mut best_match = vec![None; names.len()];
    for depth in (1..=depths.max().unwrap_or(1)).rev() {
        for key_function in key_functions {
            let compute_key = |name: &str| {
                let components = Vec::from_iter(split_components(name));
                let suffix = &components[components.len().saturating_sub(depth)..];
                key_function(&compose_name(&suffix.join("/")))
            };
            let keys = labels.iter().map(|label| compute_key(label.as_ref()));
            let mut unused: HashMap<_, _> = keys.zip(0..).collect();
            let indices =
                Vec::from_iter(names.iter().map(|name| unused.remove(&compute_key(name))));
            if let Some(indices) = indices.iter().copied().collect() {
                return Ok(indices);
            }
            if indices.iter().flatten().count() > best_match.iter().flatten().count() {
                best_match = indices;
            }
        }
    }
    let used: HashSet<usize> = best_match.iter().flatten().copied().collect();
    let unused_index = (0..labels.len()).find(|index| !used.contains(index));
    let label = labels[unused_index.unwrap_or(0)].as_ref().into();
    let image = names[best_match.iter().position(Option::is_none).unwrap_or(0)].clone();
    Err(match used.is_empty() {
        true => LabelError::Disjoint { label, image },
        false => LabelError::Partial { label, image },
    })
}

/// Labels may have been written on another operating system.
fn split_components(name: &str) -> impl Iterator<Item = &str> {
    (name.trim().split(['/', '\\'])).filter(|component| !["", "."].contains(component))
}

/// Removes only an image format's extension, so `obj.1` is unchanged. Also removes apostrophes,
/// which escape a label in a spreadsheet.
fn extract_stem(name: &str) -> String {
    let split = name.rsplit_once('.');
    let split = split.filter(|(_, extension)| ImageFormat::from_extension(extension).is_some());
    split.map_or(name, |(stem, _)| stem).replace('\'', "")
}
