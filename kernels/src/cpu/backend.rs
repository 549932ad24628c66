//! The forward pass, run as it is submitted.

use super::attend::{Attender, Preparation};
use super::buffer::{MappedBuffer, SharedSlice};
use super::encoded::Norm;
use super::experts::Router;
use super::head::Logits;
use super::isa::WithSimd;
use super::kv::LayerLayout;
use super::math::rows::{sigmoid, times_sigmoid};
use super::math::softmax::log_sum_exp;
use super::math::{LANES, Simd};
use super::pool::ThreadPool;
use super::project::{Effect, Projector};
use super::recur::{Projections, RecurrentLayer, Recurrer};
use super::weights::PackedWeights;
use crate::{
    Attention, Backend, BlockId, BlockKind, DeltaHeads, DeltaNet, Dense, Experts, FeedForward, Graph, HeadRows, Heads,
    Layer, MAX_ROWS, MatrixId, Mixer, OutputHead, Pick, Result, Segment, Selection, SharedExpert, Stage, StateLayout,
    Step, VectorId, Widths,
};

/// Roughly the share of a decoding step that goes to reading routed experts.
const EXPERTS_ROW_COST: f32 = 0.45;

/// Loads a valid graph.
pub struct Load<'a> {
    pub graph: &'a Graph,
    pub pool: ThreadPool,
}

impl WithSimd for Load<'_> {
    type Output = Result<Box<dyn Stage>>;

    fn run<S: Simd>(self, s: S) -> Self::Output {
        let Self { graph, mut pool } = self;
        let (layout, threads, inner) = (StateLayout::new(graph), pool.threads(), graph.widest_input());
        let (q_width, kv_width) = (graph.widest(Heads::q_width), graph.widest(Heads::kv_width));
        let gates = graph.layers.iter().filter_map(Layer::attention).filter(|it| it.gate.is_some());
        let gate_width =
            gates.map(|it| it.heads.q_width()).fold(graph.widest_delta_net(DeltaHeads::v_width), usize::max);
        let gate_width = gate_width.max(graph.widest_experts(|_| 2 * LANES));
        let mixers = q_width + 2 * kv_width + gate_width + graph.widest_delta_net(DeltaHeads::channels);
        let row_bytes = (graph.hidden + mixers + 2 * inner) * size_of::<f32>();
        let state: usize = BlockKind::ALL.map(|kind| layout.block_bytes(kind)).iter().sum();
        let working = MAX_ROWS * row_bytes + Router::working_bytes(graph) + state;
        crate::memory::require(super::ID, PackedWeights::size(&graph.matrices).saturating_add(working as u64))?;

        let rows = |width: usize| MappedBuffer::huge(MAX_ROWS * width);
        let weights = PackedWeights::load(graph, &mut pool)?;
        Ok(Box::new(CpuBackend {
            s,
            width: graph.hidden,
            vocab: graph.vocab,
            embedding: graph.embedding,
            layers: graph.layers.clone(),
            last_mixer: None,
            head: graph.head,
            vectors: Vectors { values: graph.vectors.clone(), eps: graph.norm_eps },
            projector: Projector::new(s, weights, inner, threads)?,
            attender: Attender::new(s, layout.block_bytes(BlockKind::Kv), graph.rope.clone(), threads)?,
            recurrer: Recurrer::new(s, graph, &layout, threads)?,
            router: Router::new(graph)?,
            layout,
            logits: Logits::new(graph.hidden, graph.vocab)?,
            logits_complete: false,
            rows: 0,
            hidden: rows(graph.hidden)?,
            queries: rows(q_width)?,
            keys: rows(kv_width)?,
            values: rows(kv_width)?,
            gates: rows(gate_width)?,
            inner: rows(inner)?,
            pool,
        }))
    }
}

struct Vectors {
    values: Vec<Vec<f32>>,
    eps: f32,
}

impl Vectors {
    fn norm(&self, id: VectorId) -> Norm<'_> {
        Norm { weights: &self.values[id.0], eps: self.eps }
    }
}

