//! Checks a vision tower, and a decoder that reads its results.

use std::sync::{Arc, OnceLock};

use super::{Comparison, Finding, Sample, TOLERANCE, relative_error};
use crate::tower::sample;
use crate::{Feed, Graph, Grid, Inset, Result, RopePairs, Runner, Sequence, TensorType, TokenId};

/// For weights and inputs that are rounded to 16 bits.
const TOWER_TOLERANCE: f32 = 0.01;

impl Comparison<'_> {
    /// A tower with heads of this width, on a picture that fills no whole tile.
    pub fn tower(&self, head_width: usize) -> Result<Finding> {
        let tower = sample::tower((1..=8).find(|it| (it * head_width).is_multiple_of(32)).unwrap_or(8), head_width)?;
        let patches = sample::patches(&tower, 76);
        let [found, expected] =
            [self.device, self.oracle].map(|it| tower.encode(&mut *it.load_tower(&tower)?, &patches));
        let error = worst_row(&found?, &expected?, tower.result_width());
        Ok(Finding { name: format!("a vision tower with heads of {head_width}"), error, tolerance: TOWER_TOLERANCE })
    }

    /// Towers with the heads of published models, and insets.
    pub fn vision(&self) -> Result<Vec<Finding>> {
        let layer = |sample: Sample| sample.attention(TensorType::F16, TensorType::F16, true);
        let graph = layer(layer(Sample::new(TensorType::F16, 64, 64, [2, 1, 32], RopePairs::Halves)?)?)?.graph;
        let [found, expected] =
            [self.device, self.oracle].map(|it| with_insets(&mut Runner::load(it, &graph)?, &graph, 9));
        let insets = Finding {
            name: "pictures among text".into(),
            error: worst_row(&found?, &expected?, graph.vocab),
            tolerance: TOLERANCE,
        };
        Ok(vec![self.tower(64)?, self.tower(72)?, insets])
    }
}

fn worst_row(found: &[f32], expected: &[f32], width: usize) -> f32 {
    let errors =
        found.chunks(width).zip(expected.chunks(width)).map(|(found, expected)| relative_error(found, expected));
    errors.max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap_or(f32::INFINITY)
}

/// The logits of every row of a text with two pictures of three planes, read in steps of `chunk` rows.
pub fn with_insets(runner: &mut Runner, graph: &Graph, chunk: usize) -> Result<Vec<f32>> {
    let mut rng = fastrand::Rng::with_seed(7);
    let insets = [(3..15, 4), (17..23, 2)].map(|(tokens, columns)| {
        let values: Vec<_> = (0..3 * tokens.len() * graph.hidden).map(|_| rng.f32() - 0.5).collect();
        Inset { tokens, grid: Some(Grid { columns, sections: [5, 4] }), values: Arc::new(OnceLock::from(values)) }
    });
    let (tokens, mut sequence, mut logits) = (Vec::from_iter((0..27).map(TokenId)), Sequence::default(), Vec::new());
    sequence.set_insets(insets.into());
    for tokens in tokens.chunks(chunk) {
        runner.submit(&mut [Feed { sequence: &mut sequence, tokens, outputs: tokens.len() }])?;
        logits.extend(runner.logits()?);
    }
    Ok(logits)
}
