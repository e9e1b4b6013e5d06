//! Finds and reads data sets and image files, and produces augmented batches.

mod annotations;
mod augment;
mod catalog;
mod cifar;
mod contact_sheet;
mod crop;
mod decode;
mod digest;
mod directory;
mod download;
mod error;
mod format_1;
mod idx;
mod images;
mod layout;
mod listing;
pub(crate) mod names;
mod normalisation;
mod options;
mod pack;
mod pack_writer;
mod pass;
mod pickle;
mod picture;
mod planes;
mod raw_image;
mod scan;
mod shapes;
mod source;
mod split;
mod tiff;

pub(crate) use contact_sheet::ContactSheet;
pub use digest::ImageDigest;
pub use download::DownloadProgress;
pub(crate) use download::ProgressCallback;
pub use error::DataError;
pub use images::Images;
pub use listing::Listing;
pub use options::{ImageOptions, ImageOverrides};
pub(crate) use pack_writer::write_pack;
pub use pass::Pass;
pub use picture::Picture;
pub use source::Source;
pub use split::Split;

pub use crate::random::Key;
