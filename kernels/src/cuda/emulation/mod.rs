//! A card made of the kernels' own sources, built for the host. It takes the same launches as a real one.

use std::ffi::c_char;
use std::process::Command;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::{env, io, ptr};

use super::args::{Kernel, Launch};
use super::card::{Address, CudaQueue};
use super::driver::{self, CudaDriver};
use crate::tower::{Encoder, Tower};
use crate::{Device, DeviceInfo, DeviceKind, Error, Graph, Result, Stage};

/// The twin of the struct in `library.cpp`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Allocation {
    address: u64,
    bytes: usize,
}

/// The twin of `Launch` in `library.cpp`.
#[repr(C)]
struct HostLaunch {
    name: *const c_char,
    grid: [u32; 3],
    threads: u32,
    shared_bytes: u32,
    descending: bool,
    args: *const u8,
    args_bytes: usize,
    written: *const Allocation,
    written_count: usize,
}

/// The functions of `library.cpp`.
struct Library {
    allocate: unsafe extern "C" fn(usize) -> u64,
    release: unsafe extern "C" fn(Allocation),
    /// The library runs one launch at a time.
    run: Mutex<unsafe extern "C" fn(&HostLaunch)>,
    _code: libloading::Library,
}

/// `None` without a C++ compiler.
static LIBRARY: LazyLock<Option<Library>> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("kernels.so");
    let compiled = Command::new(env::var_os("CXX").unwrap_or("c++".into()))
        .args(["-std=c++17", "-O1", "-march=native", "-shared", "-fPIC", "-fno-semantic-interposition"])
        // Kernels reinterpret memory freely, and a fortified longjmp refuses to change stacks.
        .args(["-fno-strict-aliasing", "-U_FORTIFY_SOURCE"])
        // A card faults on a misaligned access, so the host must too.
        .args(["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error", "-o"])
        .args([path.as_os_str(), concat!(env!("CARGO_MANIFEST_DIR"), "/src/cuda/emulation/library.cpp").as_ref()])
        .output();
    let output = match compiled {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
        other => other.unwrap(),
    };
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    // SAFETY: the library is our own, and the types are those of its functions.
    unsafe {
        let code = libloading::Library::new(path).unwrap();
        Some(Library {
            allocate: *code.get(b"allocate").unwrap(),
            release: *code.get(b"release").unwrap(),
            run: Mutex::new(*code.get(b"run").unwrap()),
            _code: code,
        })
    }
});

/// The order in which blocks, warps and lanes run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunOrder {
    Ascending,
    Descending,
}

#[derive(Clone, Copy)]
pub struct Emulated {
    library: &'static Library,
    order: RunOrder,
    /// Decides how work is divided, and so which kernels run.
    multiprocessors: usize,
    /// The bytes that each loaded graph may allocate.
    pub memory: u64,
}

impl Emulated {
    /// `None`, with a message, where there is no C++ compiler and this is not CI.
    pub fn new(order: RunOrder, multiprocessors: usize) -> Option<Self> {
        if LIBRARY.is_none() {
            assert!(env::var_os("CI").is_none(), "emulating CUDA needs a C++ compiler");
            eprintln!("skipped: emulating CUDA needs a C++ compiler");
        }
        Some(Self { library: LIBRARY.as_ref()?, order, multiprocessors, memory: 1 << 30 })
    }

    pub fn queue(&self) -> EmulatedQueue {
        EmulatedQueue { device: *self, allocations: Mutex::default() }
    }
}

impl Device for Emulated {
    fn info(&self) -> DeviceInfo {
        DeviceInfo {
            id: "cuda:emulated".into(),
            name: "emulated".into(),
            kind: DeviceKind::Software,
            memory: self.memory,
        }
    }

    fn load(&self, graph: &Graph) -> Result<Box<dyn Stage>> {
        CudaDriver::backend(self.queue(), graph)
    }

