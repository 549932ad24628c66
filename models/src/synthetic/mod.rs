//! Models made on demand, for tests, `doctor` and `bench`.
//!
//! Their files have a small byte-level vocabulary with Qwen's added tokens, and ChatML templates.

#[cfg(feature = "scripted")]
mod script;
#[cfg(feature = "scripted")]
mod seeing;
mod shapes;
mod templates;
mod vocabulary;

use std::{fs::File, path::Path};

#[cfg(feature = "scripted")]
pub use self::{
    script::Script,
    seeing::{random_seeing, random_tower},
};
use self::{shapes::RandomWeights, vocabulary::Pieces};
pub use self::{shapes::Shape, templates::TemplateKind};
use crate::{Error, Mix, Purpose, Result, decoder::Weights, export::Export, hyperparameters::Hyperparameters};

/// Writes a model of this shape with the hybrid template and the random Q4_K_M weights of [`Shape::graph`].
///
/// The vocabulary has under 1,024 tokens, and the rest of the shape's logits are padding.
pub fn random(path: &Path, shape: &Shape) -> Result<()> {
    write_random(path, shape, shape.hyperparameters())
}

/// The same as an embedding model.
pub fn random_embedder(path: &Path, shape: &Shape) -> Result<()> {
    write_random(path, shape, Hyperparameters { purpose: Purpose::Embedding, ..shape.hyperparameters() })
}

/// The same as a reranker.
pub fn random_reranker(path: &Path, shape: &Shape) -> Result<()> {
    write_random(path, shape, Hyperparameters { purpose: Purpose::Ranking, ..shape.hyperparameters() })
}

fn write_random(path: &Path, shape: &Shape, hyperparameters: Hyperparameters) -> Result<()> {
    let pieces = Pieces::common();
    if shape.dims.vocab < pieces.len() {
        return Err(Error::file(path, format!("a synthetic model needs at least {} logits", pieces.len())));
    }
    let config = shape.config();
    let mut weights = RandomWeights::new(&config, Mix::Q4KM);
    write(path, hyperparameters, Mix::Q4KM, &pieces, &TemplateKind::Hybrid, &mut weights)
}

fn write(
    path: &Path,
    hyperparameters: Hyperparameters,
    mix: Mix,
    pieces: &Pieces,
    template: &TemplateKind,
    weights: &mut impl Weights,
) -> Result<()> {
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    let export = Export { name: &name, hyperparameters, mix, vocabulary: &pieces.vocabulary(template.source()) };
    export.write(weights, File::create(path).map_err(Error::io("create", path))?, path, |_, _| ())
}
