//! A card that exists only to be planned for.

use super::args::Launch;
use super::card::{Address, CudaQueue};
use super::driver::CudaDriver;
use crate::gpu::counts::{self, Counts, Plans};
use crate::gpu::{self, Op};
use crate::{Error, Graph, Result};

/// Counts the steps of `graph` as an H100 would run them. It needs no driver.
pub fn count(graph: &Graph) -> Result<Vec<Counts>> {
    let graph = gpu::convert(graph)?;
    counts::count(&graph, CudaDriver::new(Paper, &graph)?)
}

impl Plans for CudaDriver<Paper> {
    fn tile_rows(&self, _: usize) -> usize {
        self.attention.tile_rows
    }

    fn launches(&self, ops: &[Op]) -> usize {
        self.plan(ops).len()
    }
}

/// Its memory is endless and holds nothing.
struct Paper;

fn not_real<T>() -> Result<T> {
    Err(Error::Unavailable("a card on paper runs nothing".into()))
}

impl CudaQueue for Paper {
    type Recording = ();

    fn id(&self) -> String {
        "cuda".into()
    }

    fn multiprocessors(&self) -> usize {
        132
    }

    fn free_bytes(&self) -> Result<u64> {
        Ok(u64::MAX)
    }

    fn allocate(&self, _: usize) -> Result<Address> {
        Ok(Address::NULL)
    }

    unsafe fn free(&self, _: Address) {}

    unsafe fn zero(&self, _: Address, _: usize) -> Result<()> {
        Ok(())
    }

    unsafe fn upload(&self, _: Address, _: &[u8]) -> Result<()> {
        not_real()
    }

    unsafe fn download(&self, _: Address, _: &mut [u8]) -> Result<()> {
        not_real()
    }

    unsafe fn copy(&self, _: Address, _: Address, _: usize) -> Result<()> {
        not_real()
    }

    fn record(&self, _: Vec<Launch>, _: bool) -> Result<()> {
        not_real()
    }

    unsafe fn replay(&self, (): &()) -> Result<()> {
        not_real()
    }

    fn wait(&self) -> Result<()> {
        not_real()
    }
}
