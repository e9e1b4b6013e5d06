//! The memory limit of a job's own cgroup, such as Slurm sets.

use std::process::Command;

use crate::sandbox::Sandbox;

/// Hides the real cgroups in a private mount namespace, behind a tree in which only this process's
/// cgroup has a limit, of `$1` bytes. The other arguments are the command to run.
const SCRIPT: &str = r#"
set -e
mount -t tmpfs none /sys/fs/cgroup
v1=$(sed -n 's/^[0-9]*:memory:/\/memory/p' /proc/self/cgroup)
directory=/sys/fs/cgroup${v1:-$(sed -n 's/^0:://p' /proc/self/cgroup)}
directory=${directory%/} limit=$1
mkdir -p "$directory"
while [ "$directory" != /sys/fs ]; do
  echo "$limit" | tee "$directory/memory.max" >"$directory/memory.limit_in_bytes"
  echo 0 | tee "$directory/memory.current" >"$directory/memory.usage_in_bytes"
  printf 'anon 0\ntotal_rss 0\n' >"$directory/memory.stat"
  directory=${directory%/*} limit=9223372036854771712
done
shift
exec "$@"
"#;

#[test]
#[ignore = "needs Linux's unshare"]
fn rejects_step_over_cgroup_limit() {
    let sandbox = Sandbox::new();
    for (limit, is_refused) in [("1000000", true), ("1000000000", false)] {
        let output = Command::new("unshare")
            .args([
                "--map-root-user",
                "--mount",
                "sh",
                "-c",
                SCRIPT,
                "sh",
                limit,
            ])
            .args([env!("CARGO_BIN_EXE_netc"), "bench"])
            .arg(sandbox.get_path("small.net"))
            .args(["--device", "cpu", "--batch", "256", "--steps", "1"])
            .output()
            .unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.success(), !is_refused, "{errors}");
        assert_eq!(errors.contains("of memory"), is_refused, "{errors}");
    }
}
