//! One graph on one device.

use std::sync::Arc;

use super::kernel::Pipelines;
use super::memory::{Arena, Buffer, MemoryKind, Region};
use super::plan::{Planner, Scratch};
use super::weights::{self, VulkanWeights};
use super::{commands::Commands, context::Context, tuning::Tuning};
use crate::gpu::{Driver, Op, Pass, Ranking};
use crate::tune::{Knob, Settings};
use crate::{Graph, MAX_OUTPUTS, MAX_ROWS, Result, Segment, Widths};

pub struct VulkanDriver {
    context: Arc<Context>,
    planner: Planner,
    untuned: Tuning,
    pipelines: Pipelines,
    /// Work that has been started and not waited for.
    started: Vec<Commands>,
    weights: Arena,
    /// What new weights pass through, once some have.
    weight_staging: Option<Buffer>,
    /// By [`Scratch`].
    scratch: Arena,
    /// Where a selection leaves its results.
    rankings: Buffer,
    /// Where logits are read from. It is made when they are first asked for.
    logits: Option<Buffer>,
    /// Where rows of the residual stream pass to and from the processor, likewise.
    staging: Option<Buffer>,
}

/// A pass in one submission, or in several if it might otherwise alarm the driver's watchdog.
pub struct Recording {
    /// The first of them copies any `words` to the device.
    submissions: Vec<Commands>,
    words: Option<Buffer>,
}

impl VulkanDriver {
    pub fn load(context: &Arc<Context>, tuning: Tuning, graph: &Graph) -> Result<Self> {
        let mut arena = weights::allocate(context, graph)?;
        let mut staging = weights::staging(context, graph, &arena)?;
        weights::upload(context, graph, &mut arena, &mut staging)?;
        let addresses: Vec<_> = arena.regions.iter().map(|region| region.address).collect();
        let mut planner = Planner::new(graph, VulkanWeights::at(graph, &addresses)?, tuning);
        let scratch = zeroed(context, &planner.scratch_sizes())?;
        planner.scratch = scratch.regions.iter().map(|region| region.address).collect();
        Ok(Self {
            context: context.clone(),
            planner,
            untuned: tuning,
            pipelines: Pipelines::new(context)?,
            started: Vec::new(),
            weights: arena,
            weight_staging: None,
            scratch,
            rankings: Buffer::new(context, size_of::<[[Ranking; 2]; MAX_OUTPUTS]>() as u64, MemoryKind::Host)?,
            logits: None,
            staging: None,
        })
    }

    /// Where the logits of `rows` rows are on the device, and where they are to be copied.
    fn logit_regions(&mut self, rows: usize) -> Result<(Region, Region)> {
        let all = self.scratch.regions[Scratch::Logits as usize];
        let host = match &mut self.logits {
            Some(host) => host,
            none => none.insert(Buffer::new(&self.context, all.bytes, MemoryKind::Host)?),
        };
        Ok((all.part(0, (4 * rows * self.planner.logit_width()) as u64), host.all()))
    }

    /// The residual stream, and the buffer that its rows pass through.
    fn stage(&mut self) -> Result<(Region, &mut Buffer)> {
        let hidden = self.scratch.regions[Scratch::Hidden as usize];
        match &mut self.staging {
            Some(staging) => Ok((hidden, staging)),
            none => Ok((hidden, none.insert(Buffer::new(&self.context, hidden.bytes, MemoryKind::Host)?))),
        }
    }

    /// The contents of that buffer, once the device is idle.
    fn staged(&mut self, len: usize) -> Result<&mut [f32]> {
        self.wait()?;
        // SAFETY: the device is idle, and stays so while `self` is borrowed.
        Ok(&mut unsafe { self.stage()?.1.contents() }[..len])
    }

    /// Queues some commands, and does not wait for them.
    fn start(&mut self, record: impl FnOnce(&mut Commands)) -> Result<()> {
        let mut commands = Commands::begin(&self.context)?;
        record(&mut commands);
        commands.end()?;
        commands.submit().map(|_| self.started.push(commands))
    }
}

fn zeroed(context: &Arc<Context>, sizes: &[u64]) -> Result<Arena> {
    let arena = Arena::new(context, sizes, MemoryKind::Device)?;
    Commands::run(context, |commands| arena.regions.iter().for_each(|&region| commands.fill(region, 0)))?;
    Ok(arena)
}

impl Driver for VulkanDriver {
    type Recording = Recording;
    type Slab = Buffer;

    fn id(&self) -> String {
        self.context.adapter.info.id.clone()
    }

    fn widths(&self) -> Widths {
        self.planner.tuning.widths()
    }

    fn knobs(&self) -> Vec<Knob> {
        self.untuned.knobs()
    }

    fn tune(&mut self, settings: &Settings) {
        self.planner.tuning = self.untuned.with(settings);
    }

    fn variants(&self, ops: &[Op]) -> Vec<String> {
        self.planner.plan(ops, 0).iter().map(|it| format!("{:?} {}", it.kernel, it.threads)).collect()
    }

