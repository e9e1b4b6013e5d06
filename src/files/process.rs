//! Identifies the process that created a file, so that others can tell whether it has exited.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fs, process};

use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessStatus};
use sysinfo::{ProcessesToUpdate, System, UpdateKind};
use twox_hash::XxHash3_64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProcessId {
    /// A hash that is equal for processes that see each other under the same `pid`.
    namespace: u64,
    pid: u32,
    /// Distinguishes processes that reuse a `pid`.
    start_time: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    Running,
    Exited,
    /// The process table cannot tell, as for a process on another host or in another container.
    Unknown,
}

static CURRENT: LazyLock<ProcessId> = LazyLock::new(|| {
    let pid = process::id();
    let details = query_process(pid, |process| {
        (process.start_time(), process.user_id().cloned())
    });
    let (start_time, user) = details.unzip();
    // The user is included because `hidepid` hides other users' processes. Without a process
    // table, `pid` makes the namespace private.
    let namespace = (
        System::host_name().ok(),
        fs::read_to_string("/proc/sys/kernel/random/boot_id").ok(),
        fs::read_link("/proc/self/ns/pid").ok(),
        user.ok_or(pid),
    );
    ProcessId {
        namespace: XxHash3_64::oneshot(format!("{namespace:?}").as_bytes()),
        pid,
        start_time: start_time.unwrap_or(0),
    }
});

impl ProcessId {
    /// Returns a token that no other call returns, in any process on any host.
    pub fn create_token() -> String {
        static TOKEN_COUNT: AtomicU64 = AtomicU64::new(0);
        let index = TOKEN_COUNT.fetch_add(1, Ordering::Relaxed);
        let (namespace, pid, start_time) = (CURRENT.namespace, CURRENT.pid, CURRENT.start_time);
        format!("{namespace:x}-{pid}-{start_time}-{index}")
    }

    /// The creator of the [token](Self::create_token) that `text` starts with.
    pub fn parse_token(text: &str) -> Option<Self> {
        let mut fields = text.split('-');
        let id = Self {
            namespace: u64::from_str_radix(fields.next()?, 16).ok()?,
            pid: fields.next()?.parse().ok()?,
            start_time: fields.next()?.parse().ok()?,
        };
        // Without the index that follows, the token may be only partly written.
        fields.next().map(|_| id)
    }

    pub fn query_liveness(self) -> Liveness {
        if self == *CURRENT {
            return Liveness::Running;
        }
        if self.namespace != CURRENT.namespace {
            return Liveness::Unknown;
        }
        match query_process(self.pid, |process| (process.status(), process.start_time())) {
            None | Some((ProcessStatus::Zombie | ProcessStatus::Dead, _)) => Liveness::Exited,
            Some((_, start_time)) if start_time == self.start_time => Liveness::Running,
            // Either `pid` was reused, or the system clock was set.
            Some(_) => Liveness::Unknown,
        }
    }
}

fn query_process<T>(pid: u32, read_details: impl FnOnce(&Process) -> T) -> Option<T> {
    let pid = Pid::from_u32(pid);
    let details = ProcessRefreshKind::nothing().without_tasks();
    let details = details.with_user(UpdateKind::Always);
    let mut system = System::new().ok()?;
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), true, details);
    system.process(pid).map(read_details)
}
