//! Downloads a published data set into the cache.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::Path;
use std::thread;
use std::time::Duration;

use flate2::read::GzDecoder;
use md5::{Digest, Md5};
use ureq::http::StatusCode;
use ureq::tls::{RootCerts, TlsConfig};

use super::catalog::PublishedDataset;
use super::error::{DataError, Result};
use crate::files::{self, FileError, Lock, StagingDirectory};

/// Several times the largest published file.
const MAX_BYTES: u64 = 1 << 30;
const BUFFER_BYTES: usize = 1 << 16;
/// The limit on consecutive retries without progress. Their delays double, and total 32 s.
const MAX_RETRY_COUNT: u32 = 8;
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(125);

/// The progress of one file's download.
#[derive(Clone, Copy, Debug)]
pub struct DownloadProgress<'a> {
    pub url: &'a str,
    pub received_bytes: u64,
    pub total_bytes: Option<u64>,
}

pub type ProgressCallback<'a> = dyn FnMut(DownloadProgress) + 'a;

/// Downloads the files that `directory` lacks and unpacks the archives among them.
pub fn download_dataset(
    dataset: &PublishedDataset,
    directory: &Path,
    report_progress: &mut ProgressCallback,
) -> Result<()> {
    files::create_directory(directory)?;
    // Jobs that start together share a cache: the first downloads and the others wait.
    let lock = Lock::acquire_exclusive(directory, "download")?;
    for (name, checksum) in dataset.file_names.iter().zip(dataset.checksums) {
        let path = directory.join(name);
        if !path.exists() {
            let url = format!("{}/{name}", dataset.base_url);
            let mut transfer = Transfer {
                url: &url,
                // The lock makes a fixed name safe, and the next command resumes from it.
                partial_path: &directory.join(format!(".{name}.download")),
                lock: &lock,
                report_progress,
            };
            let result = transfer.download_file(checksum, &path);
            result.map_err(|cause| DataError::Download {
                url,
                cause: cause.to_string(),
                file_names: dataset.file_names.join(", "),
                directory: directory.into(),
            })?;
        }
        if name.ends_with(".tar.gz") {
            unpack_archive(&path, directory)?;
        }
    }
    Ok(())
}

struct Transfer<'a, 'b> {
    url: &'a str,
    partial_path: &'a Path,
    lock: &'a Lock,
    report_progress: &'a mut ProgressCallback<'b>,
}

impl Transfer<'_, '_> {
    /// Completes the partial file and, if its MD5 sum is `checksum`, renames it to `path`.
    fn download_file(&mut self, checksum: &str, path: &Path) -> Result<(), ureq::Error> {
        let is_resumed = self.get_partial_size() > 0;
        self.receive_with_retries()?;
        let actual = compute_md5(self.partial_path)?;
        self.verify_lock()?;
        if actual == checksum {
            return Ok(files::rename_file_durably(self.partial_path, path)?);
        }
        fs::remove_file(self.partial_path)?;
        // The corruption may be in the part from an earlier process.
        if is_resumed {
            return self.download_file(checksum, path);
        }
        Err(io::Error::other(format!("its MD5 sum is {actual}, not {checksum}")).into())
    }

    fn receive_with_retries(&mut self) -> Result<(), ureq::Error> {
        let mut max_size = self.get_partial_size();
        let mut retry_count = 0;
        let mut has_progressed = false;
        while let Err(error) = self.receive_remainder() {
            if self.get_partial_size() > max_size {
                max_size = self.get_partial_size();
                retry_count = 0;
                has_progressed = true;
            }
            if retry_count == MAX_RETRY_COUNT || !is_transient(&error, has_progressed) {
                return Err(error);
            }
            self.verify_lock()?;
            thread::sleep(FIRST_RETRY_DELAY * (1 << retry_count));
            retry_count += 1;
        }
        Ok(())
    }