    fn tile_rows(&self, rows: usize) -> usize {
        self.planner.tile_rows(rows)
    }

    fn free_memory(&self) -> Result<u64> {
        Ok(self.context.free_memory())
    }

    fn allocate_slab(&mut self, bytes: usize) -> Result<Buffer> {
        let slab = Buffer::new(&self.context, bytes as u64, MemoryKind::Device)?;
        // Attention relies on unused slots being finite.
        self.start(|commands| commands.fill(slab.all(), 0))?;
        Ok(slab)
    }

    fn address(slab: &Buffer) -> u64 {
        slab.all().address
    }

    fn copy(&mut self, from: (&Buffer, usize), to: (&Buffer, usize), bytes: usize) -> Result<()> {
        let [from, to] = [from, to].map(|(slab, offset)| slab.all().part(offset as u64, bytes as u64));
        self.start(|commands| commands.copy(from, to))
    }

    fn record(&mut self, pass: &Pass, ops: &[Op]) -> Result<Recording> {
        let plan = self.planner.plan(ops, self.rankings.all().address);
        self.pipelines.prepare(&plan)?;
        let words = (pass.words() > 0).then(|| Buffer::new(&self.context, 4 * pass.words() as u64, MemoryKind::Host));
        let words = words.transpose()?;
        let (mut submissions, mut commands, mut work) = (Vec::new(), Commands::begin(&self.context)?, 0);
        let target = if let Pass::Forward { .. } = pass { Scratch::Step } else { Scratch::Picks };
        let mut inputs = Vec::from_iter(words.as_ref().map(|it| (it.all(), self.scratch.regions[target as usize])));
        if let Pass::Forward { bucket, given: true, .. } = pass {
            let (hidden, staging) = self.stage()?;
            inputs.push((staging.all().part(0, hidden.bytes / MAX_ROWS as u64 * bucket.rows as u64), hidden));
        }
        commands.copy_each(inputs);
        for dispatch in plan {
            if work > 0 && work + dispatch.work > self.planner.tuning.submission_work {
                submissions.push(std::mem::replace(&mut commands, Commands::begin(&self.context)?));
                work = 0;
            }
            commands.dispatch(&self.pipelines, &dispatch)?;
            work += dispatch.work;
        }
        if let Pass::Logits(layout) = pass {
            let (from, to) = self.logit_regions(layout.picks)?;
            commands.copy(from, to);
        }
        if let Pass::Forward { bucket, segment: Segment { hands_on: true, .. }, .. } = pass {
            let (hidden, staging) = self.stage()?;
            commands.copy(hidden.part(0, hidden.bytes / MAX_ROWS as u64 * bucket.rows as u64), staging.all());
        }
        submissions.push(commands);
        submissions.iter_mut().try_for_each(Commands::end)?;
        Ok(Recording { submissions, words })
    }

    fn launch(&mut self, recording: &mut Recording, words: &[u32]) -> Result<()> {
        if let Some(buffer) = &mut recording.words {
            recording.submissions[0].wait()?;
            // SAFETY: the one submission that reads the buffer has run.
            let staged = unsafe { buffer.contents() };
            staged[..words.len()].copy_from_slice(words);
        }
        recording.submissions.iter_mut().try_for_each(|commands| commands.submit().map(drop))
    }

    fn rankings(&mut self, picks: usize) -> Result<&[[Ranking; 2]]> {
        self.wait()?;
        // SAFETY: the device is idle, and stays so while `self` is borrowed.
        Ok(&unsafe { self.rankings.contents() }[..picks])
    }

    fn read_logits(&mut self, logits: &mut [f32]) -> Result<()> {
        self.wait()?;
        let host = self.logits.as_mut().expect("a pass for logits was recorded");
        // SAFETY: the device is idle.
        let padded = unsafe { host.contents::<f32>() }.chunks(self.planner.logit_width());
        for (row, padded) in logits.chunks_mut(self.planner.vocab).zip(padded) {
            row.copy_from_slice(&padded[..row.len()]);
        }
        Ok(())
    }

    fn write_hidden(&mut self, values: &[f32]) -> Result<()> {
        self.staged(values.len()).map(|staged| staged.copy_from_slice(values))
    }

    fn read_hidden(&mut self, first: usize, values: &mut [f32]) -> Result<()> {
        let (hidden, staging) = self.stage()?;
        let (from, to) = (hidden.part(4 * first as u64, 4 * values.len() as u64), staging.all());
        self.start(|commands| commands.copy(from, to))?;
        self.hand_on(values)
    }

    fn hand_on(&mut self, values: &mut [f32]) -> Result<()> {
        self.staged(values.len()).map(|staged| values.copy_from_slice(staged))
    }

    fn replace_weights(&mut self, graph: &Graph) -> Result<()> {
        let staging = match &mut self.weight_staging {
            Some(staging) => staging,
            none => none.insert(weights::staging(&self.context, graph, &self.weights)?),
        };
        weights::upload(&self.context, graph, &mut self.weights, staging)
    }

    fn wait(&mut self) -> Result<()> {
        self.context.wait_idle().map(|()| self.started.clear())
    }
}
