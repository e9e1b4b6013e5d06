//! Finds NVRTC where users install it: the loader's path, a Python environment or a CUDA toolkit.

use std::env::{self, consts};
use std::path::{Path, PathBuf};

/// The oldest CUDA that has every instruction of the kernels.
pub(super) const MIN_MAJOR: i32 = 12;

/// The directories with libraries, under the prefix of a toolkit or a conda environment.
const PREFIX_DIRECTORIES: [&str; 5] = ["lib64", "lib", "bin/x64", "bin", "Library/bin"];

/// The paths to try for a driver of CUDA `driver_major`, in order of preference. The system
/// loader resolves a bare file name.
pub(super) fn list_library_paths(driver_major: i32) -> Vec<PathBuf> {
    let names = (MIN_MAJOR..=driver_major)
        .rev()
        .map(|major| match cfg!(windows) {
            true => format!("nvrtc64_{major}0_0.dll"),
            false => format!("libnvrtc.so.{major}"),
        });
    let names: Vec<_> = names
        .chain([format!("{}nvrtc{}", consts::DLL_PREFIX, consts::DLL_SUFFIX)])
        .collect();
    let directories = list_prefixes().flat_map(|prefix| list_library_directories(&prefix));
    let installed =
        directories.flat_map(|directory| names.iter().map(move |name| directory.join(name)));
    names
        .iter()
        .map(PathBuf::from)
        .chain(installed.filter(|path| path.is_file()))
        .collect()
}

/// NVRTC loads its built-in functions by file name, which fails outside the loader's path unless
/// they are already loaded.
pub(super) fn list_builtin_libraries(library: &Path) -> impl Iterator<Item = PathBuf> {
    list_children(library.parent().unwrap_or(library)).filter(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.contains("nvrtc-builtins")
            && name.contains(consts::DLL_SUFFIX)
            && !name.contains(".alt")
    })
}

/// The active environments and toolkits, then those whose programs are on the `PATH`, then the
/// defaults of `pip install --user` and of the toolkit.
fn list_prefixes() -> impl Iterator<Item = PathBuf> {
    let variables = ["VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"];
    let active = variables
        .into_iter()
        .filter_map(env::var_os)
        .map(PathBuf::from);
    let programs: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    let on_path = programs
        .into_iter()
        .filter_map(|directory| Some(directory.parent()?.to_owned()));
    let defaults = env::home_dir()
        .map(|home| home.join(".local"))
        .into_iter()
        .chain(["/usr/local/cuda".into()]);
    // A relative prefix would load a library from the current directory.
    active
        .chain(on_path)
        .chain(defaults)
        .filter(|prefix| prefix.is_absolute())
}

fn list_library_directories(prefix: &Path) -> Vec<PathBuf> {
    let is_python = |path: &PathBuf| {
        path.file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"python"))
    };
    let pythons = list_children(&prefix.join("lib"))
        .filter(is_python)
        .chain([prefix.join("Lib")]);
    let sites =
        pythons.flat_map(|python| ["site-packages", "dist-packages"].map(|site| python.join(site)));
    // Wheels put it in `nvidia/cuda_nvrtc` for CUDA 12, and in `nvidia/cu13` for CUDA 13.
    let wheels = sites.flat_map(|site| list_children(&site.join("nvidia")));
    let wheels = wheels.flat_map(|wheel| ["lib", "bin", "bin/x86_64"].map(|name| wheel.join(name)));
    wheels
        .chain(PREFIX_DIRECTORIES.map(|name| prefix.join(name)))
        .collect()
}

fn list_children(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = directory.read_dir().into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths.into_iter()
}
