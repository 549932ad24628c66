//! What lets a model see: its tower, and the way from an image to that tower's patches and to the prompt's tokens.
//!
//! A [`Layout`] follows from an image's size alone. It divides the image into *views*, which the tower reads one by one.

mod layout;
mod pixels;
mod settings;
mod tensors;

use std::path::Path;

use qwen_run_kernels::Grid;
use qwen_run_kernels::TensorType::{BF16, F16, F32};
use qwen_run_kernels::tower::Tower;

pub use self::layout::{Layout, MAX_IMAGE_TOKENS};
pub use self::pixels::Pixels;
use self::settings::{Design, Settings};
use self::tensors::Tensors;
use crate::convert::Folder;
use crate::gguf::read_parts;
use crate::{Error, Model, Result};

/// A tower that suits a model. Its matrices stay on disk until they are asked for.
#[derive(Debug)]
pub struct Vision {
    /// The network.
    pub tower: Tower,
    settings: Settings,
    /// The learned positions of a square of patches, row by row, and its side.
    table: (Vec<f32>, usize),
}

impl Vision {
    /// Opens the tower of `model` in a folder of safetensors, an mmproj file, or the model's own file.
    pub fn open(path: &Path, model: &Model) -> Result<Self> {
        let (settings, tensors) = if path.is_dir() {
            (Settings::of_folder(path, model)?, Folder::open(path)?.tower_tensors()?)
        } else {
            let header = read_parts(path, |_| Ok(()))?;
            (Settings::of_file(&header, model)?, header.tensors)
        };
        let graph = model.graph();
        // Rounding the tower loses less than has been lost in a quantized decoder.
        let rounds = graph.matrices.iter().any(|it| ![F32, F16, BF16].contains(&it.kind));
        let (tower, table) = Tensors::new(path, tensors).tower(&settings, rounds)?;
        tower.validate().map_err(|error| Error::file(path, error.to_string()))?;
        let (width, planes, config) = (tower.mergers[0].down.bias.len(), tower.mergers.len(), model.config());
        let suits_family = match config.family.has_tower {
            true => settings.design == Design::Whole && (planes == 1) == config.family.has_delta_net,
            false => true,
        };
        if width != graph.hidden || planes > graph.layers.len() + 1 || !suits_family {
            return Err(Error::file(
                path,
                "it is the vision tower of another model; use the one that came with this one",
            ));
        }
        Ok(Self { tower, settings, table })
    }

    /// The added token that a chat template writes for an image. It is also that of each row in [`Layout::text`].
    pub fn marker(&self) -> &'static str {
        match self.settings.design {
            Design::Whole => "<|image_pad|>",
            Design::Tiles { .. } => "<image>",
        }
    }

    /// Where the rows of each view stand for RoPE, unless they stand as text does.
    pub fn grid(&self, layout: &Layout) -> Option<Grid> {
        let grid = Grid { columns: layout.cells[0], sections: self.settings.sections };
        (self.settings.design == Design::Whole).then_some(grid)
    }
}
