//! NVRTC bindings. cudarc's cannot load the library from a given path.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::{null, null_mut};

use libloading::Library;

use super::discovery::list_builtin_libraries;

type Program = *mut c_void;

/// The value of `NVRTC_SUCCESS`.
const SUCCESS: c_int = 0;

#[derive(Debug)]
pub(super) struct Nvrtc {
    pub version: (i32, i32),
    /// The compute capabilities that it supports: 90 for `sm_90`.
    pub architectures: Vec<u32>,
    library: Library,
    _builtins: Vec<Library>,
}

/// Calls a function of NVRTC. Evaluates to `None` if the function is missing or fails.
macro_rules! call_nvrtc {
    ($library:expr, $name:expr, $($argument:expr => $type:ty),*) => {
        $library
            .get::<unsafe extern "C" fn($($type),*) -> c_int>($name.as_bytes())
            .ok()
            .and_then(|function| (function($($argument),*) == SUCCESS).then_some(()))
    };
}

impl Nvrtc {
    pub fn load_library(path: &Path) -> Option<Self> {
        // SAFETY: these files are NVRTC by their names, and the signatures are those of nvrtc.h.
        unsafe {
            let builtins = list_builtin_libraries(path)
                .filter_map(|path| Library::new(path).ok())
                .collect();
            let library = Library::new(path).ok()?;
            let (mut version, mut count) = ((0, 0), 0);
            call_nvrtc!(library, "nvrtcVersion", &mut version.0 => *mut c_int, &mut version.1 => *mut c_int)?;
            call_nvrtc!(library, "nvrtcGetNumSupportedArchs", &mut count => *mut c_int)?;
            let mut architectures = vec![0; count as usize];
            call_nvrtc!(library, "nvrtcGetSupportedArchs", architectures.as_mut_ptr() => *mut u32)?;
            Some(Self {
                version,
                architectures,
                library,
                _builtins: builtins,
            })
        }
    }

    /// Returns the image of kind `output` (`CUBIN` or `PTX`) if compilation succeeds, and the log.
    pub fn compile_source(
        &self,
        source: &str,
        options: &[String],
        output: &str,
    ) -> (Option<Vec<u8>>, String) {
        let to_c_string = |text: &str| CString::new(text).expect("kernels and options have no NUL");
        let source = to_c_string(source);
        let options: Vec<_> = options.iter().map(|option| to_c_string(option)).collect();
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let mut program = null_mut();
        // SAFETY: the signatures are those of nvrtc.h, the strings outlive the calls, and each
        // buffer has the size that NVRTC gave for it.
        unsafe {
            let created = call_nvrtc!(self.library, "nvrtcCreateProgram", &mut program => *mut Program, source.as_ptr() => *const c_char,
                null() => *const c_char, 0 => c_int, null() => *const *const c_char, null() => *const *const c_char);
            if created.is_none() {
                return (None, "nvrtcCreateProgram failed".into());
            }
            let read_output = |kind: &str| {
                let mut size = 0;
                call_nvrtc!(self.library, format!("nvrtcGet{kind}Size"), program => Program, &mut size => *mut usize)?;
                let mut bytes = vec![0; size];
                call_nvrtc!(self.library, format!("nvrtcGet{kind}"), program => Program, bytes.as_mut_ptr() => *mut u8)?;
                Some(bytes)
            };
            let compiled = call_nvrtc!(self.library, "nvrtcCompileProgram", program => Program, options.len() as c_int => c_int,
                options.as_ptr() => *const *const c_char);
            let image = compiled.and_then(|()| read_output(output));
            let log = read_output("ProgramLog").unwrap_or_default();
            call_nvrtc!(self.library, "nvrtcDestroyProgram", &mut program => *mut Program);
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default();
            (image, log.to_string_lossy().into())
        }
    }
}
