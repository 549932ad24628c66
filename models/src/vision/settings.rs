//! What a tower's tensors do not tell, as each kind of file states it.

use std::path::Path;

use serde_json::Value;

use crate::convert::{CONFIG, PREPROCESSOR};
use crate::error::quoted;
use crate::gguf::{Header, Metadata};
use crate::{Error, Model, Result, files};

/// How an image is shown to a tower.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Design {
    /// Qwen's: in one piece, with RoPE over rows and columns.
    Whole,
    /// That of Idefics3: in square tiles of `side` pixels, once its longer side has become `longest`.
    Tiles { side: usize, longest: usize },
}

#[derive(Debug)]
pub struct Settings {
    pub design: Design,
    pub heads: usize,
    pub norm_eps: f32,
    /// The side of a patch in pixels, and that of a group in patches.
    pub patch: usize,
    pub merge: usize,
    /// The blocks whose results are added after the decoder's first layers.
    pub taps: Vec<usize>,
    /// Of each colour, on a scale from 0 to 1.
    pub mean: Vec<f32>,
    pub deviation: Vec<f32>,
    /// The area that a smaller image is enlarged to.
    pub least_pixels: usize,
    /// See [`Place::sections`](qwen_run_kernels::Place::sections).
    pub sections: [usize; 2],
}

const LEAST_PIXELS: usize = 65_536;

impl Settings {
    /// An mmproj has its keys under `clip`, and one of Ollama's files under the model's architecture.
    pub fn of_file(Header { metadata, tensors, .. }: &Header, model: &Model) -> Result<Self> {
        let owner = metadata.required("general.architecture", Metadata::text)?;
        let key = |name: &str| format!("{owner}.vision.{name}");
        let (count, need) = (|name| metadata.count(&key(name)), |name| metadata.required(&key(name), Metadata::count));
        let design = match metadata.text("clip.projector_type")?.or(metadata.text("clip.vision.projector_type")?) {
            None if !tensors.keys().any(|name| name.starts_with("v.")) => {
                return Err(metadata.fault("it has no vision tower; name the model's mmproj file"));
            }
            None | Some("qwen3vl_merger") => Design::Whole,
            Some("idefics3") => {
                let side = need("image_size")?;
                Design::Tiles { side, longest: count("preproc_image_size")?.unwrap_or(4 * side) }
            }
            Some(other) => {
                return Err(metadata
                    .fault(format!("its tower is {}; qwen3vl_merger and idefics3 are supported", quoted(other))));
            }
        };
        // An mmproj names its taps' tensors after their blocks.
        let tap = |name: &String| name.strip_prefix("v.deepstack.")?.strip_suffix(".norm.weight")?.parse().ok();
        let mut taps: Vec<usize> = tensors.keys().filter_map(tap).collect();
        taps.sort_unstable();
        let listed = metadata.integers(&key("deepstack_visual_indexes"))?.filter(|_| taps.is_empty());
        taps.extend(listed.into_iter().flatten().map(|block| block as usize));
        let eps = metadata.positive(&key("attention.layer_norm_epsilon"))?;
        let settings = Self {
            design,
            heads: need("attention.head_count")?,
            norm_eps: eps.map_or(1e-6, |it| it as f32),
            patch: need("patch_size")?,
            merge: count("spatial_merge_size")?.or(count("projector.scale_factor")?).unwrap_or(2),
            taps,
            mean: metadata.numbers(&key("image_mean"))?.unwrap_or(vec![0.5; 3]),
            deviation: metadata.numbers(&key("image_std"))?.unwrap_or(vec![0.5; 3]),
            least_pixels: count("image_min_pixels")?.or(count("shortest_edge")?).unwrap_or(LEAST_PIXELS),
            sections: stated_sections(model)?,
        };
        settings.checked().map_err(|fault| metadata.fault(fault))
    }

    pub fn of_folder(folder: &Path, model: &Model) -> Result<Self> {
        let (file, preparing) = (folder.join(CONFIG), folder.join(PREPROCESSOR));
        let config: Value = files::read_json(&file)?;
        let preparing: Value = if preparing.exists() { files::read_json(&preparing)? } else { Value::Null };
        let (vision, text) = (&config["vision_config"], &config["text_config"]);
        let count = |value: &Value| value.as_u64().filter(|&it| it < 1 << 24).map(|it| it as usize);
        let need =
            |key: &str| count(&vision[key]).ok_or_else(|| Error::file(&file, format!("its vision_config lacks {key}")));
        let counts = |value: &Value| Vec::from_iter(value.as_array().into_iter().flatten().filter_map(count));
        let colours = |key: &str| serde_json::from_value(preparing[key].clone()).unwrap_or(vec![0.5; 3]);
        if let Some(other) = vision["hidden_act"].as_str().filter(|it| *it != "gelu_pytorch_tanh") {
            return Err(Error::file(&file, format!("its tower's activation {} is not supported", quoted(other))));
        }
        let (design, heads, merge) = match count(&config["scale_factor"]) {
            None => (Design::Whole, need("num_heads")?, need("spatial_merge_size")?),
            Some(merge) => {
                let (side, longest) =
                    (need("image_size")?, [&preparing, vision].map(|it| count(&it["size"]["longest_edge"])));
                let longest = longest[0].or(longest[1]).unwrap_or(4 * side);
                (Design::Tiles { side, longest }, need("num_attention_heads")?, merge)
            }
        };
        let sections = ["rope_parameters", "rope_scaling"].map(|key| counts(&text[key]["mrope_section"])).concat();
        let settings = Self {
            design,
            heads,
            norm_eps: vision["layer_norm_eps"].as_f64().map_or(1e-6, |it| it as f32),
            patch: need("patch_size")?,
            merge,
            taps: counts(&vision["deepstack_visual_indexes"]),
            mean: colours("image_mean"),
            deviation: colours("image_std"),
            least_pixels: count(&preparing["size"]["shortest_edge"]).unwrap_or(LEAST_PIXELS),
            sections: if let [_, rows, columns, ..] = sections[..] { [rows, columns] } else { stated_sections(model)? },
        };
        settings.checked().map_err(|fault| Error::file(&file, fault))
    }

    fn checked(self) -> Result<Self, &'static str> {
        let has_tiles = |side: usize, longest| {
            (1..=64).contains(&(side / self.patch))
                && (side / self.patch).is_multiple_of(self.merge)
                && (1..=6 * side).contains(&longest)
        };
        let is_sound = (1..=64).contains(&self.patch)
            && (1..=8).contains(&self.merge)
            && [&self.mean, &self.deviation].iter().all(|it| it.len() == 3 && it.iter().all(|it| it.is_finite()))
            && self.deviation.iter().all(|&it| it > 0.0)
            && if let Design::Tiles { side, longest } = self.design {
                has_tiles(side, longest)
            } else {
                self.merge <= 2
            };
        is_sound
            .then_some(self)
            .ok_or("its sizes of patches and tiles, or its colours, are those of no supported tower")
    }
}

/// The sections that the model's own file states under llama.cpp's key or one of Ollama's, or else its family's.
fn stated_sections(model: &Model) -> Result<[usize; 2]> {
    let family = model.config().family;
    for key in ["rope.dimension_sections", "rope.mrope_section", "mrope_sections"] {
        if let Some(&[_, rows, columns, ..]) =
            model.header.metadata.integers(&format!("{}.{key}", family.name))?.as_deref()
        {
            return Ok([rows, columns].map(|it| it as usize));
        }
    }
    Ok(if family.has_delta_net { [11, 10] } else { [20, 20] })
}