    /// Makes one request for the bytes that the partial file lacks.
    fn receive_remainder(&mut self) -> Result<(), ureq::Error> {
        let (url, mut offset) = (self.url, self.get_partial_size());
        // The files are public and have checksums, so post-quantum key exchange adds nothing.
        #[expect(deprecated)]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(provider.into());
        let mut request = ureq::get(url)
            .config()
            .tls_config(tls.build())
            // Ranges of a compressed response would not be offsets in the file.
            .accept_encoding("identity")
            .timeout_resolve(Some(Duration::from_secs(10)))
            .timeout_connect(Some(Duration::from_secs(10)))
            .timeout_per_read(Some(Duration::from_secs(60)))
            .build();
        if offset > 0 {
            request = request.header("Range", format!("bytes={offset}-"));
        }
        let response = match request.call() {
            // `offset` is at or past the end: the checksum decides whether the file is complete.
            Err(ureq::Error::StatusCode(416)) if offset > 0 => return Ok(()),
            response => response?,
        };
        // A server may ignore the range, and send the whole file.
        if response.status() != StatusCode::PARTIAL_CONTENT {
            offset = 0;
        }
        let body = response.into_body();
        let mut progress = DownloadProgress {
            url,
            received_bytes: offset,
            total_bytes: (body.content_length()).map(|length| length.saturating_add(offset)),
        };
        self.verify_lock()?;
        let mut file = (File::options().write(true).create(true))
            .truncate(offset == 0)
            .open(self.partial_path)?;
        file.seek(io::SeekFrom::Start(offset))?;
        let mut body = body.into_reader().take(MAX_BYTES.saturating_sub(offset));
        let mut buffer = vec![0; BUFFER_BYTES];
        while let count @ 1.. = body.read(&mut buffer)? {
            self.verify_lock()?;
            file.write_all(&buffer[..count])?;
            progress.received_bytes += count as u64;
            (self.report_progress)(progress);
        }
        Ok(file.sync_all()?)
    }

    fn get_partial_size(&self) -> u64 {
        (self.partial_path.metadata()).map_or(0, |metadata| metadata.len())
    }

    fn verify_lock(&self) -> io::Result<()> {
        self.lock.verify_ownership().map_err(io::Error::other)
    }
}

/// Whether a retry may succeed. An unreachable host counts only if the download `has_progressed`,
/// so that a node with no network fails at once.
fn is_transient(error: &ureq::Error, has_progressed: bool) -> bool {
    use io::ErrorKind::*;
    use ureq::Timeout::{Connect, Resolve};
    match error {
        ureq::Error::StatusCode(status) => matches!(status, 408 | 429 | 500 | 502..=504),
        ureq::Error::Timeout(Resolve | Connect) => has_progressed,
        ureq::Error::Timeout(_) => true,
        ureq::Error::Io(error) => match error.kind() {
            ConnectionReset | ConnectionAborted | BrokenPipe | UnexpectedEof | TimedOut => true,
            StorageFull | QuotaExceeded | PermissionDenied | ReadOnlyFilesystem => false,
            _ => has_progressed,
        },
        _ => has_progressed,
    }
}

fn compute_md5(path: &Path) -> io::Result<String> {
    let (mut file, mut digest) = (File::open(path)?, Md5::new());
    let mut buffer = vec![0; BUFFER_BYTES];
    while let count @ 1.. = file.read(&mut buffer)? {
        digest.update(&buffer[..count]);
    }
    let checksum = u128::from_be_bytes(digest.finalize().into());
    Ok(format!("{checksum:032x}"))
}

