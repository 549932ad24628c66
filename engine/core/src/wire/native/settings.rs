//! An engine's settings as JSON.

use qwen_run_kernels::KvType;
use serde_json::Value;

use super::{members, read, wrong};
use crate::error::{Error, Result};
use crate::model::EngineBuilder;

impl EngineBuilder {
    /// Applies a JSON object whose members are named like the methods `device`, `threads`, `context`, `parallel`,
    /// `max_cache_bytes`, `kv`, `draft` and `offline`. A null is passed over.
    pub fn json(self, settings: &Value) -> Result<Self> {
        members(settings, "the settings")?.try_fold(self, |builder, (name, value)| {
            Ok(match name {
                "device" => builder.device(read::<String>(name, value)?.parse().map_err(|why| wrong(name, why))?),
                "threads" => builder.threads(read(name, value)?),
                "context" => builder.context(read(name, value)?),
                "parallel" => builder.parallel(read(name, value)?),
                "max_cache_bytes" => builder.max_cache_bytes(read(name, value)?),
                "kv" if value == "f16" => builder.kv(KvType::F16),
                "kv" if value == "q8" => builder.kv(KvType::Q8),
                "kv" => return Err(wrong(name, "it must be \"f16\" or \"q8\"")),
                "draft" => builder.draft(read::<String>(name, value)?),
                "offline" => builder.offline(read(name, value)?),
                _ => {
                    let names = "device, threads, context, parallel, max_cache_bytes, kv, draft and offline";
                    return Err(Error::Options(format!("there is no setting {name:?}; the settings are {names}")));
                }
            })
        })
    }
}
