//! The keys that differ with a family's kinds of layer, as llama.cpp and Ollama each write them.

use qwen_run_kernels::{CONVOLUTION_TAPS, DeltaHeads};

use super::{FFN, KV_HEADS, LAYERS};
use crate::gguf::{Entries, Metadata};
use crate::{DeltaDims, Dims, ExpertDims, Family, Result};

const EXPERTS: &str = "expert_count";
const EXPERTS_USED: &str = "expert_used_count";
const EXPERT_WIDTH: &str = "expert_feed_forward_length";
const SHARED_WIDTH: &str = "expert_shared_feed_forward_length";
const TAPS: &str = "ssm.conv_kernel";
const DELTA_WIDTH: &str = "ssm.state_size";
const KEY_HEADS: &str = "ssm.group_count";
const VALUE_HEADS: &str = "ssm.time_step_rank";
const ALL_VALUES: &str = "ssm.inner_size";
const INTERVAL: &str = "full_attention_interval";

pub(super) struct Stated<'a> {
    pub metadata: &'a Metadata,
    pub family: &'a Family,
}

impl Stated<'_> {
    fn key(&self, name: &str) -> String {
        format!("{}.{name}", self.family.name)
    }

    fn count(&self, name: &str) -> Result<usize> {
        self.metadata.required(&self.key(name), Metadata::count)
    }

    /// Without those at the end that only predict further tokens.
    pub fn layers(&self) -> Result<usize> {
        Ok(self.count(LAYERS)?.saturating_sub(self.metadata.index(&self.key(super::PREDICTION_LAYERS))?.unwrap_or(0)))
    }

    pub fn ffn(&self) -> Result<usize> {
        self.count(if self.family.has_experts { EXPERT_WIDTH } else { FFN })
    }

    /// Ollama lists the KV heads by layer, with 0 for each delta net.
    fn listed_kv_heads(&self) -> Result<Option<Vec<i32>>> {
        let key = self.key(KV_HEADS);
        if self.metadata.scalars.contains_key(&key) { Ok(None) } else { self.metadata.integers(&key) }
    }

    pub fn kv_heads(&self) -> Result<Option<usize>> {
        match self.listed_kv_heads()? {
            Some(listed) => Ok(listed.into_iter().find(|&heads| heads > 0).map(|heads| heads as usize)),
            None => self.metadata.count(&self.key(KV_HEADS)),
        }
    }

    pub fn experts(&self) -> Result<ExpertDims> {
        let shared = self.metadata.index(&self.key(SHARED_WIDTH))?.filter(|&width| width > 0);
        Ok(ExpertDims { count: self.count(EXPERTS)?, used: self.count(EXPERTS_USED)?, shared })
    }

    pub fn delta_net(&self, layers: usize) -> Result<DeltaDims> {
        let metadata = self.metadata;
        let heads = DeltaHeads {
            keys: self.count(KEY_HEADS)?,
            values: self.count(VALUE_HEADS)?,
            width: self.count(DELTA_WIDTH)?,
        };
        for (name, usual) in [(TAPS, CONVOLUTION_TAPS), (ALL_VALUES, heads.v_width())] {
            let (found, key) = (self.count(name)?, self.key(name));
            if found != usual {
                return Err(metadata.fault(format!("{key} is {found}, where {usual} is supported; use another model")));
            }
        }
        if heads.values > heads.keys && metadata.flag(&self.key("ssm.v_head_reordered"))? == Some(false) {
            return Err(metadata.fault("its value heads are not in GGUF's order; get a newer conversion of the model"));
        }
        let from_heads = self.listed_kv_heads()?.map(|listed| listed.into_iter().map(|heads| heads == 0).collect());
        let interval = match metadata.flags(&self.key("attention.recurrent_layers"))?.or(from_heads) {
            Some(listed) => {
                DeltaDims::interval_of(&listed[..layers.min(listed.len())]).map_err(|it| metadata.fault(it))?
            }
            None => metadata.count(&self.key(INTERVAL))?.unwrap_or(DeltaDims::USUAL_INTERVAL),
        };
        Ok(DeltaDims { heads, interval })
    }
}

pub(super) fn write(dims: &Dims, key: impl Fn(&str) -> String, entries: &mut Entries) {
    let mut counts = Vec::new();
    if let Some(ExpertDims { count, used, shared }) = dims.experts {
        counts.extend([(EXPERTS, count), (EXPERTS_USED, used), (EXPERT_WIDTH, dims.ffn)]);
        counts.extend(shared.map(|width| (SHARED_WIDTH, width)));
    }
    if let Some(DeltaDims { heads, interval }) = dims.delta_net {
        counts.extend([(TAPS, CONVOLUTION_TAPS), (DELTA_WIDTH, heads.width), (KEY_HEADS, heads.keys)]);
        counts.extend([(VALUE_HEADS, heads.values), (ALL_VALUES, heads.v_width()), (INTERVAL, interval)]);
        // llama.cpp needs the pairs that turn with time, height and width. In text those three are the same.
        let pairs = dims.rope_width as i32 / 2;
        entries.integers(&key("rope.dimension_sections"), &[(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0]);
    }
    counts.into_iter().for_each(|(name, count)| entries.count(&key(name), count));
}
