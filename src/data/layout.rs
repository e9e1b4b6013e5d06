//! Detects the split and class directories of a data set of image files.

use std::path::{Path, PathBuf};

use super::annotations;
use super::directory::{DirectoryLayout, ImageDirectory, SplitFiles};
use super::error::{Result, bail};
use super::scan::{self, DirectoryEntries, UNLABELLED_IMAGES, describe_ignored};
use super::split::{self, Role, SplitName};

const UNKNOWN_FORMAT: &str = "it holds no class directories of images, no CIFAR files \
    (data_batch_1 or train.bin) and no IDX files (train-images-idx3-ubyte, plain or .gz)";
const UNUSED_REASON: &str = "not the training split or the held-out split";
const NESTED_CLASSES_REMEDY: &str =
    "If they are classes, move them all into one directory named train";

/// A directory whose name refers to a split. It may still be a class, such as `train`.
struct Candidate {
    path: PathBuf,
    name: SplitName,
    /// `path`, or the innermost of `seg_train/seg_train` or `val/images`.
    content_directory: PathBuf,
    has_subdirectories: bool,
}

impl Candidate {
    fn read_candidates(directories: &[PathBuf]) -> Result<Vec<Self>> {
        let read_candidate = |path| Some(Self::new(path, SplitName::parse_path(path)?));
        let paths = directories.iter().map(PathBuf::as_path);
        paths.filter_map(read_candidate).collect()
    }

    fn new(path: &Path, name: SplitName) -> Result<Self> {
        let (mut content_directory, mut entries) = (path.to_path_buf(), scan::read_entries(path)?);
        while let [inner] = &entries.directories[..]
            && (split::has_role(inner, name.role) || split::has_generic_name(inner))
            && entries.find_image().is_none()
        {
            content_directory = inner.clone();
            entries = scan::read_entries(&content_directory)?;
        }
        Ok(Self {
            path: path.into(),
            name,
            content_directory,
            has_subdirectories: !entries.directories.is_empty(),
        })
    }

    fn get_classes(&self) -> SplitFiles {
        SplitFiles::Children(self.content_directory.clone())
    }
}

pub fn recognise_layout(root: &Path) -> Result<ImageDirectory> {
    let mut notes = Vec::new();
    let layout = find_layout(root, &mut notes)?;
    Ok(ImageDirectory {
        layout,
        notes,
        is_format_1: false,
    })
}

fn find_layout(root: &Path, notes: &mut Vec<String>) -> Result<DirectoryLayout> {
    let entries = scan::read_entries(root)?;
    let directories = &entries.directories;
    let mut populated = directories.iter().filter(|path| scan::contains_image(path));
    let (first, second) = match (populated.next(), populated.next()) {
        (Some(first), second) => (first, second),
        _ if entries.find_image().is_some() => bail!(root, "{UNLABELLED_IMAGES}"),
        _ => return Err(scan::diagnose_missing_images(root, UNKNOWN_FORMAT)),
    };
    if let Some(layout) = find_named_splits(root, &entries, notes)? {
        return Ok(layout);
    }
    let is_nested = !scan::read_entries(first)?.directories.is_empty();
    match second {
        // An archive often unpacks into one enclosing directory.
        None if is_nested && entries.find_image().is_none() => {
            let mut inner_notes = Vec::new();
            let layout = find_layout(first, &mut inner_notes)?;
            if !matches!(&layout, DirectoryLayout::Undivided(path) if !split::is_split_name(path)) {
                let siblings = directories.iter().filter(|path| *path != first);
                notes.extend(describe_ignored(siblings, "no images"));
                notes.extend(inner_notes);
                return Ok(layout);
            }
        }
        Some(second) if is_nested => {
            if let Some(layout) = find_splits_in_classes(root, &entries, first, notes)? {
                return Ok(layout);
            }
            require_distinct_subdirectories(root, [first, second])?;
        }
        _ => {}
    }
    Ok(DirectoryLayout::Undivided(root.into()))
}

