//! Decodes text and compressed data, and identifies unsupported formats.

use std::io::Read;

use crate::analysis::error::{Message, ParseResult};

/// The decompressed size limit. One matrix of 10,000 images takes 0.8 GB.
const MAX_VARIABLE_BYTES: u64 = 1 << 31;

const UNSUPPORTED_FORMATS: [(&[u8], &str); 14] = [
    (b"MATLAB 7.3", "a MATLAB 7.3 (HDF5) file"),
    (b"\x89HDF", "an HDF5 file"),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook (.xls)"),
    (b"\x1f\x8b", "a gzip file, such as R's .rds or .RData"),
    (b"\x80\x02", "a Python pickle"),
    (b"\x80\x03", "a Python pickle"),
    (b"\x80\x04", "a Python pickle"),
    (b"\x80\x05", "a Python pickle"),
    (b"PAR1", "a Parquet file"),
    (b"ARROW1", "an Arrow (Feather) file"),
    (b"$FL2", "an SPSS file"),
    (b"%PDF", "a PDF document"),
    (b"\x89PNG", "a PNG image"),
    (b"\xff\xd8\xff", "a JPEG image"),
];

/// Normalises line endings to `\n`.
pub(super) fn decode_text(bytes: &[u8]) -> ParseResult<String> {
    let mut formats = UNSUPPORTED_FORMATS.iter();
    if let Some((_, format)) = formats.find(|(signature, _)| bytes.starts_with(signature)) {
        return Err(describe_unsupported_input(format));
    }
    let text = encoding_rs::UTF_8.decode(bytes).0;
    if text.contains('\0') {
        // Level 4 has no signature. Its header is a type code, two dimensions and a complex flag.
        let is_level_4 = matches!(bytes, [0..=52, 0, 0, 0, ..])
            && matches!(bytes.get(12..16), Some([0 | 1, 0, 0, 0]));
        return Err(describe_unsupported_input(match is_level_4 {
            true => "a MATLAB version 4 file",
            false => "binary, or UTF-16 text with no byte order mark",
        }));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

pub(super) fn describe_unsupported_input(format: &str) -> Message {
    let remedy = "Save a matrix as CSV, .npy, .npz or .mat (-v7), and labels as text.";
    format!("it is {format}, which is not supported\n{remedy}").into()
}

pub(super) fn decompress_variable(decoder: impl Read) -> ParseResult<Vec<u8>> {
    let mut bytes = Vec::new();
    match decoder.take(MAX_VARIABLE_BYTES + 1).read_to_end(&mut bytes) {
        Ok(length) if length as u64 <= MAX_VARIABLE_BYTES => Ok(bytes),
        Ok(_) => Err(format!("a variable exceeds {MAX_VARIABLE_BYTES} bytes").into()),
        Err(error) => Err(format!("a variable cannot be decompressed: {error}").into()),
    }
}
