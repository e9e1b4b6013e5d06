//! Compiles CUDA source with NVRTC, and caches the cubins on disk.

mod discovery;
mod library;

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use sha2::{Digest, Sha256};

use self::discovery::{MIN_MAJOR, list_library_paths};
use self::library::Nvrtc;
use crate::backend::CudaError;
use crate::files;

#[derive(Clone, Copy, Debug)]
pub struct Compiler {
    nvrtc: &'static Nvrtc,
    /// The GPU's architecture, or an earlier one if NVRTC does not support it.
    architecture: u32,
    /// Set for an earlier architecture, whose PTX the driver compiles for the GPU.
    emits_ptx: bool,
}

pub struct CompilerOutput {
    /// NUL-terminated PTX instead, for a GPU that is newer than NVRTC.
    pub cubin: Vec<u8>,
    /// Includes the assembler's register and spill counts.
    #[cfg_attr(not(feature = "internals"), expect(dead_code))]
    pub log: String,
}

/// Returns the path of the cache entry, a cubin or a verification marker, whose key is `parts`.
pub(super) fn get_cache_path(parts: &[&[u8]], extension: &str) -> Option<PathBuf> {
    let digest = Sha256::digest(parts.join(&0));
    let name: String = digest[..16]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    let configured = std::env::var_os("NETC_CACHE").filter(|path| !path.is_empty());
    let get_default = || Some(dirs::cache_dir()?.join("netc/cuda"));
    let directory = configured.map(PathBuf::from).or_else(get_default)?;
    Some(directory.join(name).with_extension(extension))
}

/// Appends a checksum, and ignores errors: a missing entry only slows the next start.
pub(super) fn write_cache_entry(path: &Path, contents: &[u8]) {
    let bytes = [contents, &crc32fast::hash(contents).to_le_bytes()].concat();
    let _ = files::create_directory(path.parent().unwrap_or(path))
        .and_then(|()| files::write_bytes(path, bytes));
}

/// Returns `None` for a missing or corrupt entry. The driver does not validate a cubin's lengths.
pub(super) fn read_cache_entry(path: &Path) -> Option<Vec<u8>> {
    let bytes = std::fs::read(path).ok()?;
    let (contents, checksum) = bytes.split_last_chunk()?;
    (!contents.is_empty() && crc32fast::hash(contents).to_le_bytes() == *checksum)
        .then(|| contents.to_vec())
}

/// Loads the first NVRTC of the driver's major version or, failing that, the first older one. The
/// error is the major version of one that is too new, if there is any.
fn load_nvrtc(driver_major: i32) -> Result<Nvrtc, Option<i32>> {
    let mut fallback = Err(None);
    for nvrtc in list_library_paths(driver_major)
        .iter()
        .filter_map(|path| Nvrtc::load_library(path))
    {
        match nvrtc.version.0 {
            major if major == driver_major => return Ok(nvrtc),
            major if major < MIN_MAJOR || fallback.is_ok() => {}
            major if major < driver_major => fallback = Ok(nvrtc),
            major => fallback = Err(Some(major)),
        }
    }
    fallback
}

impl Compiler {
    /// A compiler for `sm_{architecture}`, whose output a driver for CUDA `driver` can load.
    pub fn new(architecture: u32, driver: i32) -> Result<Self, CudaError> {
        // A process has one driver.
        static NVRTC: OnceLock<Result<Nvrtc, Option<i32>>> = OnceLock::new();
        let nvrtc = match NVRTC.get_or_init(|| load_nvrtc(driver)) {
            Ok(nvrtc) => nvrtc,
            Err(None) => return Err(CudaError::NvrtcNotFound(driver)),
            &Err(Some(nvrtc)) => return Err(CudaError::NvrtcTooNew { nvrtc, driver }),
        };
        // Only a family's first architecture is guaranteed to be a subset of all later ones.
        let supported = nvrtc.architectures.iter().copied().filter(|&supported| {
            supported == architecture || (supported < architecture && supported % 10 == 0)
        });
        let newest = supported
            .max()
            .ok_or(CudaError::UnknownArchitecture(architecture))?;
        Ok(Self {
            nvrtc,
            architecture: newest,
            emits_ptx: newest != architecture,
        })
    }

    fn list_options(&self) -> [String; 4] {
        let target = if self.emits_ptx { "compute" } else { "sm" };
        [
            format!("--gpu-architecture={target}_{}", self.architecture),
            "--std=c++17".into(),
            // Each kernel leaves some of the shared constants unused.
            "--diag-suppress=177".into(),
            "--ptxas-options=-v".into(),
        ]
    }

    /// Returns the inputs of compilation other than the source.
    pub(super) fn get_cache_key(&self) -> String {
        format!("{:?} {:?}", self.nvrtc.version, self.list_options())
    }

    pub fn compile_source(&self, kernel: &str, source: &str) -> Result<CompilerOutput, CudaError> {
        let output = if self.emits_ptx { "PTX" } else { "CUBIN" };
        let options = self.list_options();
        match self.nvrtc.compile_source(source, &options, output) {
            (Some(cubin), log) => Ok(CompilerOutput { cubin, log }),
            (None, log) => Err(CudaError::Compilation {
                kernel: kernel.into(),
                log,
            }),
        }
    }

    /// Returns the cubin of `source`, from the cache if possible.
    pub(super) fn load_or_compile_cubin(
        &self,
        kernel: &str,
        source: &str,
    ) -> Result<Vec<u8>, CudaError> {
        let key = self.get_cache_key();
        let entry = get_cache_path(&[key.as_bytes(), source.as_bytes()], "cubin");
        if let Some(cubin) = entry.as_deref().and_then(read_cache_entry) {
            return Ok(cubin);
        }
        let cubin = self.compile_source(kernel, source)?.cubin;
        if let Some(entry) = entry {
            write_cache_entry(&entry, &cubin);
        }
        Ok(cubin)
    }
}