struct CpuBackend<S> {
    s: S,
    /// The width of the residual stream.
    width: usize,
    vocab: usize,
    embedding: MatrixId,
    layers: Vec<Layer>,
    /// The last layer in which rows affect each other, if the running segment has it and leaves the outputs.
    last_mixer: Option<usize>,
    head: OutputHead,
    layout: StateLayout,
    vectors: Vectors,
    pool: ThreadPool,
    projector: Projector<S>,
    attender: Attender<S>,
    recurrer: Recurrer<S>,
    router: Router,
    logits: Logits,
    logits_complete: bool,
    /// The rows in `hidden`: those of the step, and from its last mixer on, its outputs.
    rows: usize,
    hidden: MappedBuffer<f32>,
    queries: MappedBuffer<f32>,
    keys: MappedBuffer<f32>,
    values: MappedBuffer<f32>,
    /// What multiplies `inner`, before its activation.
    gates: MappedBuffer<f32>,
    inner: MappedBuffer<f32>,
}

impl<S: Simd> CpuBackend<S> {
    fn forward(&mut self, step: &Step, segment: &Segment, given: &[f32]) {
        self.rows = step.tokens().len();
        if segment.layers.start == 0 {
            self.attender.begin(step);
        }
        self.embed(step, given);
        self.last_mixer = segment.layers.clone().rfind(|&it| !segment.hands_on && self.layers[it].mixer.is_some());
        for index in segment.layers.clone() {
            let Layer { mixer, ffn } = self.layers[index];
            match mixer {
                Some(Mixer::Attention(attention)) => self.attention(step, index, attention),
                Some(Mixer::DeltaNet(net)) => self.delta_net(step, index, net),
                None => {}
            }
            if self.rows == 0 {
                return;
            }
            match ffn {
                Some(FeedForward::Dense(dense)) => self.dense(dense),
                Some(FeedForward::Experts(experts)) => self.experts(experts),
                None => {}
            }
        }
        if self.last_mixer.is_none() && !segment.hands_on {
            self.keep_outputs(step);
        }
    }

    fn attention(&mut self, step: &Step, layer: usize, attention: Attention) {
        let Attention { heads, norm, q, k, v, gate, output, qk_norm, rotates } = attention;
        if Some(layer) == self.last_mixer && step.outputs().len() < self.rows {
            // After the last keys and values, nothing is wanted of a row that is no output.
            self.encode_hidden(norm, &[k, v]);
            self.projector.project(&mut self.pool, [(k, &mut self.keys), (v, &mut self.values)], Effect::Set);
            self.keep_outputs(step);
            if self.rows > 0 {
                self.encode_hidden(norm, &[q, gate.unwrap_or(q)]);
                self.projector.project(&mut self.pool, [(q, &mut self.queries)], Effect::Set);
            }
        } else {
            self.encode_hidden(norm, &[q, k, v, gate.unwrap_or(q)]);
            let targets = [(q, &mut *self.queries), (k, &mut self.keys), (v, &mut self.values)];
            self.projector.project(&mut self.pool, targets, Effect::Set);
        }
        let (q_norm, k_norm) = qk_norm.map(|ids| (self.vectors.norm(ids.q), self.vectors.norm(ids.k))).unzip();
        let [of_queries, of_keys] = [q_norm, k_norm].map(|norm| Preparation { norm, rotates });
        let layer = LayerLayout { heads, kind: self.layout.kv, offset: self.layout.offset(BlockKind::Kv, layer) };
        self.attender.store(&mut self.pool, step, layer, [&self.keys, &self.values], of_keys);
        if self.rows > 0 {
            self.attender.attend(&mut self.pool, step, layer, &self.queries, of_queries, &mut self.inner);
            if let Some(gate) = gate {
                self.projector.project(&mut self.pool, [(gate, &mut self.gates)], Effect::Set);
                self.apply_gates(heads.q_width());
            }
            self.add_to_hidden(output, heads.q_width());
        }
    }

