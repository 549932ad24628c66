//! Times one feed-forward network on the CPU and on a GPU. Those networks are most of a prompt's work.

use std::time::Instant;

use super::guest::Guest;
use super::{Ends, slice};
use crate::tune::Settings;
use crate::{Device, Error, Graph, MAX_ROWS, Result};

/// The first round also compiles kernels and touches memory.
const ROUNDS: usize = 4;

/// A narrower step decodes or checks a draft, and reads few of a mixture's experts.
const LEAST_VISIT_ROWS: usize = 33;

/// The least seconds that each part took.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Race {
    /// For [`MAX_ROWS`] rows.
    pub cpu: f64,
    /// The same, with the rows' way there and back.
    pub gpu: f64,
    /// Sending the weights to the GPU.
    pub upload: f64,
}

impl Race {
    /// Runs the first network of `graph`.
    pub fn run(graph: &Graph, cpu: &dyn Device, gpu: &dyn Device, settings: &Settings) -> Result<Self> {
        let network = graph.layers.iter().find_map(|layer| layer.halves()[1]);
        let network =
            slice(graph, [network.ok_or(Error::Shape("a model needs a feed-forward network".into()))?], Ends::NEITHER);
        let mut rng = fastrand::Rng::with_seed(1);
        let rows: Vec<f32> = (0..MAX_ROWS * graph.hidden).map(|_| rng.f32() - 0.5).collect();
        let mut on_gpu = gpu.load(&network)?;
        on_gpu.tune(settings)?;
        let (mut on_cpu, mut on_gpu) = (Guest::new(cpu.load(&network)?)?, Guest::new(on_gpu)?);
        let mut best = Self { cpu: f64::MAX, gpu: f64::MAX, upload: f64::MAX };
        for _ in 0..ROUNDS {
            let [mut a, mut b] = [rows.clone(), rows.clone()];
            let cpu = seconds(|| on_cpu.run(MAX_ROWS, &mut a))?;
            // A GPU may still be receiving when the call returns, so the upload is timed with the run after it.
            let both = seconds(|| on_gpu.receive(&network).and_then(|()| on_gpu.run(MAX_ROWS, &mut b)))?;
            let gpu = seconds(|| on_gpu.run(MAX_ROWS, &mut b))?;
            best = Self { cpu: best.cpu.min(cpu), gpu: best.gpu.min(gpu), upload: best.upload.min(both) };
        }
        Ok(Self { upload: (best.upload - best.gpu).max(0.0), ..best })
    }

    /// The rows from which sending a network to the GPU is quicker than running it on the CPU, if a wide step gains a
    /// quarter by that. A smaller gain is not worth the GPU's memory.
    pub fn visit_rows(&self) -> Option<usize> {
        let rows = (MAX_ROWS as f64 * self.upload / (self.cpu - self.gpu)).ceil() as usize;
        (self.upload + self.gpu < 0.75 * self.cpu).then_some(rows.max(LEAST_VISIT_ROWS))
    }
}

fn seconds(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work().map(|()| start.elapsed().as_secs_f64())
}
