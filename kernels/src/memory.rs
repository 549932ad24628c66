//! How much of the machine's memory this process may use.

use sysinfo::{CGroupLimits, MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, RefreshKind, System};

use crate::{Error, Result};

fn system() -> Option<System> {
    System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram())).ok()
}

/// The limits of this process's own control group, which under Slurm or systemd is not the root one.
fn group_limits(system: &mut System) -> Option<CGroupLimits> {
    let pid = sysinfo::get_current_pid().ok()?;
    let nothing = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, nothing);
    system.process(pid)?.cgroup_limits()
}

/// The machine's memory in bytes, or its container's limit. It is 0 on a system that does not tell.
pub fn total() -> u64 {
    let Some(mut system) = system() else { return 0 };
    group_limits(&mut system).map_or(u64::MAX, |limits| limits.total_memory).min(system.total_memory())
}

/// The bytes that can be had without swapping, if the system tells. A container's page cache counts as free.
pub fn available() -> Option<u64> {
    let mut system = system()?;
    let container = group_limits(&mut system).map(|limits| limits.total_memory.saturating_sub(limits.rss));
    Some(container.unwrap_or(u64::MAX).min(system.available_memory()))
}

/// Refuses `needed` bytes for `device` if they cannot be had.
pub fn require(device: &str, needed: u64) -> Result<()> {
    match available() {
        Some(available) if needed > available => Err(Error::OutOfMemory { device: device.into(), needed, available }),
        _ => Ok(()),
    }
}
