//! The gated delta net, one token at a time.

use candle_core::{DType, Tensor};

use super::{CandleBackend, sigmoid};
use crate::{BlockKind, CONVOLUTION_TAPS, DeltaHeads, DeltaNet, Recurrence, Result, Step};

impl CandleBackend {
    pub(super) fn delta_net(&self, step: &Step, layer: usize, net: &DeltaNet, hidden: &Tensor) -> Result<Tensor> {
        let x = self.norm(net.norm, hidden)?;
        let parts = [self.project(net.qkv, &x)?, self.project(net.beta, &x)?, self.project(net.alpha, &x)?];
        let inputs = Tensor::cat(&parts, 1)?;
        let inputs = inputs.pad_with_zeros(1, 0, net.heads.input_len() - inputs.dim(1)?)?.contiguous()?;
        let mut results = Vec::new();
        for (run, recurrence) in step.runs().iter().zip(step.recurrences()) {
            let rows = run.rows.clone().map(|row| inputs.get(row)).collect::<Result<Vec<_>, _>>()?;
            results.extend(self.recur(layer, net, recurrence, &rows)?);
        }
        let results = self.norm(net.head_norm, &Tensor::stack(&results, 0)?)?.flatten_from(1)?;
        self.project(net.output, &(results * self.project(net.gate, &x)?.silu()?)?)
    }

    /// Each row's result, as `[value head, value]`.
    fn recur(&self, layer: usize, net: &DeltaNet, recurrence: &Recurrence, rows: &[Tensor]) -> Result<Vec<Tensor>> {
        let Recurrence { from, replays, saves, records } = recurrence;
        let mut state = match *from {
            Some(block) => self.state(BlockKind::Snapshot, block, layer).clone(),
            None => Tensor::zeros(net.heads.snapshot_len(), DType::F32, &self.device)?,
        };
        let mut results = Vec::new();
        let replayed = replays.iter().map(|&block| self.state(BlockKind::Input, block, layer));
        for input in replayed.chain(rows) {
            let result;
            (state, result) = self.advance(net, &state, input)?;
            results.push(result);
            if let Some(&(_, block)) = saves.iter().find(|save| save.0 == results.len()) {
                self.state(BlockKind::Snapshot, block, layer).slice_set(&state, 0, 0)?;
            }
        }
        for (&block, input) in records.iter().zip(&rows[rows.len() - records.len()..]) {
            self.state(BlockKind::Input, block, layer).slice_set(input, 0, 0)?;
        }
        Ok(results.split_off(replays.len()))
    }

    /// The state after one more token, and that token's result.
    fn advance(&self, net: &DeltaNet, state: &Tensor, input: &Tensor) -> Result<(Tensor, Tensor)> {
        let heads @ DeltaHeads { keys, values, width } = net.heads;
        let (channels, earlier) = (heads.channels(), heads.snapshot_len() - heads.matrix_len());
        let window = Tensor::cat(&[state.narrow(0, heads.matrix_len(), earlier)?, input.narrow(0, 0, channels)?], 0)?;
        let mixed = (&window * &self.vectors[net.convolution.0])?.reshape((CONVOLUTION_TAPS, channels))?.sum(0)?;
        let mixed = mixed.silu()?.reshape(((), 1, width))?;
        let unit = |first| {
            let x = mixed.narrow(0, first, keys)?;
            let length = (x.sqr()?.sum_keepdim(2)? + f64::from(self.graph.norm_eps))?.sqrt()?;
            x.broadcast_div(&length)?.repeat((values / keys, 1, 1))
        };
        let (q, k, v) = ((unit(0)? / (width as f64).sqrt())?, unit(keys)?, mixed.narrow(0, 2 * keys, values)?);

        let beta = sigmoid(&input.narrow(0, channels, values)?)?.reshape((values, 1, 1))?;
        let alpha = (input.narrow(0, channels + values, values)? + &self.vectors[net.alpha_bias.0])?;
        let softplus = (alpha.relu()? + (alpha.abs()?.neg()?.exp()? + 1.0)?.log()?)?;
        let decay = (softplus * &self.vectors[net.decay.0])?.exp()?.reshape((values, 1, 1))?;

        let matrix = state.narrow(0, 0, heads.matrix_len())?.reshape((values, width, width))?.broadcast_mul(&decay)?;
        let change = (v - k.matmul(&matrix)?)?.broadcast_mul(&beta)?;
        let matrix = (matrix + k.reshape((values, width, 1))?.broadcast_mul(&change)?)?;
        let state = Tensor::cat(&[matrix.flatten_all()?, window.narrow(0, channels, earlier)?], 0)?;
        Ok((state, q.matmul(&matrix)?.squeeze(1)?))
    }
}
