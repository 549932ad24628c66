//! Ollama's routes about models.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use qwen_run_core::model::card::{self, ModelCard};
use qwen_run_core::wire::BodyField;
use qwen_run_models::{Model, Progress};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::timestamp;
use crate::Shared;
use crate::api_error::Result;
use crate::catalog::Listing;
use crate::exchange::{Exchange, Reply};
use crate::pool::Resident;

/// The release of Ollama whose protocol this is. Clients compare it to decide whether to send schemas and tools.
const PROTOCOL_VERSION: &str = "0.24.0";
/// The least time between two lines about one download.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

pub fn version(_: &Shared) -> Result<Value> {
    Ok(json!({ "version": PROTOCOL_VERSION, "qwen_run_version": env!("CARGO_PKG_VERSION") }))
}

pub fn tags(server: &Shared) -> Result<Value> {
    let described = |offer: &Listing| {
        let mut entry = entry(offer);
        // Safetensors have no template to try until they have been converted.
        let of = |model| card::capabilities(&server.catalog.find(&offer.name).ok()?, &model).ok();
        if let Some(capabilities) = Model::open(&offer.path).ok().and_then(of) {
            entry["capabilities"] = capabilities.into();
        }
        entry
    };
    Ok(json!({ "models": server.catalog.offers().iter().map(described).collect::<Value>() }))
}

pub fn ps(server: &Shared) -> Result<Value> {
    let running = |Resident { model, device, gpu_share, time_left }: Resident| {
        let offer = Listing::of(&model);
        let mut entry = entry(&offer);
        entry["expires_at"] = timestamp(SystemTime::now() + time_left).into();
        entry["size_vram"] = ((offer.size as f64 * gpu_share) as u64).into();
        entry["context_length"] = offer.card.map(|card| card.context).into_iter().chain(server.context).min().into();
        entry["device"] = device.into();
        entry
    };
    Ok(json!({ "models": server.pool.residents().into_iter().map(running).collect::<Value>() }))
}

fn entry(offer: &Listing) -> Value {
    let of_path = || hex::encode(Sha256::digest(offer.path.as_os_str().as_encoded_bytes()));
    json!({
        "name": offer.name,
        "model": offer.name,
        "modified_at": timestamp(offer.modified),
        "size": offer.size,
        "digest": offer.card.as_ref().map_or_else(of_path, |card| card.digest.clone()),
        "details": offer.card.as_ref().map_or_else(|| json!({ "format": "safetensors" }), details),
    })
}

fn details(card: &ModelCard) -> Value {
    json!({
        "parent_model": "",
        "format": "gguf",
        "family": card.summary.architecture,
        "families": [card.summary.architecture],
        "parameter_size": card.parameter_size(),
        "quantization_level": card.summary.quantization,
    })
}

/// Older clients say `name`. Those written in Go then send an empty `model` too.
fn model_name(body: &BodyField) -> Result<String> {
    let (model, name) = (body.get("model"), body.get("name"));
    Ok(if model.text()?.is_empty() && !name.is_absent() { name } else { model }.need()?)
}

pub fn show(exchange: &Exchange) -> Result<Reply> {
    let located = exchange.server.catalog.find(&exchange.read(model_name)?)?;
    exchange.prepare(|| {
        let model = Model::open(&located.path)?;
        let card = ModelCard::of(&model)?;
        let mut info = card.summary.metadata.clone();
        let template = info.shift_remove("tokenizer.chat_template").unwrap_or_else(|| "".into());
        info.insert("general.parameter_count".into(), card.summary.parameters.into());
        Ok(Reply::Whole(json!({
            "template": template,
            "system": located.defaults.system.as_deref().unwrap_or_default(),
            "parameters": card::parameters(&located.defaults).join("\n"),
            "details": details(&card),
            "model_info": info,
            "capabilities": card::capabilities(&located, &model)?,
            "modified_at": located.path.metadata().and_then(|file| file.modified()).ok().map(timestamp),
        })))
    })
}

pub fn pull(exchange: &Exchange) -> Result<Reply> {
    let (name, stream) = exchange.read(|body| Ok((model_name(body)?, body.get("stream").read()?.unwrap_or(true))))?;
    let last_line = Mutex::new(None::<Instant>);
    exchange.server.catalog.pull(&name, &|Progress { what, done, total, .. }| {
        let mut last_line = last_line.lock().unwrap_or_else(PoisonError::into_inner);
        if stream && (done == total || last_line.is_none_or(|time| time.elapsed() >= PROGRESS_INTERVAL)) {
            *last_line = Some(Instant::now());
            // Clients draw one bar for each digest, and print a status that has none.
            let digest = format!("sha256:{}", hex::encode(Sha256::digest(&what)));
            exchange.send(&match total {
                0 => json!({ "status": what }),
                _ => json!({ "status": what, "digest": digest, "total": total, "completed": done }),
            });
        }
    })?;
    let success = json!({ "status": "success" });
    if !stream {
        return Ok(Reply::Whole(success));
    }
    exchange.send(&success);
    Ok(Reply::Streamed)
}