    fn load_tower(&self, tower: &Tower) -> Result<Box<dyn Encoder>> {
        super::tower::load(self.queue(), tower)
    }

    fn bandwidth(&self) -> Result<f64> {
        driver::bandwidth(self.queue(), 1 << 16)
    }
}

/// A queue that does everything at once, in the host's memory.
pub struct EmulatedQueue {
    device: Emulated,
    allocations: Mutex<Vec<(Allocation, WrittenBy)>>,
}

/// Who fills an allocation.
#[derive(Clone, Copy, PartialEq, Eq)]
enum WrittenBy {
    Host,
    Kernels,
}

impl CudaQueue for EmulatedQueue {
    type Recording = Vec<Launch>;

    fn id(&self) -> String {
        self.device.info().id
    }

    fn multiprocessors(&self) -> usize {
        self.device.multiprocessors
    }

    fn free_bytes(&self) -> Result<u64> {
        Ok(self.device.memory
            - self.allocations.lock().unwrap().iter().map(|(memory, _)| memory.bytes as u64).sum::<u64>())
    }

    fn allocate(&self, bytes: usize) -> Result<Address> {
        let (needed, available) = (bytes as u64, self.free_bytes()?);
        if needed > available {
            return Err(Error::OutOfMemory { device: self.id(), needed, available });
        }
        // SAFETY: any size will do.
        let address = unsafe { (self.device.library.allocate)(bytes) };
        self.allocations.lock().unwrap().push((Allocation { address, bytes }, WrittenBy::Kernels));
        Ok(Address(address))
    }

    unsafe fn free(&self, address: Address) {
        for (memory, _) in self.allocations.lock().unwrap().extract_if(.., |(memory, _)| memory.address == address.0) {
            // SAFETY: this is what `allocate` returned for that size.
            unsafe { (self.device.library.release)(memory) }
        }
    }

    unsafe fn zero(&self, to: Address, bytes: usize) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { ptr::write_bytes(to.0 as *mut u8, 0, bytes) };
        Ok(())
    }

    unsafe fn upload(&self, to: Address, bytes: &[u8]) -> Result<()> {
        let holds = |memory: &Allocation| (memory.address..memory.address + memory.bytes as u64).contains(&to.0);
        self.allocations.lock().unwrap().iter_mut().find(|(memory, _)| holds(memory)).unwrap().1 = WrittenBy::Host;
        // SAFETY: the caller's contract.
        unsafe { self.copy(Address(bytes.as_ptr() as u64), to, bytes.len()) }
    }

    unsafe fn download(&self, from: Address, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { self.copy(from, Address(bytes.as_mut_ptr() as u64), bytes.len()) }
    }

    unsafe fn copy(&self, from: Address, to: Address, bytes: usize) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { ptr::copy(from.0 as *const u8, to.0 as *mut u8, bytes) };
        Ok(())
    }

    fn record(&self, launches: Vec<Launch>, _overlap: bool) -> Result<Vec<Launch>> {
        Ok(launches)
    }

    unsafe fn replay(&self, launches: &Vec<Launch>) -> Result<()> {
        let allocations = self.allocations.lock().unwrap();
        let written: Vec<_> =
            allocations.iter().filter(|(_, by)| *by == WrittenBy::Kernels).map(|(memory, _)| *memory).collect();
        let run = self.device.library.run.lock().unwrap_or_else(PoisonError::into_inner);
        for &Launch { kernel, grid, threads, shared_bytes, ref args } in launches {
            let launch = HostLaunch {
                name: Kernel::NAMES[kernel as usize].as_ptr(),
                grid,
                threads,
                shared_bytes,
                descending: self.device.order == RunOrder::Descending,
                args: args.as_ptr(),
                args_bytes: args.len(),
                written: written.as_ptr(),
                written_count: written.len(),
            };
            // SAFETY: the caller's contract, and the lock is held.
            unsafe { run(&launch) };
        }
        Ok(())
    }

    fn wait(&self) -> Result<()> {
        Ok(())
    }
}
