//! Dense networks, and mixtures of experts one token at a time.

use candle_core::Tensor;

use super::{CandleBackend, sigmoid};
use crate::{Dense, Experts, Result, SharedExpert};

impl CandleBackend {
    pub(super) fn dense(&self, dense: &Dense, hidden: &Tensor) -> Result<Tensor> {
        self.network(dense, 0, &self.norm(dense.norm, hidden)?)
    }

    /// The network `index` of those that are stacked in `dense`.
    fn network(&self, &Dense { gate, up, down, .. }: &Dense, index: usize, x: &Tensor) -> Result<Tensor> {
        let inner = (self.project_part(gate, index, x)?.silu()? * self.project_part(up, index, x)?)?;
        self.project_part(down, index, &inner)
    }

    pub(super) fn experts(&self, experts: &Experts, hidden: &Tensor) -> Result<Tensor> {
        let x = self.norm(experts.stacked.norm, hidden)?;
        let mut rows = Vec::new();
        for (row, logits) in self.project(experts.router, &x)?.to_vec2::<f32>()?.iter().enumerate() {
            let mut chosen: Vec<usize> = (0..experts.count).collect();
            chosen.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
            chosen.truncate(experts.used);
            let odds = |expert: usize| f64::from(logits[expert] - logits[chosen[0]]).exp();
            let (total, x) = (chosen.iter().map(|&expert| odds(expert)).sum::<f64>(), x.narrow(0, row, 1)?);
            let mut sum = x.zeros_like()?;
            for &expert in &chosen {
                sum = (sum + (self.network(&experts.stacked, expert, &x)? * (odds(expert) / total))?)?;
            }
            rows.push(sum);
        }
        let routed = Tensor::cat(&rows, 0)?;
        let Some(SharedExpert { network, weight }) = experts.shared else { return Ok(routed) };
        Ok((routed + self.network(&network, 0, &x)?.broadcast_mul(&sigmoid(&self.project(weight, &x)?)?)?)?)
    }
}
