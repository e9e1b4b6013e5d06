//! Fuzzes the compiler and the formatter with arbitrary text. From the repository's root:
//!
//! ```sh
//! mkdir -p .fuzz/corpus
//! cargo fuzz run --fuzz-dir .fuzz -s none program .fuzz/corpus examples stdlib -- -timeout=20
//! ```

#![no_main]

mod invariants;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    let formatted = invariants::check_formatting(&text);
    invariants::check_compilation(&text, formatted.as_deref());
});