    /// `inner *= sigmoid(gates)`, for rows that are `width` wide.
    fn apply_gates(&mut self, width: usize) {
        let (s, gates, inner) = (self.projector.s, &self.gates, SharedSlice::new(&mut self.inner));
        self.pool.run(&mut vec![(); self.pool.threads()], self.rows, |(), row| {
            // SAFETY: each task has a row of its own.
            let inner = unsafe { inner.part(row * width, width) };
            s.enter(
                #[inline(always)]
                || {
                    for (inner, gate) in inner.as_chunks_mut().0.iter_mut().zip(gates[row * width..].as_chunks().0) {
                        *inner = s.to_array(times_sigmoid(s, s.load(inner), s.load(gate)));
                    }
                },
            );
        });
    }

    fn delta_net(&mut self, step: &Step, layer: usize, net: DeltaNet) {
        self.encode_hidden(net.norm, &[net.qkv, net.gate, net.beta, net.alpha]);
        let Projections { qkv, beta, alpha } = &mut self.recurrer.projections;
        let targets = [(net.qkv, &mut **qkv), (net.gate, &mut self.gates), (net.beta, beta), (net.alpha, alpha)];
        self.projector.project(&mut self.pool, targets, Effect::Set);
        let at = |kind| self.layout.offset(kind, layer) / size_of::<f32>();
        let vector = |id: VectorId| &self.vectors.values[id.0][..];
        let recurrent = RecurrentLayer {
            heads: net.heads,
            convolution: vector(net.convolution),
            decay: vector(net.decay),
            alpha_bias: vector(net.alpha_bias),
            head_norm: self.vectors.norm(net.head_norm),
            snapshot_at: at(BlockKind::Snapshot),
            input_at: at(BlockKind::Input),
        };
        self.recurrer.run(&mut self.pool, step, recurrent, &self.gates, &mut self.inner);
        self.add_to_hidden(net.output, net.heads.v_width());
        if Some(layer) == self.last_mixer {
            self.keep_outputs(step);
        }
    }

