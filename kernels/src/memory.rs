//! How much of the machine's memory this process may use.

use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use crate::{Error, Result};

fn system() -> Option<System> {
    System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram())).ok()
}

/// The machine's memory in bytes, or its container's limit. It is 0 on a system that does not tell.
pub fn total() -> u64 {
    let Some(system) = system() else { return 0 };
    system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory).min(system.total_memory())
}

/// The bytes that can be had without swapping, if the system tells. A container's page cache counts as free.
pub fn available() -> Option<u64> {
    let system = system()?;
    let container = system.cgroup_limits().map(|limits| limits.total_memory.saturating_sub(limits.rss));
    Some(container.unwrap_or(u64::MAX).min(system.available_memory()))
}

/// Refuses `needed` bytes for `device` if they cannot be had.
pub fn require(device: &str, needed: u64) -> Result<()> {
    match available() {
        Some(available) if needed > available => Err(Error::OutOfMemory { device: device.into(), needed, available }),
        _ => Ok(()),
    }
}
