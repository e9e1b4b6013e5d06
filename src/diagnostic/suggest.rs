//! Suggestions for unknown names.

const MAX_LISTED_ITEMS: usize = 12;
/// Bounds the cost of each error in a large network.
const MAX_CANDIDATES: usize = 5000;

/// The one candidate that `word` misspells. A similar name with another meaning, such as `relu` for
/// `gelu` or `V4` for `V5`, is never returned: accepting it would change the model.
pub fn find_spelling_correction<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let mut corrections: Vec<_> = (candidates.into_iter().take(MAX_CANDIDATES))
        .filter(|candidate| *candidate != word && candidate.len().max(word.len()) <= 100)
        .filter_map(|candidate| Some((measure_misspelling(word, candidate)?, candidate)))
        .collect();
    corrections.sort_unstable();
    corrections.dedup();
    match corrections[..] {
        [(best, _), (next, _), ..] if best == next => None,
        _ => Some(corrections.first()?.1),
    }
}

/// The edit distance, if the edits are those of a typing error.
fn measure_misspelling(word: &str, candidate: &str) -> Option<usize> {
    let normalize = |text: &str| -> Vec<char> {
        let characters = text.chars().filter(|c| !"_- /".contains(*c));
        characters.flat_map(char::to_lowercase).collect()
    };
    let (actual, expected) = (normalize(word), normalize(candidate));
    if actual == expected {
        return Some(0);
    }
    if actual.len().abs_diff(expected.len()) > 2 {
        return None;
    }
    let [actual_text, expected_text] = [&actual, &expected].map(String::from_iter);
    let distance = strsim::osa_distance(&actual_text, &expected_text);
    let is_transposition = distance == 1 && strsim::hamming(&actual_text, &expected_text) == Ok(2);
    if is_transposition && actual.len() >= 3 {
        return Some(1);
    }
    // Areas and layers have names such as MSTd, TEO and V3A, in which every character has meaning.
    let is_acronym = candidate.chars().filter(|c| c.is_uppercase()).count() >= 2
        || candidate.starts_with(char::is_uppercase) && expected.iter().any(char::is_ascii_digit);
    let [actual_digits, expected_digits] =
        [word, candidate].map(|text| text.replace(|c: char| !c.is_ascii_digit(), ""));
    let max_distance = match actual.len().min(expected.len()) {
        _ if is_acronym || actual_digits != expected_digits => 0,
        // A prefix makes another function, as in `prelu` and `nadam`.
        _ if actual.first() != expected.first() => 0,
        ..3 => 0,
        // A short word with another letter is often another word, unless that letter is doubled.
        3..5 => {
            let has_doubled_letter = actual.windows(2).any(|pair| pair[0] == pair[1]);
            let is_longer = actual.len() > expected.len();
            usize::from(actual.len() < expected.len() || is_longer && has_doubled_letter)
        }
        5..9 => 1,
        9.. => 2,
    };
    (distance <= max_distance).then_some(distance)
}

/// Returns the most similar candidate, if any is close. The match is loose: use it to suppress
/// follow-on errors, never as a suggestion.
pub fn find_nearest_name<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let lowercase = word.to_lowercase();
    let tolerance = word.chars().count().div_ceil(3).min(4);
    let candidates = (candidates.into_iter().take(MAX_CANDIDATES))
        .filter(|candidate| *candidate != word && candidate.len() <= 100);
    let matches = candidates.filter_map(|candidate| {
        let other = candidate.to_lowercase();
        let is_prefix = lowercase.len().min(other.len()) >= 4
            && (lowercase.starts_with(&other) || other.starts_with(&lowercase));
        let distance = match other.len().abs_diff(lowercase.len()) {
            difference if difference > 2 * tolerance => difference,
            _ => strsim::osa_distance(&lowercase, &other),
        };
        (distance <= tolerance || is_prefix).then_some((distance, candidate))
    });
    Some(matches.min()?.1)
}

