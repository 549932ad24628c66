//! The forward pass, run as it is submitted.

use super::attend::{Attender, Preparation};
use super::buffer::{MappedBuffer, SharedSlice};
use super::head::Logits;
use super::isa::WithSimd;
use super::kv::LayerLayout;
use super::math::Simd;
use super::pool::ThreadPool;
use super::project::{Effect, Norm, Projector};
use super::weights::PackedWeights;
use crate::{
    Attention, Backend, BlockId, Candidate, Dense, FeedForward, Graph, HeadRows, Heads, Layer, MAX_ROWS, MatrixId,
    Mixer, OutputHead, Pick, Result, StateLayout, Step, VectorId, Widths,
};

/// Loads a valid graph.
pub struct Load<'a> {
    pub graph: &'a Graph,
    pub pool: ThreadPool,
}

impl WithSimd for Load<'_> {
    type Output = Result<Box<dyn Backend>>;

    fn run<S: Simd>(self, s: S) -> Self::Output {
        let Self { graph, mut pool } = self;
        let (layout, threads, inner) = (StateLayout::new(graph), pool.threads(), graph.widest_input());
        let (q_width, kv_width) = (graph.widest(Heads::q_width), graph.widest(Heads::kv_width));
        let row_bytes = (graph.hidden + q_width + 2 * kv_width + 2 * inner) * size_of::<f32>();
        let working = MAX_ROWS * row_bytes + layout.block_bytes();
        crate::memory::require(super::ID, PackedWeights::size(&graph.matrices).saturating_add(working as u64))?;

        let rows = |width: usize| MappedBuffer::huge(MAX_ROWS * width);
        let weights = PackedWeights::load(&graph.matrices, &mut pool)?;
        Ok(Box::new(CpuBackend {
            width: graph.hidden,
            vocab: graph.vocab,
            embedding: graph.embedding,
            layers: graph.layers.clone(),
            last_mixer: graph.layers.iter().rposition(|layer| layer.mixer.is_some()),
            head: graph.head,
            norms: Norms { vectors: graph.vectors.clone(), eps: graph.norm_eps },
            projector: Projector::new(s, weights, inner, threads)?,
            attender: Attender::new(s, layout.block_bytes(), graph.rope.clone(), threads)?,
            layout,
            logits: Logits::new(graph.hidden, graph.vocab)?,
            logits_complete: false,
            rows: 0,
            hidden: rows(graph.hidden)?,
            queries: rows(q_width)?,
            keys: rows(kv_width)?,
            values: rows(kv_width)?,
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

struct CpuBackend<S> {
    /// The width of the residual stream.
    width: usize,
    vocab: usize,
    embedding: MatrixId,
    layers: Vec<Layer>,
    /// The last layer in which rows affect each other.
    last_mixer: Option<usize>,
    head: OutputHead,
    layout: StateLayout,
    norms: Norms,
    pool: ThreadPool,
    projector: Projector<S>,
    attender: Attender<S>,
    logits: Logits,
    logits_complete: bool,
    /// The rows in `hidden`: those of the step, and from its last mixer on, its outputs.
    rows: usize,
    hidden: MappedBuffer<f32>,
    queries: MappedBuffer<f32>,
    keys: MappedBuffer<f32>,
    values: MappedBuffer<f32>,
    inner: MappedBuffer<f32>,
}

impl<S: Simd> CpuBackend<S> {
    fn forward(&mut self, step: &Step) {
        self.rows = step.tokens().len();
        self.attender.begin(step);
        self.embed(step);
        for index in 0..self.layers.len() {
            let Layer { mixer, ffn } = self.layers[index];
            match mixer {
                Some(Mixer::Attention(attention)) => self.attention(step, index, attention),
                None => {}
            }
            if self.rows == 0 {
                return;
            }
            match ffn {
                Some(FeedForward::Dense(dense)) => self.dense(dense),
                None => {}
            }
        }
        if self.last_mixer.is_none() {
            self.keep_outputs(step);
        }
    }

    fn attention(&mut self, step: &Step, layer: usize, attention: Attention) {
        let Attention { heads, norm, q, k, v, output, qk_norm, rotates } = attention;
        if Some(layer) == self.last_mixer && step.outputs().len() < self.rows {
            // After the last keys and values, nothing is wanted of a row that is no output.
            self.encode_hidden(norm, &[k, v]);
            self.projector.project(&mut self.pool, [(k, &mut self.keys), (v, &mut self.values)], Effect::Set);
            self.keep_outputs(step);
            if self.rows > 0 {
                self.encode_hidden(norm, &[q]);
                self.projector.project(&mut self.pool, [(q, &mut self.queries)], Effect::Set);
            }
        } else {
            self.encode_hidden(norm, &[q, k, v]);
            let targets = [(q, &mut *self.queries), (k, &mut self.keys), (v, &mut self.values)];
            self.projector.project(&mut self.pool, targets, Effect::Set);
        }
        let (q_norm, k_norm) = qk_norm.map(|ids| (self.norms.get(ids.q), self.norms.get(ids.k))).unzip();
        let [of_queries, of_keys] = [q_norm, k_norm].map(|norm| Preparation { norm, rotates });
        let layer = LayerLayout { heads, offset: self.layout.kv_offset(layer) };
        self.attender.store(&mut self.pool, step, layer, [&self.keys, &self.values], of_keys);
        if self.rows > 0 {
            self.attender.attend(&mut self.pool, step, layer, &self.queries, of_queries, &mut self.inner);
            self.add_to_hidden(output, heads.q_width());
        }
    }

    fn dense(&mut self, Dense { width, norm, gate, up, down }: Dense) {
        self.encode_hidden(norm, &[gate, up]);
        self.projector.gate_up(&mut self.pool, gate, up, &mut self.inner);
        self.add_to_hidden(down, width);
    }

    /// `hidden += matrix · inner`, for rows of `inner` that are `width` wide.
    fn add_to_hidden(&mut self, matrix: MatrixId, width: usize) {
        self.projector.encode(&mut self.pool, &self.inner[..self.rows * width], width, None, &[matrix]);
        self.projector.project(&mut self.pool, [(matrix, &mut self.hidden)], Effect::Add);
    }

    fn embed(&mut self, step: &Step) {
        let (width, table, weights) = (self.width, self.embedding, &self.projector.weights);
        let hidden = SharedSlice::new(&mut self.hidden);
        self.pool.run(&mut vec![(); self.pool.threads()], self.rows, |(), row| {
            // SAFETY: each task has a row of its own.
            weights.row(table, step.tokens()[row].index(), unsafe { hidden.part(row * width, width) });
        });
    }

    fn encode_hidden(&mut self, norm: VectorId, matrices: &[MatrixId]) {
        let (width, norm) = (self.width, Some(self.norms.get(norm)));
        self.projector.encode(&mut self.pool, &self.hidden[..self.rows * width], width, norm, matrices);
    }

    fn keep_outputs(&mut self, step: &Step) {
        let width = self.width;
        for (output, row) in step.outputs().iter().enumerate() {
            self.hidden.copy_within(row * width..(row + 1) * width, output * width);
        }
        self.rows = step.outputs().len();
        self.attender.set_query_rows(step.outputs().iter().copied());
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

impl<S: Simd> Backend for CpuBackend<S> {
    fn widths(&self) -> Widths {
        Widths { prompt: 256, decode: 16, row_cost: S::ROW_COST }
    }

    fn free_memory(&self) -> Result<u64> {
        Ok(crate::memory::available().unwrap_or(u64::MAX))
    }

    fn allocate_block(&mut self, block: BlockId) -> Result<()> {
        self.attender.cache.allocate(block)
    }

    fn free_block(&mut self, block: BlockId) {
        self.attender.cache.free(block);
    }

    fn copy_block(&mut self, from: BlockId, to: BlockId) -> Result<()> {
        self.attender.cache.copy(from, to);
        Ok(())
    }

    fn submit(&mut self, step: &Step) -> Result<()> {
        self.logits_complete = false;
        self.forward(step);
        Ok(())
    }

    fn select(&mut self, picks: &[Pick<'_>], head: HeadRows) -> Result<Vec<Vec<Candidate>>> {
        self.compute_logits((head == HeadRows::Allowed).then_some(picks));
        let (vocab, logits) = (self.vocab, self.logits.values());
        let mut candidates = vec![Vec::new(); picks.len()];
        let parts = SharedSlice::new(&mut candidates);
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
        Ok(&self.logits.values()[..self.rows * self.vocab])
    }

    fn wait(&mut self) -> Result<()> {
        Ok(())
    }
}