/// The layout `ROOT/SPLIT/CLASS`, or `None` if the directories in `root` are not splits.
fn find_named_splits(
    root: &Path,
    entries: &DirectoryEntries,
    notes: &mut Vec<String>,
) -> Result<Option<DirectoryLayout>> {
    let candidates = Candidate::read_candidates(&entries.directories)?;
    let training = select_training(root, &candidates)?;
    let held_out = select_held_out(root, &candidates, training, notes)?;
    let selected = [training, held_out.as_ref().map(|pair| pair.0)];
    let Some(example) = selected.into_iter().flatten().next() else {
        let names = candidates.iter().filter(|candidate| {
            candidate.name.role != Role::Training && candidate.name.qualifiers.is_empty()
        });
        notes.extend(names.map(|candidate| {
            let path = candidate.path.display();
            format!("{path} has no class directories, so it is read as a class, not a split.")
        }));
        return Ok(None);
    };
    let is_selected = |path: &PathBuf| selected.iter().flatten().any(|split| split.path == *path);
    let unused = Vec::from_iter(entries.directories.iter().filter(|path| !is_selected(path)));
    // With only one split, the other directories could be the second split, or classes.
    if (training.is_none() || held_out.is_none())
        && let Some(other) =
            (unused.iter()).find(|path| !split::is_split_name(path) && scan::contains_image(path))
    {
        let [split, other] = [&example.path, other].map(|path| path.display());
        let missing_split = if training.is_some() { "val" } else { "train" };
        bail!(
            root,
            "the layout is ambiguous: {split} is named as a split, and {other} is not. Rename the \
             second to {missing_split}, or use only {split}. {NESTED_CLASSES_REMEDY}"
        );
    }
    let archives = entries.files.iter().filter(|file| {
        held_out.is_none() && split::is_split_name(file) && scan::describe_container(file).is_some()
    });
    let ignored = unused.into_iter().chain(entries.find_image());
    notes.extend(describe_ignored(ignored, UNUSED_REASON));
    notes.extend(describe_ignored(archives, "not extracted"));
    Ok(Some(match held_out {
        Some((_, held_out)) => DirectoryLayout::Divided {
            root: root.into(),
            training: training.map(Candidate::get_classes),
            held_out,
        },
        None => DirectoryLayout::Undivided(example.content_directory.clone()),
    }))
}

fn select_training<'a>(root: &Path, candidates: &'a [Candidate]) -> Result<Option<&'a Candidate>> {
    let has_counterpart = |training: &Candidate| {
        candidates.iter().any(|other| {
            other.name.role != Role::Training && other.name.qualifiers == training.name.qualifiers
        })
    };
    let (nested, flat): (Vec<_>, Vec<_>) = (candidates.iter())
        .filter(|candidate| candidate.name.role == Role::Training)
        .partition(|candidate| candidate.has_subdirectories);
    if nested.is_empty()
        && let Some(training) = flat.iter().find(|training| has_counterpart(training))
    {
        let path = &training.path;
        return Err(scan::diagnose_missing_images(path, UNLABELLED_IMAGES));
    }
    select_unique(root, nested, has_counterpart)
}

/// Prefers a validation split to a test split, which often has no labels.
fn select_held_out<'a>(
    root: &Path,
    candidates: &'a [Candidate],
    training: Option<&Candidate>,
    notes: &mut Vec<String>,
) -> Result<Option<(&'a Candidate, SplitFiles)>> {
    for role in [Role::Validation, Role::Test] {
        let matches = candidates.iter().filter(|candidate| {
            candidate.name.role == role && (candidate.has_subdirectories || training.is_some())
        });
        let is_counterpart = |candidate: &Candidate| {
            training.is_some_and(|training| training.name.qualifiers == candidate.name.qualifiers)
        };
        let Some(candidate) = select_unique(root, matches.collect(), is_counterpart)? else {
            continue;
        };
        let Some(training) = training.filter(|_| !candidate.has_subdirectories) else {
            return Ok(Some((candidate, candidate.get_classes())));
        };
        let paths = annotations::find_annotation_files(root, &candidate.path, role)?;
        let directory = &candidate.content_directory;
        match annotations::label_images(directory, paths, &training.content_directory) {
            Ok(files) => return Ok(Some((candidate, SplitFiles::Annotated(files.into())))),
            Err(error) if role == Role::Test => notes.push(format!("No test labels: {error}.")),
            // Scores on a substitute split would be mistaken for those on the published one.
            Err(error) => return Err(error),
        }
    }
    Ok(None)
}

