//! Writes a model as a GGUF file, from any store of weights.

use std::{io::Write, path::Path, sync::Arc};

use qwen_run_kernels::{Matrix, TensorType};

use crate::{
    Mix, Result,
    decoder::{self, Weights},
    gguf::{self, Entries, Planned},
    hyperparameters::Hyperparameters,
    tokenizer::TokenizerData,
};

/// About this many values are read from a matrix at a time.
const PIECE_VALUES: usize = 1 << 23;

/// All of a model but its weights.
pub(crate) struct Export<'a> {
    pub name: &'a str,
    pub hyperparameters: Hyperparameters,
    pub mix: Mix,
    pub vocabulary: &'a TokenizerData,
}

impl Export<'_> {
    /// Writes to `out`, which is `path` or will become it. `progress` gets the tensor bytes written and their total.
    pub fn write(
        &self,
        weights: &mut impl Weights,
        out: impl Write,
        path: &Path,
        progress: impl Fn(u64, u64),
    ) -> Result<()> {
        let (config, mut recorded) =
            (self.hyperparameters.config(), Recorded { weights, plan: Vec::new(), data: Vec::new() });
        let graph = decoder::graph(&config, &mut recorded)?;
        graph.validate()?;
        let predicts = decoder::prediction_layer(&config, &graph, &mut recorded)?.is_some();

        let mut entries = Entries::default();
        self.hyperparameters.write(predicts, &mut entries);
        entries.text("general.name", self.name);
        entries.count("general.file_type", self.mix.file_type());
        entries.count("general.quantization_version", 2);
        self.vocabulary.write(self.hyperparameters.dims.vocab, &mut entries);

        let (mut done, total) = (0, recorded.plan.iter().map(Planned::bytes).sum());
        let mut piece = Vec::new();
        gguf::write(out, path, &entries, &recorded.plan, |index, put| {
            let matrix = &recorded.data[index];
            let step = PIECE_VALUES.div_ceil(matrix.cols);
            for row in (0..matrix.rows).step_by(step) {
                matrix.read_rows(row..matrix.rows.min(row + step), &mut piece)?;
                put(&piece)?;
                done += piece.len() as u64;
                progress(done, total);
            }
            Ok(())
        })
    }
}

/// The weights that the decoder asked for, which are those that the file needs.
struct Recorded<'a, W> {
    weights: &'a mut W,
    plan: Vec<Planned>,
    data: Vec<Matrix>,
}

impl<W> Recorded<'_, W> {
    fn record(&mut self, name: &str, shape: &[usize], matrix: Matrix) -> Matrix {
        self.plan.push(Planned { name: name.into(), kind: matrix.kind, shape: shape.into() });
        self.data.push(matrix.clone());
        matrix
    }
}

impl<W: Weights> Weights for Recorded<'_, W> {
    fn matrix(&mut self, name: &str, rows: usize, cols: usize) -> Result<Matrix> {
        self.weights.matrix(name, rows, cols).map(|matrix| self.record(name, &[rows, cols], matrix))
    }

    fn stack(&mut self, name: &str, count: usize, rows: usize, cols: usize) -> Result<Matrix> {
        self.weights.stack(name, count, rows, cols).map(|matrix| self.record(name, &[count, rows, cols], matrix))
    }

    fn has_variant(&self, name: &str) -> bool {
        self.weights.has_variant(name)
    }

    fn vector(&mut self, name: &str, len: usize) -> Result<Vec<f32>> {
        let values = self.weights.vector(name, len)?;
        let source = Arc::new(values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>());
        self.record(name, &[len], Matrix { kind: TensorType::F32, rows: 1, cols: len, source, offset: 0 });
        Ok(values)
    }
}
