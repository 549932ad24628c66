//! A model's own prediction layer.
//!
//! From the residual stream at one position and the token after it, the layer guesses the stream at that token, and so
//! the token after that. Its own guess then serves as the stream, for a longer draft. A step gives the stream only at
//! its outputs, so the layer attends to the reply alone, and knows the prompt through those streams.

use qwen_run_kernels::{Graph, Matrix, Result, Runner, Sequence, TokenId};
use qwen_run_models::decoder::PredictionLayer;

/// The most positions that wait to be read. Older ones are left out.
const MAX_UNREAD: usize = 16;
/// The most forced tokens that it follows by guessing.
const MAX_GAP: usize = 4;

pub struct Predictor {
    join: Runner,
    pub(super) runner: Runner,
    embedding: Matrix,
    decoder_norm: Vec<f32>,
    own_norm: Vec<f32>,
    norm_eps: f32,
}

/// The residual stream at a position of a job, after the last norm.
type Trail = (usize, Vec<f32>);

/// What the layer knows of one job.
#[derive(Default)]
pub struct Residuals {
    /// A position for each stream that it has read, of which the first `exact` were the model's own.
    sequence: Sequence,
    exact: usize,
    /// The model's streams, before its last norm.
    unread: Vec<(usize, Vec<f32>)>,
    guessed: Option<Trail>,
}

impl Residuals {
    pub(super) fn observe<'a>(&mut self, first: usize, rows: impl Iterator<Item = &'a [f32]>) {
        self.sequence.truncate(self.exact);
        self.guessed = None;
        self.unread.retain(|(position, _)| *position < first);
        self.unread.extend((first..).zip(rows.map(Vec::from)));
        self.unread.drain(..self.unread.len().saturating_sub(MAX_UNREAD));
    }
}

impl Predictor {
    /// `load` puts a graph on the model's device.
    pub fn new<E>(parts: PredictionLayer, load: impl Fn(&Graph) -> Result<Runner, E>) -> Result<Self, E> {
        let PredictionLayer { embedding, decoder_norm, join, layer } = parts;
        let (own_norm, norm_eps) = (layer[layer.head.norm].into(), layer.norm_eps);
        Ok(Self { join: load(&join)?, runner: load(&layer)?, embedding, decoder_norm, own_norm, norm_eps })
    }

    /// Reads up to the end of `tokens`, if it can. The runner's output is then for the token after them.
    pub(super) fn read(&mut self, job: &mut Residuals, tokens: &[TokenId]) -> Result<Option<&mut Runner>> {
        let last = tokens.len() - 1;
        let unread = job.unread.drain(..).filter(|(position, _)| *position < last);
        let exact: Vec<_> = unread.map(|(position, row)| (position, self.norm(&row, &self.decoder_norm))).collect();
        let mut reached = None;
        if !exact.is_empty() {
            reached = Some(self.step(job, &exact, tokens)?);
            job.exact = job.sequence.len();
        }
        while let Some(guessed) =
            job.guessed.take_if(|(position, _)| (*position + 1..=*position + MAX_GAP).contains(&last))
        {
            reached = Some(self.step(job, &[guessed], tokens)?);
        }
        Ok((reached == Some(last)).then_some(&mut self.runner))
    }

    /// Reads some streams, each with the token after it, and gives the position that it has guessed.
    fn step(&mut self, job: &mut Residuals, streams: &[Trail], tokens: &[TokenId]) -> Result<usize> {
        let (mut rows, mut next) = (Vec::new(), 0);
        for (position, stream) in streams {
            next = position + 1;
            let token = tokens[next].index();
            rows.extend(self.unit(&self.embedding.dequantize_rows(token..token + 1)?).chain(self.unit(stream)));
        }
        self.join.submit_given(&mut Sequence::default(), &rows, streams.len())?;
        self.runner.submit_given(&mut job.sequence, self.join.logits()?, 1)?;
        let row = self.runner.residuals()?;
        job.guessed = Some((next, self.norm(&row, &self.own_norm)));
        Ok(next)
    }

    /// Scales a row to a mean square of 1.
    fn unit<'a>(&self, row: &'a [f32]) -> impl Iterator<Item = f32> + use<'a> {
        let mean_square = row.iter().map(|value| value * value).sum::<f32>() / row.len() as f32;
        let scale = (mean_square + self.norm_eps).sqrt().recip();
        row.iter().map(move |value| value * scale)
    }

    fn norm(&self, row: &[f32], weights: &[f32]) -> Vec<f32> {
        self.unit(row).zip(weights).map(|(value, weight)| value * weight).collect()
    }
}
