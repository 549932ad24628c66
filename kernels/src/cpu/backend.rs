//! The forward pass, run as it is submitted.

use super::attend::{Attention, Preparation};
use super::buffer::{Buffer, Divided};
use super::head::Logits;
use super::isa::WithSimd;
use super::math::Simd;
use super::pool::Pool;
use super::project::{Effect, Norm, Projector};
use super::weights::Weights;
use crate::{
    Backend, BlockId, Candidate, Dims, Graph, Head, HeadRows, MAX_ROWS, MatrixId, Op, Pick, Result, Step, VectorId,
    Widths,
};

/// Loads a valid graph.
pub struct Load<'a> {
    pub graph: &'a Graph,
    pub pool: Pool,
}

impl WithSimd for Load<'_> {
    type Output = Result<Box<dyn Backend>>;

    fn run<S: Simd>(self, s: S) -> Self::Output {
        let Self { graph, mut pool } = self;
        let (dims, threads) = (graph.dims, pool.threads());
        let inner = dims.ffn.max(dims.q_width());
        let row_bytes = (dims.hidden + dims.q_width() + 2 * dims.kv_width() + 2 * inner) * size_of::<f32>();
        let working = MAX_ROWS * row_bytes + dims.block_bytes();
        crate::memory::require(super::ID, Weights::size(&graph.matrices).saturating_add(working as u64))?;

        let rows = |width: usize| Buffer::huge(MAX_ROWS * width);
        let weights = Weights::load(&graph.matrices, &mut pool)?;
        Ok(Box::new(Model {
            dims,
            ops: graph.ops.clone(),
            head: graph.head,
            norms: Norms { vectors: graph.vectors.clone(), eps: graph.norm_eps },
            projector: Projector::new(s, weights, inner.max(dims.hidden), threads)?,
            attention: Attention::new(s, dims, graph.rope.clone(), threads)?,
            logits: Logits::new(dims)?,
            logits_complete: false,
            rows: 0,
            hidden: rows(dims.hidden)?,
            queries: rows(dims.q_width())?,
            keys: rows(dims.kv_width())?,
            values: rows(dims.kv_width())?,
            inner: rows(inner)?,
            pool,
        }))
    }
}

struct Norms {
    vectors: Vec<Vec<f32>>,
    eps: f32,
}

impl Norms {
    fn get(&self, id: VectorId) -> Norm<'_> {
        Norm { weights: &self.vectors[id.0], eps: self.eps }
    }
}

struct Model<S> {
    dims: Dims,
    ops: Vec<Op>,
    head: Head,
    norms: Norms,
    pool: Pool,
    projector: Projector<S>,
    attention: Attention<S>,
    logits: Logits,
    logits_complete: bool,
    /// The rows in `hidden`: those of the step, and from its last attention on, its outputs.
    rows: usize,
    hidden: Buffer<f32>,
    queries: Buffer<f32>,
    keys: Buffer<f32>,
    values: Buffer<f32>,
    inner: Buffer<f32>,
}

impl<S: Simd> Model<S> {
    fn forward(&mut self, step: &Step) {
        let last_qkv = self.ops.iter().rposition(|op| matches!(op, Op::ProjectQkv { .. }));
        let mut inner_width = 0;
        self.rows = step.tokens().len();
        self.attention.begin(step);
        for index in 0..self.ops.len() {
            match self.ops[index] {
                Op::Embed { table } => self.embed(step, table),
                // After the last keys and values, nothing is wanted of a row that is no output.
                Op::ProjectQkv { norm, q, k, v } if Some(index) == last_qkv && step.outputs().len() < self.rows => {
                    self.encode_hidden(norm, &[k, v]);
                    self.projector.project(&mut self.pool, [(k, &mut self.keys), (v, &mut self.values)], Effect::Set);
                    self.keep_outputs(step);
                    if self.rows > 0 {
                        self.encode_hidden(norm, &[q]);
                        self.projector.project(&mut self.pool, [(q, &mut self.queries)], Effect::Set);
                    }
                }
                Op::ProjectQkv { norm, q, k, v } => {
                    self.encode_hidden(norm, &[q, k, v]);
                    let targets = [(q, &mut *self.queries), (k, &mut self.keys), (v, &mut self.values)];
                    self.projector.project(&mut self.pool, targets, Effect::Set);
                }
                Op::Attend { layer, qk_norm, rotates } => {
                    let (q_norm, k_norm) = qk_norm.map(|ids| (self.norms.get(ids.q), self.norms.get(ids.k))).unzip();
                    let [q, k] = [q_norm, k_norm].map(|norm| Preparation { norm, rotates });
                    self.attention.store(&mut self.pool, step, layer, [&self.keys, &self.values], k);
                    if self.rows == 0 {
                        return;
                    }
                    self.attention.attend(&mut self.pool, step, layer, &self.queries, q, &mut self.inner);
                    inner_width = self.dims.q_width();
                }
                Op::GateUp { norm, gate, up } => {
                    self.encode_hidden(norm, &[gate, up]);
                    self.projector.gate_up(&mut self.pool, gate, up, &mut self.inner);
                    inner_width = self.dims.ffn;
                }
                Op::ProjectAdd { matrix } => {
                    let inner = &self.inner[..self.rows * inner_width];
                    self.projector.encode(&mut self.pool, inner, inner_width, None, &[matrix]);
                    self.projector.project(&mut self.pool, [(matrix, &mut self.hidden)], Effect::Add);
                }
            }
        }
        if last_qkv.is_none() {
            self.keep_outputs(step);
        }
    }

