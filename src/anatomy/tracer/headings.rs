//! Recognises a column's role from its heading.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Source,
    Target,
    Flne,
    Sln,
    Injection,
}

const PERCENT_WORDS: &str = "percentage percent pct";
/// Words in the headings of columns that describe a connection, and so identify no injection.
const ANNOTATION_WORDS: &str = "status note comment remark ref biblio cit author doi dist dens \
    neuron cell count tot type class categor direction strength level layer lobe sln fln";
const SUMMARY_WORDS: &str = "total sum mean average avg median sd std stdev sem";

impl Role {
    pub const ALL: [Self; 5] = [
        Self::Source,
        Self::Target,
        Self::Flne,
        Self::Sln,
        Self::Injection,
    ];

    /// Returns the name of the argument that selects this role's column.
    pub fn get_name(self) -> &'static str {
        self.iter_synonyms().next().unwrap_or_default()
    }

    fn iter_synonyms(self) -> impl Iterator<Item = &'static str> {
        let synonyms = match self {
            Self::Source => "source from src origin",
            Self::Target => "target to tgt destination",
            Self::Flne => "flne fln",
            Self::Sln => "sln",
            Self::Injection => {
                "injection inj case experiment exp animal monkey macaque marmoset mouse rat \
                 subject specimen"
            }
        };
        synonyms.split_whitespace()
    }

    /// Returns the words that may precede or follow a synonym without changing its meaning.
    fn get_qualifiers(self) -> &'static str {
        match self {
            Self::Source | Self::Target => "area region structure name acronym label id",
            Self::Flne | Self::Sln => "mean average avg value fraction proportion in",
            Self::Injection => {
                "reference ref identifier id number num no nr index name code label tracer case"
            }
        }
    }

    /// Returns the indices of the `headings` that denote this role. A bare synonym takes precedence
    /// over a qualified one, except that all injection columns form one key.
    pub fn find_columns(self, headings: &[String]) -> Vec<usize> {
        let headings = Vec::from_iter(headings.iter().map(|text| normalize_heading(text)));
        let find_with = |qualifiers: &str| -> Vec<usize> {
            let is_qualifier = |text| remove_words(text, qualifiers).is_empty();
            let is_match = |&index: &usize| {
                let heading = &headings[index];
                let mut splits = self.iter_synonyms().filter_map(|s| heading.split_once(s));
                splits.any(|(prefix, suffix)| is_qualifier(prefix) && is_qualifier(suffix))
            };
            (0..headings.len()).filter(is_match).collect()
        };
        match find_with("") {
            bare if !bare.is_empty() && self != Self::Injection => bare,
            _ => find_with(self.get_qualifiers()),
        }
    }
}

/// Removes the case, punctuation and unit of `heading`.
pub fn normalize_heading(heading: &str) -> String {
    remove_words(&extract_letters(heading), PERCENT_WORDS)
}

pub fn is_percent_heading(heading: &str) -> bool {
    let letters = extract_letters(heading);
    // In a table with no header, this is a cell such as `80%`.
    !letters.starts_with(|character: char| character.is_ascii_digit())
        && (heading.contains('%') || normalize_heading(heading) != letters)
}

pub fn is_annotation_heading(heading: &str) -> bool {
    let letters = extract_letters(heading);
    (ANNOTATION_WORDS.split_whitespace()).any(|word| letters.contains(word))
        && !(Role::Injection.iter_synonyms()).any(|word| letters.starts_with(word))
}

/// Whether a row or column with this label is computed from the others.
pub fn is_summary_label(label: &str) -> bool {
    let letters = extract_letters(label);
    SUMMARY_WORDS.split_whitespace().any(|word| letters == word)
}

fn extract_letters(text: &str) -> String {
    let letters = text.chars().filter(|character| character.is_alphanumeric());
    letters.flat_map(char::to_lowercase).collect()
}

fn remove_words(text: &str, words: &str) -> String {
    (words.split_whitespace()).fold(text.to_owned(), |text, word| text.replace(word, ""))
}