    fn experts(&mut self, experts: Experts) {
        let mut matrices = vec![experts.router, experts.stacked.gate, experts.stacked.up];
        matrices.extend(experts.shared.iter().flat_map(|it| [it.weight, it.network.gate, it.network.up]));
        self.encode_hidden(experts.stacked.norm, &matrices);
        self.router.add(&mut self.pool, &mut self.projector, &experts, &mut self.hidden);
        if let Some(SharedExpert { network: Dense { width, gate, up, down, .. }, weight }) = experts.shared {
            self.projector.project(&mut self.pool, [(weight, &mut self.gates)], Effect::Set);
            self.projector.gate_up(&mut self.pool, gate, up, &mut self.inner);
            for (inner, gates) in self.inner.chunks_mut(width).zip(self.gates.chunks(2 * LANES)).take(self.rows) {
                let weight = sigmoid(gates[0]);
                inner.iter_mut().for_each(|value| *value *= weight);
            }
            self.add_to_hidden(down, width);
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

    fn embed(&mut self, step: &Step, given: &[f32]) {
        if !given.is_empty() {
            return self.hidden[..given.len()].copy_from_slice(given);
        }
        let (width, table, weights) = (self.width, self.embedding, &self.projector.weights);
        let hidden = SharedSlice::new(&mut self.hidden);
        self.pool.run(&mut vec![(); self.pool.threads()], self.rows, |(), row| {
            // SAFETY: each task has a row of its own.
            weights.row(table, step.tokens()[row].index(), unsafe { hidden.part(row * width, width) });
        });
    }

    fn encode_hidden(&mut self, norm: VectorId, matrices: &[MatrixId]) {
        let (width, norm) = (self.width, Some(self.vectors.norm(norm)));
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

    /// Computes the logits that `picks` need, or else all of them.
    fn compute_logits(&mut self, picks: Option<&[Pick<'_>]>) {
        if self.logits_complete {
            return;
        }
        match picks {
            Some(picks) => self.logits.want_allowed(picks),
            None => self.logits.want_all(self.rows),
        }
        let norm = self.vectors.norm(self.head.norm);
        self.logits.compute(&mut self.pool, &mut self.projector, &self.hidden, norm, self.head.matrix);
        self.logits_complete = picks.is_none();
    }
}

impl<S: Simd> Backend for CpuBackend<S> {
    fn widths(&self) -> Widths {
        // A further row of a mixture mostly reads further experts, and a prompt's rows are spread among all of them.
        match self.layers.iter().any(|layer| layer.experts().is_some()) {
            true => Widths { prompt: MAX_ROWS, decode: 16, row_cost: S::ROW_COST.max(EXPERTS_ROW_COST) },
            false => Widths { prompt: 256, decode: 16, row_cost: S::ROW_COST },
        }
    }

    fn free_memory(&self) -> Result<u64> {
        Ok(crate::memory::available().unwrap_or(u64::MAX))
    }

    fn allocate_block(&mut self, kind: BlockKind, block: BlockId) -> Result<()> {
        match kind {
            BlockKind::Kv => self.attender.cache.allocate(block),
            BlockKind::Snapshot => self.recurrer.snapshots.allocate(block),
            BlockKind::Input => self.recurrer.inputs.allocate(block),
        }
    }

    fn free_block(&mut self, kind: BlockKind, block: BlockId) {
        match kind {
            BlockKind::Kv => self.attender.cache.free(block),
            BlockKind::Snapshot => self.recurrer.snapshots.free(block),
            BlockKind::Input => self.recurrer.inputs.free(block),
        }
    }

    fn copy_block(&mut self, from: BlockId, to: BlockId) -> Result<()> {
        self.attender.cache.copy(from, to);
        Ok(())
    }

    fn submit(&mut self, step: &Step) -> Result<()> {
        let layers = self.layers.len();
        crate::inset::run_whole(self, step, layers)
    }

    fn select(&mut self, picks: &[Pick<'_>], head: HeadRows) -> Result<Vec<Selection>> {
        self.compute_logits((head == HeadRows::Allowed).then_some(picks));
        let (vocab, logits) = (self.vocab, self.logits.values());
        let (s, mut selections) = (self.s, vec![Selection::default(); picks.len()]);
        let parts = SharedSlice::new(&mut selections);
        self.pool.run(&mut vec![(); self.pool.threads()], picks.len(), |(), index| {
            let (pick, row) = (&picks[index], &logits[picks[index].output * vocab..][..vocab]);
            // SAFETY: each task has a pick of its own.
            let selection = unsafe { &mut parts.part(index, 1)[0] };
            *selection = pick.select_with(row, |mask| {
                s.enter(
                    #[inline(always)]
                    || log_sum_exp(s, row, mask),
                )
            });
        });
        Ok(selections)
    }

    fn logits(&mut self) -> Result<&[f32]> {
        self.compute_logits(None);
        Ok(&self.logits.values()[..self.rows * self.vocab])
    }

    fn residuals(&mut self) -> Result<Vec<f32>> {
        Ok(self.hidden[..self.rows * self.width].to_vec())
    }

    fn wait(&mut self) -> Result<()> {
        Ok(())
    }

    fn load_more(&mut self) -> Result<bool> {
        self.projector.weights.load_more(&mut self.pool)
    }
}

impl<S: Simd> Stage for CpuBackend<S> {
    fn run(&mut self, step: &Step, segment: &Segment, given: &[f32]) -> Result<()> {
        self.logits_complete = false;
        self.forward(step, segment, given);
        self.projector.weights.take_failure()
    }

    fn hand_on(&mut self, rows: &mut [f32]) -> Result<()> {
        rows.copy_from_slice(&self.hidden[..rows.len()]);
        Ok(())
    }

    fn replace_weights(&mut self, graph: &Graph) -> Result<()> {
        self.projector.weights = PackedWeights::load(graph, &mut self.pool)?;
        self.vectors.values.clone_from(&graph.vectors);
        Ok(())
    }
}
