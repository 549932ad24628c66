//! A vision tower in exact arithmetic.

use candle_core::{D, Device, Tensor};

use crate::tower::{Encoder, Finish, LayerNorm, Op, Patches, Rows, Tower};
use crate::{Result, TensorType, memory};

pub struct CandleEncoder {
    tower: Tower,
    device: Device,
    linears: Vec<[Tensor; 2]>,
    norms: Vec<[Tensor; 2]>,
    /// By [`slot`], once they have been written.
    rows: Vec<Option<Tensor>>,
    /// `[patch, pair, cos or sin]`
    rotations: Option<Tensor>,
}

fn slot(rows: Rows) -> usize {
    match rows {
        Rows::Hidden => 0,
        Rows::Normed => 1,
        Rows::Wide => 2,
        Rows::Results(plane) => 3 + plane,
    }
}

impl CandleEncoder {
    pub fn load(tower: &Tower, device: &Device, id: &str) -> Result<Self> {
        tower.validate()?;
        memory::require(id, tower.linears().map(|it| it.matrix(TensorType::F32).bytes()).sum())?;
        let vector = |values: &[f32]| Tensor::new(values, device);
        let linears = tower.linears().map(|linear| {
            let matrix = linear.matrix(TensorType::F32);
            let weights = vector(&matrix.dequantize_rows(0..matrix.rows)?)?.reshape((matrix.rows, matrix.cols))?;
            Ok([weights, vector(&linear.padded_bias())?])
        });
        let norms = tower.norms().map(|LayerNorm(weights, biases)| Ok([vector(weights)?, vector(biases)?]));
        let (linears, norms) = (linears.collect::<Result<_>>()?, norms.collect::<Result<_>>()?);
        Ok(Self { tower: tower.clone(), device: device.clone(), linears, norms, rows: Vec::new(), rotations: None })
    }

    fn get(&self, rows: Rows, width: usize) -> Result<Tensor> {
        Ok(self.rows[slot(rows)].as_ref().expect("operations come in order").reshape(((), width))?)
    }

    fn norm(&self, [weights, biases]: &[Tensor; 2]) -> Result<Tensor> {
        let x = self.get(Rows::Hidden, weights.elem_count())?;
        let x = x.broadcast_sub(&x.mean_keepdim(1)?)?;
        let deviation = (x.sqr()?.mean_keepdim(1)? + f64::from(self.tower.norm_eps))?.sqrt()?;
        Ok(x.broadcast_div(&deviation)?.broadcast_mul(weights)?.broadcast_add(biases)?)
    }

    fn attend(&self) -> Result<Tensor> {
        let (width, head) = (self.tower.width, self.tower.head_width());
        let (qkv, turns) = (self.get(Rows::Wide, 3 * width)?, self.rotations.as_ref().expect("it has started"));
        let (cos, sin) = (turns.get_on_dim(2, 0)?, turns.get_on_dim(2, 1)?);
        let rotated = |first| -> Result<Tensor> {
            let (a, b) = (qkv.narrow(1, first, head / 2)?, qkv.narrow(1, first + head / 2, head / 2)?);
            Ok(Tensor::cat(&[((&a * &cos)? - (&b * &sin)?)?, ((&a * &sin)? + (&b * &cos)?)?], 1)?.contiguous()?)
        };
        let of_head = |first| -> Result<Tensor> {
            let scores = (rotated(first)?.matmul(&rotated(width + first)?.t()?)? / (head as f64).sqrt())?;
            let weights = scores.broadcast_sub(&scores.max_keepdim(D::Minus1)?)?.exp()?;
            let weights = weights.broadcast_div(&weights.sum_keepdim(D::Minus1)?)?;
            Ok(weights.matmul(&qkv.narrow(1, 2 * width + first, head)?.contiguous()?)?)
        };
        Ok(Tensor::cat(&(0..width).step_by(head).map(of_head).collect::<Result<Vec<_>>>()?, 1)?.contiguous()?)
    }
}

impl Encoder for CandleEncoder {
    fn start(&mut self, patches: &Patches) -> Result<()> {
        let (count, flat) = (self.tower.count(patches)?, |values: &[f32]| Tensor::new(values, &self.device));
        self.rotations = Some(flat(patches.rotations.as_flattened())?.reshape((count, (), 2))?);
        self.rows = vec![Some(flat(&patches.positions)?), None, Some(flat(&patches.values)?)];
        self.rows.resize(slot(Rows::Results(self.tower.mergers.len())), None);
        Ok(())
    }

    fn run(&mut self, ops: &[Op]) -> Result<()> {
        for &op in ops {
            let (to, values) = match op {
                Op::Norm(norm) => (Rows::Normed, self.norm(&self.norms[norm])?),
                Op::Attend => (Rows::Normed, self.attend()?),
                Op::Product { linear, from, to, finish, .. } => {
                    let [weights, bias] = &self.linears[linear];
                    let sums = self.get(from, weights.dim(1)?)?.matmul(&weights.t()?)?.broadcast_add(bias)?;
                    match finish {
                        Finish::Set => (to, sums),
                        Finish::Add => (to, (self.get(to, bias.elem_count())? + sums)?),
                        Finish::TanhGelu => (to, sums.gelu()?),
                        Finish::ExactGelu => (to, sums.gelu_erf()?),
                    }
                }
            };
            self.rows[slot(to)] = Some(values);
        }
        Ok(())
    }

    fn results(&mut self) -> Result<Vec<f32>> {
        let planes: Vec<_> = self.rows[slot(Rows::Results(0))..].iter().flatten().collect();
        Ok(Tensor::cat(&planes, 0)?.flatten_all()?.to_vec1()?)
    }

    fn rest(&mut self) {
        (self.rows, self.rotations) = Default::default();
    }
}