    fn embed(&mut self, step: &Step, table: MatrixId) {
        let (width, weights) = (self.dims.hidden, &self.projector.weights);
        let hidden = Divided::new(&mut self.hidden);
        self.pool.run(&mut vec![(); self.pool.threads()], self.rows, |(), row| {
            // SAFETY: each task has a row of its own.
            weights.row(table, step.tokens()[row].index(), unsafe { hidden.part(row * width, width) });
        });
    }

    fn encode_hidden(&mut self, norm: VectorId, matrices: &[MatrixId]) {
        let (width, norm) = (self.dims.hidden, Some(self.norms.get(norm)));
        self.projector.encode(&mut self.pool, &self.hidden[..self.rows * width], width, norm, matrices);
    }

    fn keep_outputs(&mut self, step: &Step) {
        let width = self.dims.hidden;
        for (output, row) in step.outputs().iter().enumerate() {
            self.hidden.copy_within(row * width..(row + 1) * width, output * width);
        }
        self.rows = step.outputs().len();
        self.attention.ask(step.outputs().iter().copied());
    }

    /// Computes the logits that `picks` allow, or else all of them.
    fn compute_logits(&mut self, picks: Option<&[Pick<'_>]>) {
        if self.logits_complete {
            return;
        }
        match picks {
            Some(picks) => self.logits.want_allowed(picks),
            None => self.logits.want_all(self.rows),
        }
        let norm = self.norms.get(self.head.norm);
        self.logits.compute(&mut self.pool, &mut self.projector, &self.hidden, norm, self.head.matrix);
        self.logits_complete = picks.is_none();
    }
}

impl<S: Simd> Backend for Model<S> {
    fn widths(&self) -> Widths {
        Widths { prompt: 256, decode: 16, row_cost: S::ROW_COST }
    }

    fn free_memory(&self) -> Result<u64> {
        Ok(crate::memory::available().unwrap_or(u64::MAX))
    }

    fn allocate_block(&mut self, block: BlockId) -> Result<()> {
        self.attention.cache.allocate(block)
    }

    fn free_block(&mut self, block: BlockId) {
        self.attention.cache.free(block);
    }

    fn copy_block(&mut self, from: BlockId, to: BlockId) -> Result<()> {
        self.attention.cache.copy(from, to);
        Ok(())
    }

    fn submit(&mut self, step: &Step) -> Result<()> {
        self.logits_complete = false;
        self.forward(step);
        Ok(())
    }

    fn select(&mut self, picks: &[Pick<'_>], head: HeadRows) -> Result<Vec<Vec<Candidate>>> {
        self.compute_logits((head == HeadRows::Allowed).then_some(picks));
        let (vocab, logits) = (self.dims.vocab, self.logits.values());
        let mut candidates = vec![Vec::new(); picks.len()];
        let parts = Divided::new(&mut candidates);
        self.pool.run(&mut vec![(); self.pool.threads()], picks.len(), |(), index| {
            let pick = &picks[index];
            // SAFETY: each task has a pick of its own.
            let candidates = unsafe { &mut parts.part(index, 1)[0] };
            *candidates = pick.apply(&logits[pick.output * vocab..][..vocab]);
        });
        Ok(candidates)
    }

    fn logits(&mut self) -> Result<&[f32]> {
        self.compute_logits(None);
        Ok(&self.logits.values()[..self.rows * self.dims.vocab])
    }

    fn wait(&mut self) -> Result<()> {
        Ok(())
    }
}
