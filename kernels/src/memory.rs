//! How much of the machine's memory this process may use.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use sysinfo::{CGroupLimits, MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, RefreshKind, System};

use crate::{Error, Result};

/// What weights and state leave free for the rest of the process, whose allocations would abort it if they failed.
const HEADROOM: u64 = 64 << 20;

/// The sum of all [`Promise`]s.
static PROMISED: AtomicU64 = AtomicU64::new(0);

/// Memory that is mapped but not yet written. The system counts it as free, and [`available`] does not.
pub(crate) struct Promise(u64);

impl Promise {
    pub fn new(bytes: u64) -> Self {
        PROMISED.fetch_add(bytes, Relaxed);
        Self(bytes)
    }

    /// Some of it has been written.
    pub fn redeem(&mut self, bytes: u64) {
        self.0 -= bytes;
        PROMISED.fetch_sub(bytes, Relaxed);
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        self.redeem(self.0);
    }
}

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

/// What the limits on this process's data and address space leave (`ulimit -d` and `ulimit -v`), if it has either.
#[cfg(target_os = "linux")]
pub fn below_process_limits() -> Option<u64> {
    let left = |(resource, field): (_, &str)| {
        let mut limit = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the pointer is to the struct that the call fills.
        if unsafe { libc::getrlimit64(resource, &mut limit) } != 0 || limit.rlim_cur == u64::MAX {
            return None;
        }
        let status = std::fs::read_to_string("/proc/self/status").ok()?;
        let used = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"))?;
        Some(limit.rlim_cur.saturating_sub(used.trim().parse::<u64>().ok()? << 10))
    };
    [(libc::RLIMIT_DATA, "VmData:"), (libc::RLIMIT_AS, "VmSize:")].into_iter().filter_map(left).min()
}

/// Only Linux is asked.
#[cfg(not(target_os = "linux"))]
pub fn below_process_limits() -> Option<u64> {
    None
}

/// The bytes that weights and state can have without swapping, if the system tells: the least that the machine, the
/// container and the process's limits leave, less some headroom. A container's page cache counts as free.
pub fn available() -> Option<u64> {
    let mut system = system();
    let container = system.as_mut().and_then(group_limits).map(|limits| limits.total_memory.saturating_sub(limits.rss));
    let machine = system.map(|system| system.available_memory());
    // The process's own limits count memory from when it is mapped.
    let unwritten = [machine, container].into_iter().flatten().map(|it| it.saturating_sub(PROMISED.load(Relaxed)));
    unwritten.chain(below_process_limits()).min().map(|it| it.saturating_sub(HEADROOM))
}

/// Refuses `needed` bytes for `device` if they cannot be had.
pub fn require(device: &str, needed: u64) -> Result<()> {
    match available() {
        Some(available) if needed > available => Err(Error::OutOfMemory { device: device.into(), needed, available }),
        _ => Ok(()),
    }
}

/// The error for `needed` bytes that the system has refused, whatever it says is free.
pub(crate) fn refused(device: &str, needed: usize) -> Error {
    let needed = needed as u64;
    Error::OutOfMemory { device: device.into(), needed, available: available().filter(|&it| it < needed).unwrap_or(0) }
}

/// A size that prints with three digits and a decimal unit, as in `4.72 MB`.
#[derive(Clone, Copy, Debug)]
pub struct Bytes(u64);

impl Bytes {
    /// Rounded down, for what is at hand.
    pub fn at_most(bytes: u64) -> Self {
        Self(bytes - bytes % Self::last_digit(bytes))
    }

    /// Rounded up, for what is needed. It never prints as a smaller size does with [`at_most`](Self::at_most).
    pub fn at_least(bytes: u64) -> Self {
        Self(bytes.checked_next_multiple_of(Self::last_digit(bytes)).unwrap_or(bytes))
    }

    fn last_digit(bytes: u64) -> u64 {
        10u64.pow(bytes.max(100).ilog10() - 2)
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = self.0.max(1).ilog10() as usize;
        let unit = ["bytes", "kB", "MB", "GB", "TB", "PB", "EB"][digits / 3];
        let decimals = if digits < 3 { 0 } else { 2 - digits % 3 };
        write!(f, "{:.decimals$} {unit}", self.0 as f64 / 1000f64.powi(digits as i32 / 3))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_legible_and_a_need_never_reads_as_what_is_free() {
        let cases = [
            (0, "0 bytes", "0 bytes"),
            (999, "999 bytes", "999 bytes"),
            (7_340_032, "7.34 MB", "7.35 MB"),
            (999_000_001, "999 MB", "1.00 GB"),
            (85_000_000_000, "85.0 GB", "85.0 GB"),
            (u64::MAX, "18.4 EB", "18.4 EB"),
        ];
        for (bytes, down, up) in cases {
            assert_eq!([Bytes::at_most(bytes), Bytes::at_least(bytes)].map(|size| size.to_string()), [down, up]);
        }
    }
}