/// Returns the help for a term of another framework. Each hint applies only if a given word is
/// among `choices`, which identifies the context.
fn get_foreign_term_hint(word: &str, choices: &[&str]) -> Option<String> {
    let has = |choice: &str| choices.contains(&choice);
    let word = word.to_ascii_lowercase();
    if let Some(term) = translate_term(&word).filter(|term| has(term)) {
        return Some(format!("did you mean `{term}`?"));
    }
    let hint = match word.as_str() {
        "activation" | "nonlinearity" | "pool" | "dropout" if has("after") => {
            "list it in `after`, as in `after: [batchnorm, relu]`"
        }
        "kernel" | "kernel_size" | "stride" | "padding" | "sigma" if has("combine") => {
            "it belongs to a connection, as in `A -> B { kernel: 3 }`"
        }
        "channels" | "out_channels" | "after" | "bias" if has("flne") => {
            "it belongs to the layer, as in `layer B { channels: 16 }`"
        }
        "sparsity" | "density" if has("sigma") => "write `sigma`, the fraction of non-zero weights",
        "lr" | "learning_rate" | "momentum" | "weight_decay" if has("optimizer") => {
            "it belongs to the optimizer, as in `optimizer: sgd(lr: 0.1)`"
        }
        "concat" | "cat" | "add" if has("sum") => {
            "write `sum`, which equals one convolution over the concatenated sources"
        }
        "none" | "null" if has("relu") => "write `[]` for no stages",
        "flatten" | "softmax" if has("dense") => "omit it: the readout applies it implicitly",
        "conv" | "conv2d" if has("relu") => {
            "a layer's connections do its convolutions; only the readout has `conv`"
        }
        _ => return None,
    };
    Some(hint.into())
}

fn translate_term(word: &str) -> Option<&'static str> {
    Some(match word {
        "out_channels" | "filters" | "features" | "units" => "channels",
        "num_classes" | "n_classes" | "outputs" => "classes",
        "learning_rate" | "rate" => "lr",
        "linear" | "fc" => "dense",
        "conv2d" => "conv",
        "bn" | "batchnorm1d" | "batchnorm2d" => "batchnorm",
        "maxpool2d" | "maxpooling2d" => "maxpool",
        "avgpool2d" | "averagepooling2d" => "avgpool",
        "kernel_size" => "kernel",
        "batch_size" => "batch",
        "num_epochs" | "n_epochs" => "epochs",
        "scheduler" | "lr_schedule" => "schedule",
        "yes" | "on" => "true",
        "no" | "off" => "false",
        _ => return None,
    })
}

/// Returns help for an unknown `word`: its equivalent term, its correct spelling, or `choices`.
pub fn suggest_choices(word: &str, choices: &[&str]) -> String {
    if let Some(hint) = get_foreign_term_hint(word, choices) {
        return hint;
    }
    let quoted = choices.iter().map(|choice| format!("`{choice}`"));
    match find_spelling_correction(word, choices.iter().copied()) {
        Some(choice) => format!("did you mean `{choice}`?"),
        None if choices.is_empty() => "remove it: none are defined".into(),
        None => format!("write {}", format_list(quoted, "or")),
    }
}

/// Formats "a, b and c", truncated after `MAX_LISTED_ITEMS` items.
pub fn format_list<T: ToString>(items: impl IntoIterator<Item = T>, conjunction: &str) -> String {
    let mut items = items.into_iter();
    let listed = items.by_ref().take(MAX_LISTED_ITEMS);
    let mut listed = Vec::from_iter(listed.map(|item| item.to_string()));
    let last = match items.count() {
        0 => listed.pop().unwrap_or_default(),
        omitted_count => format!("{omitted_count} more"),
    };
    match listed.is_empty() {
        true => last,
        false => format!("{} {conjunction} {last}", listed.join(", ")),
    }
}
