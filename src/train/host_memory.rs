use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};

/// Returns the machine's memory in bytes, or the limit of its container or Slurm job. Memory in
/// use is not subtracted, so that whether a network fits does not depend on other processes.
pub fn get_host_memory() -> u64 {
    let Ok(mut system) = System::new() else {
        return u64::MAX;
    };
    system.refresh_memory();
    // A Slurm job's limit is on its own cgroup, which `System::cgroup_limits` does not read.
    let pid = Pid::from_u32(std::process::id());
    let processes = ProcessesToUpdate::Some(&[pid]);
    system.refresh_processes_specifics(processes, false, ProcessRefreshKind::nothing());
    let limits = system.process(pid).and_then(Process::cgroup_limits);
    limits.map_or(system.total_memory(), |limits| limits.total_memory)
}
