//! `/v1/rerank`, in the form that llama.cpp, vLLM, Jina and Cohere share.

use qwen_run_core::RerankRequest;
use qwen_run_core::wire::{BodyField, Params};
use serde_json::{Value, json};

use super::api_error::Result;
use super::embed::MAX_TEXTS;
use super::exchange::{Exchange, Reply};
use super::pool::KeepAlive;
use super::{task::failed, tokens};

struct Asked {
    model: String,
    query: String,
    documents: Vec<String>,
    top: Option<usize>,
    returns_documents: bool,
    instruction: Option<String>,
    salt: Option<String>,
    context: Option<usize>,
    truncate: bool,
    keep_alive: Option<KeepAlive>,
    warnings: Vec<String>,
}

fn read(body: &BodyField, exchange: &Exchange) -> Result<Asked> {
    let (params, list) = (Params::new(body, &exchange.server.defaults)?, body.get("documents"));
    let text = |item: &BodyField| if item.value.is_object() { item.get("text").need() } else { item.need() };
    let documents: Vec<String> = list.items()?.iter().map(text).collect::<Result<_, _>>()?;
    if !(1..=MAX_TEXTS).contains(&documents.len()) {
        return Err(list.fault(format_args!("it must have from 1 to {MAX_TEXTS} texts")).into());
    }
    Ok(Asked {
        model: tokens::model(body, exchange)?,
        query: body.get("query").need()?,
        documents,
        top: body.get("top_n").count()?.filter(|&count| count > 0),
        returns_documents: body.get("return_documents").flag()?,
        instruction: params.get("instruction").read()?,
        salt: params.get("cache_salt").read()?.or(exchange.server.defaults.options.cache_salt.clone()),
        context: params.get("num_ctx").count()?.filter(|&tokens| tokens > 0),
        truncate: params.get("truncate").flag()?,
        keep_alive: KeepAlive::read(&params)?,
        warnings: params.unknown()?.map(|names| format!("unknown options were ignored: {names}")).into_iter().collect(),
    })
}

pub fn rerank(exchange: &Exchange) -> Result<Reply> {
    let (server, mut asked) = (&exchange.server, exchange.read(|body| read(body, exchange))?);
    let lease = exchange.lease(server.catalog.find(&asked.model)?, asked.keep_alive)?;
    let context = asked.context.into_iter().chain(server.context).min().unwrap_or(usize::MAX);
    let request = lease.engine.rerank(&asked.query, &asked.documents).context(context).truncate(asked.truncate);
    let request = asked.instruction.iter().fold(request, RerankRequest::instruction);
    let request = asked.salt.iter().fold(request, RerankRequest::cache_salt).cancel_on(&exchange.cancel);
    let ranking = request.run().map_err(|error| failed(exchange, &lease, error))?;

    let result = |index: usize| {
        let mut result = json!({ "index": index, "relevance_score": ranking.scores[index] });
        if asked.returns_documents {
            result["document"] = json!({ "text": asked.documents[index] });
        }
        result
    };
    let mut reply = json!({
        "object": "list",
        "model": asked.model,
        "results": ranking.order().into_iter().take(asked.top.unwrap_or(usize::MAX)).map(result).collect::<Value>(),
        "usage": { "prompt_tokens": ranking.tokens, "total_tokens": ranking.tokens },
    });
    asked
        .warnings
        .extend(ranking.truncated.iter().map(|it| format!("text {} was truncated to fit the context", it + 1)));
    asked.warnings.extend(ranking.warnings);
    if !asked.warnings.is_empty() {
        reply["warnings"] = asked.warnings.into();
    }
    Ok(Reply::Whole(reply))
}
