//! The routes for embeddings, in both APIs.

use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use qwen_run_core::wire::{BodyField, Params};
use qwen_run_core::{EmbedRequest, Embeddings};
use serde_json::{Value, json};

use super::api_error::Result;
use super::exchange::{Exchange, Reply};
use super::ollama::nanoseconds;
use super::pool::KeepAlive;
use super::task::failed;

/// OpenAI's limit. A reply takes some thirty bytes of memory for each of its values.
pub const MAX_TEXTS: usize = 2048;

struct Embedded {
    /// As the request spelled it.
    model: String,
    embeddings: Embeddings,
    load_time: Duration,
}

/// `/api/embed`
pub fn ollama(exchange: &Exchange) -> Result<Reply> {
    let (start, embedded) = (Instant::now(), embed(exchange, "input")?);
    embedded.reply(json!({
        "model": embedded.model,
        "embeddings": embedded.embeddings.vectors.iter().map(|vector| numbers(vector)).collect::<Value>(),
        "total_duration": nanoseconds(start.elapsed()),
        "load_duration": nanoseconds(embedded.load_time),
        "prompt_eval_count": embedded.embeddings.tokens,
    }))
}

/// `/api/embeddings`, which is older and takes one text.
pub fn ollama_single(exchange: &Exchange) -> Result<Reply> {
    exchange.read(|body| Ok(body.get("prompt").text().map(drop)?))?;
    let embedded = embed(exchange, "prompt")?;
    embedded.reply(json!({ "embedding": numbers(embedded.embeddings.vectors.first().map_or(&[], Vec::as_slice)) }))
}

/// `/v1/embeddings`
pub fn openai(exchange: &Exchange) -> Result<Reply> {
    let write: fn(&[f32]) -> Value = exchange.read(|body| match body.get("encoding_format").text()? {
        _ if texts(&body.get("input"))?.is_empty() => {
            Err(body.get("input").fault("it must have at least one text").into())
        }
        "" | "float" => Ok(numbers as _),
        "base64" => Ok(base64 as _),
        _ => Err(body.get("encoding_format").fault("it must be \"float\" or \"base64\"").into()),
    })?;
    let embedded = embed(exchange, "input")?;
    let Embeddings { vectors, tokens, .. } = &embedded.embeddings;
    let entry = |(index, vector): (usize, &Vec<f32>)| json!({ "object": "embedding", "index": index, "embedding": write(vector) });
    embedded.reply(json!({
        "object": "list",
        "model": embedded.model,
        "data": vectors.iter().enumerate().map(entry).collect::<Value>(),
        "usage": { "prompt_tokens": tokens, "total_tokens": tokens },
    }))
}

/// Embeds the texts in the body's member `input`. Without any, it only loads the model.
fn embed(exchange: &Exchange, input: &str) -> Result<Embedded> {
    let server = &exchange.server;
    let (model, texts, [instruction, salt], [dimensions, context], truncate, keep_alive) = exchange.read(|body| {
        let params = Params::new(body, &server.defaults)?;
        let sizes = [params.get("dimensions").count()?, params.get("num_ctx").count()?.filter(|&tokens| tokens > 0)];
        let model = body.get("model").need::<String>()?;
        let words = [params.get("instruction").read::<String>()?, params.get("cache_salt").read()?];
        Ok((model, texts(&body.get(input))?, words, sizes, params.get("truncate").flag()?, KeepAlive::read(&params)?))
    })?;
    let start = Instant::now();
    let lease = exchange.lease(server.catalog.find(&model)?, keep_alive)?;
    let (load_time, context) = (start.elapsed(), context.into_iter().chain(server.context).min().unwrap_or(usize::MAX));
    let mut request = lease.engine.embed(texts).context(context).truncate(truncate).cancel_on(&exchange.cancel);
    if let Some(dimensions) = dimensions {
        request = request.dimensions(dimensions);
    }
    if let Some(instruction) = instruction {
        request = request.instruction(instruction);
    }
    request = salt.or(server.defaults.options.cache_salt.clone()).into_iter().fold(request, EmbedRequest::cache_salt);
    Ok(Embedded { model, embeddings: request.run().map_err(|error| failed(exchange, &lease, error))?, load_time })
}

fn texts(field: &BodyField) -> Result<Vec<String>> {
    let items = match field.value {
        Value::String(text) if text.is_empty() => Vec::new(),
        Value::String(_) => vec![field.clone()],
        _ => field.items()?,
    };
    if items.first().is_some_and(|first| first.value.is_number() || first.value.is_array()) {
        let remedy =
            "send text, since token ids belong to another model (in LangChain, check_embedding_ctx_length=False)";
        return Err(field.fault(format_args!("it has token ids; {remedy}")).into());
    }
    if items.len() > MAX_TEXTS {
        return Err(field.fault(format_args!("it has more than {MAX_TEXTS} texts; send fewer")).into());
    }
    items.iter().map(|item| Ok(item.need()?)).collect()
}

impl Embedded {
    fn reply(&self, mut reply: Value) -> Result<Reply> {
        let warning = |index: &usize| format!("text {} was truncated to fit the context", index + 1);
        if !self.embeddings.truncated.is_empty() {
            reply["warnings"] = self.embeddings.truncated.iter().map(warning).collect();
        }
        Ok(Reply::Whole(reply))
    }
}

/// Through the shortest decimal of each value, which is half as long as that of its `f64`.
fn numbers(vector: &[f32]) -> Value {
    vector.iter().map(|value| value.to_string().parse::<f64>().ok()).collect()
}

fn base64(vector: &[f32]) -> Value {
    BASE64_STANDARD.encode(vector.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>()).into()
}