/// The only one of `candidates`, or else the only preferred one.
fn select_unique<'a>(
    root: &Path,
    candidates: Vec<&'a Candidate>,
    is_preferred: impl Fn(&Candidate) -> bool,
) -> Result<Option<&'a Candidate>> {
    let preferred = Vec::from_iter(candidates.iter().filter(|split| is_preferred(split)));
    match (&candidates[..], &preferred[..]) {
        ([], _) => Ok(None),
        (&[only], _) | (_, &[&only]) => Ok(Some(only)),
        _ => {
            let get_name = |split: &&Candidate| scan::get_file_name(&split.path);
            let names = Vec::from_iter(candidates.iter().map(get_name)).join(" and ");
            bail!(
                root,
                "the layout is ambiguous: {names} name the same split. Keep only one"
            )
        }
    }
}

/// The layout `ROOT/CLASS/SPLIT`, if `first_class` has it.
fn find_splits_in_classes(
    root: &Path,
    entries: &DirectoryEntries,
    first_class: &Path,
    notes: &mut Vec<String>,
) -> Result<Option<DirectoryLayout>> {
    let candidates = Candidate::read_candidates(&scan::read_entries(first_class)?.directories)?;
    let [training, validation, test] = [Role::Training, Role::Validation, Role::Test].map(|role| {
        let matches = candidates.iter().filter(|split| split.name.role == role);
        select_unique(first_class, matches.collect(), |_| false)
    });
    let (Some(training), Some(held_out)) = (training?, validation?.or(test?)) else {
        return Ok(None);
    };
    if training.has_subdirectories {
        let remedy = format!("Use one of them, such as {}", first_class.display());
        bail!(root, "it holds several data sets. {remedy}");
    }
    entries.require_no_image()?;
    let (mut splits, mut ignored) = ([Vec::new(), Vec::new()], Vec::new());
    for class in &entries.directories {
        let class_entries = scan::read_entries(class)?;
        if let Some(image) = class_entries.find_image() {
            bail!(image, "this image is outside its class's splits");
        }
        for directory in class_entries.directories {
            let mut roles = [training.name.role, held_out.name.role].into_iter();
            match roles.position(|role| split::has_role(&directory, role)) {
                Some(index) => splits[index].push(directory),
                None => ignored.push(directory),
            }
        }
    }
    notes.extend(describe_ignored(&ignored, UNUSED_REASON));
    let [training, held_out] = splits.map(|paths| SplitFiles::Grandchildren(root.into(), paths));
    Ok(Some(DirectoryLayout::Divided {
        root: root.into(),
        training: Some(training),
        held_out,
    }))
}

/// Directories with the same subdirectories may be splits with unfamiliar names.
fn require_distinct_subdirectories(root: &Path, pair: [&PathBuf; 2]) -> Result<()> {
    let [first_names, second_names] = pair.map(|path| scan::list_subdirectory_names(path));
    let shared = Vec::from_iter(&first_names? & &second_names?);
    let [first_name, second_name, ..] = &shared[..] else {
        return Ok(());
    };
    let [first, second] = pair.map(|path| scan::get_file_name(path));
    bail!(
        root,
        "the layout is ambiguous: {first} and {second} both hold {first_name} and {second_name}. \
         If they are splits, rename them to train and val. {NESTED_CLASSES_REMEDY}"
    )
}
