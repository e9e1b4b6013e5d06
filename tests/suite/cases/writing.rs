//! Locks, atomic writes and protected inputs.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::Stdio;
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, SystemTime};

use netc::internals::files::{self, FileError, Lock, StagingDirectory};

use crate::sandbox::Sandbox;

/// The token of a process on another host.
const REMOTE_TOKEN: &str = "abc-1-1-0";

fn list_names(directory: &Path) -> Vec<String> {
    let entries = directory.read_dir().unwrap();
    let mut names =
        Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
}

fn set_age(path: &Path, age: Duration) {
    let file = File::options().write(true).open(path).unwrap();
    file.set_modified(SystemTime::now() - age).unwrap();
}

#[test]
fn writes_complete_file_with_overlapping_writers() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("x".repeat(255));
    files::write_atomically::<FileError>(&path, |outer| {
        outer
            .write_all(b"outer ")
            .and_then(|()| outer.flush())
            .unwrap();
        files::write_bytes(&path, "a longer inner file")?;
        outer
            .write_all(b"file")
            .map_err(FileError::wrap_write_error(&path))
    })
    .unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), "outer file");
    assert_eq!(list_names(directory.path()).len(), 1);
}

#[test]
fn removes_only_abandoned_temporary_files() {
    let sandbox = Sandbox::new();
    let [abandoned, in_use] = [1, 2].map(|pid| format!("out/.netc-partial-abc-{pid}-1-0"));
    sandbox.write_file(&abandoned, "");
    sandbox.write_file(&in_use, "");
    set_age(&sandbox.get_path(&abandoned), Duration::from_hours(2));
    let staging = StagingDirectory::new(&sandbox.get_path("out")).unwrap();
    assert!(!sandbox.get_path(&abandoned).exists());
    fs::write(staging.get_path().join("a.txt"), "staged").unwrap();
    sandbox.assert_success("draw small.net -o out/small.svg");
    staging.commit_entries(["a.txt"]).unwrap();
    assert_eq!(
        list_names(&sandbox.get_path("out")),
        [".netc-partial-abc-2-1-0", "a.txt", "small.svg"]
    );
}

#[test]
fn holds_lock_until_drop_and_ignores_copied_owner_file() {
    let sandbox = Sandbox::new();
    let [original, copy] = ["original", "copy"].map(|name| sandbox.get_path(name));
    files::create_directory(&original).unwrap();
    let lock = Lock::acquire_exclusive(&original, "run").unwrap();
    assert!(
        Lock::try_acquire_exclusive(&original, "run")
            .unwrap()
            .is_none()
    );
    sandbox.write_file("copy/.run.owner", sandbox.read_file("original/.run.owner"));
    assert!(Lock::try_acquire_exclusive(&copy, "run").unwrap().is_some());
    drop(lock);
    assert_eq!(list_names(&original), [""; 0]);
}

#[test]
fn acquires_lock_of_killed_process_and_removes_its_files() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.create_command("train small.net --limit 32 --epochs 100000 -o run");
    let mut child = (command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn())
    .unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("Training")));
    let directory = sandbox.get_path("run");
    let is_refused = Lock::try_acquire_exclusive(&directory, "run")
        .unwrap()
        .is_none();
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(is_refused);
    let owner = sandbox.read_text("run/.run.owner");
    let temporary_name = format!("run/.netc-partial-{}", owner.lines().next().unwrap());
    sandbox.write_file(&temporary_name, "");
    assert!(
        Lock::try_acquire_exclusive(&directory, "run")
            .unwrap()
            .is_some()
    );
    assert!(!sandbox.get_path(&temporary_name).exists());
}

#[test]
fn respects_remote_lock_with_heartbeats() {
    let sandbox = Sandbox::new();
    let mut file = File::create(sandbox.get_path(".run.owner")).unwrap();
    file.write_all(REMOTE_TOKEN.as_bytes()).unwrap();
    thread::scope(|scope| {
        let contender =
            scope.spawn(|| Lock::try_acquire_exclusive(&sandbox.get_path(""), "run").unwrap());
        while !contender.is_finished() {
            file.set_modified(SystemTime::now()).unwrap();
            thread::sleep(Duration::from_millis(2));
        }
        assert!(contender.join().unwrap().is_none());
    });
}

#[test]
fn grants_stale_remote_lock_to_one_contender() {
    let sandbox = Sandbox::new();
    for _ in 0..10 {
        sandbox.write_file(".run.owner", REMOTE_TOKEN);
        set_age(&sandbox.get_path(".run.owner"), Duration::from_mins(2));
        let (barrier, holder_count) = (Barrier::new(4), AtomicUsize::new(0));
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    barrier.wait();
                    let lock = Lock::try_acquire_exclusive(&sandbox.get_path(""), "run");
                    barrier.wait();
                    holder_count.fetch_add(lock.unwrap().iter().count(), Ordering::Relaxed);
                });
            }
        });
        assert_eq!(holder_count.into_inner(), 1);
    }
}

#[test]
fn detects_takeover_and_preserves_new_owner_file() {
    let sandbox = Sandbox::new();
    let lock = Lock::acquire_exclusive(&sandbox.get_path(""), "run").unwrap();
    lock.verify_ownership().unwrap();
    fs::remove_file(sandbox.get_path(".run.owner")).unwrap();
    sandbox.write_file(".run.owner", REMOTE_TOKEN);
    let error = lock.verify_ownership().unwrap_err().to_string();
    assert!(error.contains("no longer holds its lock"), "{error}");
    drop(lock);
    assert_eq!(sandbox.read_text(".run.owner"), REMOTE_TOKEN);
}

#[test]
fn rejects_output_path_that_is_an_input() {
    let sandbox = Sandbox::new();
    let network = sandbox.read_text("small.net");
    sandbox.write_file("network.dot", &network);
    sandbox.write_file("outer.net", "import \"network.dot\"");
    sandbox.write_file("flne.csv", "source,target,flne\nV1,V2,1\n");
    sandbox.write_file(
        "traced.net",
        format!("{network}let rows = table(\"flne.csv\")"),
    );
    fs::hard_link(sandbox.get_path("small.net"), sandbox.get_path("link.net")).unwrap();
    for arguments in [
        "draw network.dot -o network.dot",
        "draw small.net --against outer.net -o network.dot",
        "rewrite traced.net -o flne.csv --force",
        "rewrite small.net -o link.net --force",
        "rewrite small.net --pass match-parameters(\"outer.net\") -o network.dot --force",
    ] {
        sandbox.assert_failure(arguments, "is an input of this command");
    }
    let mut command = sandbox.create_command("rewrite -o small.net --force");
    command.stdin(File::open(sandbox.get_path("small.net")).unwrap());
    assert_eq!(command.output().unwrap().status.code(), Some(1));
    assert_eq!(sandbox.read_text("small.net"), network);
    sandbox.assert_failure("new small.net", "exists");
}