/// Stages the entries first, so that a directory in the cache is always complete.
fn unpack_archive(archive: &Path, directory: &Path) -> Result<()> {
    let staging = StagingDirectory::new(directory)?;
    let file = File::open(archive).map_err(FileError::wrap_read_error(archive))?;
    let unpack = || {
        tar::Archive::new(GzDecoder::new(file)).unpack(staging.get_path())?;
        let entries = staging.get_path().read_dir()?;
        (entries.map(|entry| Ok(entry?.file_name()))).collect::<io::Result<Vec<_>>>()
    };
    let names = unpack().map_err(|cause| {
        DataError::from_problem(archive, format!("cannot unpack it ({cause}); remove it"))
    })?;
    Ok(staging.commit_entries((names.iter()).filter(|name| !directory.join(name).exists()))?)
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::net::TcpListener;
    use std::sync::mpsc::{self, Receiver};

    use flate2::write::GzEncoder;

    use super::*;
    use crate::data::{Source, Split};
    use crate::network::Shape;

    /// A status, a `Content-Length`, and the part of the body that is sent.
    type Response = (u16, usize, Vec<u8>);

    /// Serves one response per request on loopback. Returns the URL, and each `Range` header.
    fn serve_responses(responses: Vec<Response>) -> (String, Receiver<Option<String>>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let base_url = format!("http://{}", listener.local_addr().unwrap());
        let (sender, ranges) = mpsc::channel();
        thread::spawn(move || {
            for (status, length, body) in responses {
                let (mut stream, _) = listener.accept().unwrap();
                let lines = BufReader::new(&stream).lines().map(Result::unwrap);
                let headers = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
                let range = headers.iter().find_map(|line| line.strip_prefix("range: "));
                sender.send(range.map(String::from)).ok();
                let head = format!("HTTP/1.1 {status} X\r\nContent-Length: {length}\r\n\r\n");
                stream.write_all(head.as_bytes()).unwrap();
                stream.write_all(&body).unwrap();
            }
        });
        (base_url, ranges)
    }

    fn serve_response(status: u16, body: Vec<u8>) -> String {
        serve_responses(vec![(status, body.len(), body)]).0
    }

    fn create_archive() -> (Vec<u8>, String) {
        let mut builder = tar::Builder::new(GzEncoder::new(Vec::new(), Default::default()));
        let mut header = tar::Header::new_gnu();
        header.set_size(3074);
        header.set_mode(0o644);
        let (name, record) = ("cifar-100-binary/train.bin", &[7; 3074][..]);
        builder.append_data(&mut header, name, record).unwrap();
        let bytes = builder.into_inner().unwrap().finish().unwrap();
        let checksum = u128::from_be_bytes(Md5::digest(&bytes).into());
        (bytes, format!("{checksum:032x}"))
    }

    fn open_mock_dataset(base_url: &str, checksum: &str, cache: &Path) -> Result<Source> {
        let dataset = PublishedDataset {
            name: "set",
            base_url,
            file_names: &["set.tar.gz"],
            checksums: &[checksum],
        };
        Source::open_cached_dataset(&dataset, cache, &mut |_| {})
    }

    #[test]
    fn downloads_once_then_reads_cache() {
        let (bytes, checksum) = create_archive();
        let (base_url, cache) = (serve_response(200, bytes), tempfile::tempdir().unwrap());
        for _ in 0..2 {
            let source = open_mock_dataset(&base_url, &checksum, cache.path()).unwrap();
            let images = source.open(Split::Train, Shape::new(3, 32, 32), None);
            assert_eq!(images.unwrap().get_labels(), [7]);
        }
    }

    #[test]
    fn discards_download_with_wrong_checksum() {
        let (mut bytes, checksum) = create_archive();
        bytes[40] ^= 1;
        let cache = tempfile::tempdir().unwrap();
        let result = open_mock_dataset(&serve_response(200, bytes), &checksum, cache.path());
        let error = result.unwrap_err().to_string();
        assert!(error.contains(&format!("not {checksum}")), "{error}");
        assert_eq!(cache.path().read_dir().unwrap().count(), 0);
    }

    #[test]
    fn retries_and_resumes_from_the_received_offset() {
        let (bytes, checksum) = create_archive();
        let length = bytes.len();
        let (base_url, ranges) = serve_responses(vec![
            (200, length, bytes[..20].into()),
            (503, 0, Vec::new()),
            // This server ignores the range.
            (200, length, bytes[..30].into()),
            (206, length - 30, bytes[30..].into()),
        ]);
        let cache = tempfile::tempdir().unwrap();
        open_mock_dataset(&base_url, &checksum, cache.path()).unwrap();
        let expected = [None, Some(20), Some(20), Some(30)];
        let expected = expected.map(|offset| offset.map(|offset| format!("bytes={offset}-")));
        assert_eq!(Vec::from_iter(ranges), expected);
    }

    #[test]
    fn resumes_an_earlier_partial_file_and_replaces_a_corrupt_one() {
        let (bytes, checksum) = create_archive();
        let length = bytes.len();
        let remainder = (206, length - 20, bytes[20..].to_vec());
        for (partial, responses) in [
            (&bytes[..20], vec![remainder.clone()]),
            (&bytes[..], vec![(416, 0, Vec::new())]),
            (&[0; 20], vec![remainder, (200, length, bytes.clone())]),
        ] {
            let cache = tempfile::tempdir().unwrap();
            fs::write(cache.path().join(".set.tar.gz.download"), partial).unwrap();
            open_mock_dataset(&serve_responses(responses).0, &checksum, cache.path()).unwrap();
            assert_eq!(fs::read(cache.path().join("set.tar.gz")).unwrap(), bytes);
        }
    }

    #[test]
    fn downloads_once_for_concurrent_callers() {
        let (bytes, checksum) = create_archive();
        let (base_url, cache) = (serve_response(200, bytes), tempfile::tempdir().unwrap());
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| open_mock_dataset(&base_url, &checksum, cache.path()).unwrap());
            }
        });
    }

    #[test]
    fn accepts_manually_copied_archive_after_failed_download() {
        let (bytes, checksum) = create_archive();
        let base_url = serve_response(404, Vec::new());
        let cache = tempfile::tempdir().unwrap();
        let error = open_mock_dataset(&base_url, &checksum, cache.path()).unwrap_err();
        let expected = format!("Put set.tar.gz in {}", cache.path().display());
        assert!(error.to_string().contains(&expected), "{error}");
        fs::write(cache.path().join("set.tar.gz"), bytes).unwrap();
        open_mock_dataset(&base_url, &checksum, cache.path()).unwrap();
    }
}
