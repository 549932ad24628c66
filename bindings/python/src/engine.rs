//! A loaded model, which refuses to work in the child of a fork.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use qwen_run::{EmbedRequest, Event, Request, RerankRequest};
use qwen_run_core::wire::json::parse;
use serde::Deserialize;
use serde_json::json;

use crate::errors::{detached, exception, of_callback, to_json};
use crate::options::Options;

/// The process that first loaded a model, or 0. A fork copies none of its threads, and any of their locks may be held.
static OWNER: AtomicU32 = AtomicU32::new(0);

fn is_forked() -> bool {
    ![0, std::process::id()].contains(&OWNER.load(Relaxed))
}

fn refuse_fork(py: Python<'_>) -> PyResult<()> {
    let message = "this process was forked after a model was loaded, and has none of the engine's threads; \
        use threads, the start method \"spawn\", or load the model only after the fork";
    if is_forked() { Err(exception(py, "ForkError", message.into())) } else { Ok(()) }
}

#[pyclass(frozen, module = "qwen_run._native")]
pub struct Cancel(pub qwen_run::Cancel);

#[pymethods]
impl Cancel {
    #[new]
    fn new() -> Self {
        Self(qwen_run::Cancel::new())
    }

    fn cancel(&self) {
        self.0.cancel();
    }
}

#[pyclass(frozen, module = "qwen_run._native")]
pub struct Engine(Mutex<Option<qwen_run::Engine>>);

#[derive(Deserialize)]
struct Embed {
    texts: Vec<String>,
    instruction: Option<String>,
    dimensions: Option<usize>,
    truncate: bool,
}

#[derive(Deserialize)]
struct Rerank {
    query: String,
    texts: Vec<String>,
    instruction: Option<String>,
    truncate: bool,
}

impl Engine {
    pub fn get(&self, py: Python<'_>) -> PyResult<qwen_run::Engine> {
        refuse_fork(py)?;
        let engine = self.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
        engine.ok_or_else(|| exception(py, "Error", "the engine is closed; make another".into()))
    }
}

/// Calls back, unless the interpreter is shutting down.
fn called<T>(call: impl FnOnce(Python<'_>) -> PyResult<T>) -> qwen_run::Result<T> {
    Python::try_attach(|py| call(py).map_err(of_callback)).unwrap_or(Err(qwen_run::Error::Cancelled))
}

pub fn request(engine: &qwen_run::Engine, input: &str, options: &Options) -> qwen_run::Result<Request> {
    Ok(engine.request(&parse(input, "the request")?)?.options(options.0.clone()))
}

#[pymethods]
impl Engine {
    /// `on_progress` takes a job's name, and its bytes so far and in all. It may be called from any thread.
    #[new]
    fn new(py: Python<'_>, model: String, settings: &str, on_progress: Py<PyAny>) -> PyResult<Self> {
        refuse_fork(py)?;
        OWNER.store(std::process::id(), Relaxed);
        let builder = qwen_run::Engine::builder(model).on_progress(move |progress| {
            // A bar that cannot be drawn is no reason to give up a download.
            Python::try_attach(|py| drop(on_progress.call1(py, (progress.what, progress.done, progress.total))));
        });
        detached(py, || Ok(Self(Mutex::new(Some(builder.json(&parse(settings, "the settings")?)?.load()?)))))
    }

    fn info(&self, py: Python<'_>) -> PyResult<String> {
        let engine = self.get(py)?;
        let info = engine.info();
        let info = json!({
            "name": info.name,
            "file": info.file.to_string_lossy(),
            "digest": info.digest,
            "context": info.context,
            "parallel": info.parallel,
            "can_think": info.can_think,
            "can_call_tools": info.can_call_tools,
            "can_see": info.can_see,
            "embedding_width": info.embedding_width,
            "device": info.device,
            "device_name": info.device_name,
            "notes": ([&info.passed_over[..], &info.notes].concat()),
        });
        Ok(info.to_string())
    }

    fn render(&self, py: Python<'_>, input: &str, options: &Options) -> PyResult<String> {
        let engine = self.get(py)?;
        detached(py, move || Ok(request(&engine, input, options)?.render()?.text))
    }

    fn run(&self, py: Python<'_>, input: &str, options: &Options, cancel: &Cancel) -> PyResult<String> {
        let engine = self.get(py)?;
        detached(py, move || to_json(&request(&engine, input, options)?.cancel_on(&cancel.0).run()?))
    }

    fn stream(
        &self,
        py: Python<'_>,
        input: &str,
        options: &Options,
        cancel: &Cancel,
        on_event: Py<PyAny>,
    ) -> PyResult<()> {
        let (engine, on_event) = (self.get(py)?, &on_event);
        let give = |event: Event| {
            let json = to_json(&event)?;
            called(|py| on_event.call1(py, (json,)).map(drop))
        };
        detached(py, move || {
            request(&engine, input, options)?.cancel_on(&cancel.0).stream()?.try_for_each(|it| give(it?))
        })
    }

    /// Calls each function that `next` gives, until it gives `None`, on threads of its own. `take` gets their results in order.
    fn in_order(&self, py: Python<'_>, next: Py<PyAny>, take: Py<PyAny>, cancel: &Cancel) -> PyResult<()> {
        /// About what the `Result` of an answer with a thought takes.
        const RESULT_BYTES: usize = 16 << 10;
        let engine = self.get(py)?;
        let next = || called(|py| next.call0(py).map(|work| (!work.is_none(py)).then_some(work)));
        let answer = |work: Py<PyAny>| called(move |py| work.call0(py)).map(|result| Some((result, RESULT_BYTES)));
        let take = |result| called(|py| take.call1(py, (result,)).map(drop));
        detached(py, move || engine.in_order(next, &cancel.0, answer, take))
    }

    fn embed(&self, py: Python<'_>, json: &str, cancel: &Cancel) -> PyResult<(Vec<Vec<f32>>, Vec<usize>)> {
        let engine = self.get(py)?;
        detached(py, move || {
            let Embed { texts, instruction, dimensions, truncate } = parse(json, "the texts")?;
            let request = instruction.into_iter().fold(engine.embed(texts), EmbedRequest::instruction);
            let request = dimensions.into_iter().fold(request, EmbedRequest::dimensions);
            request.truncate(truncate).cancel_on(&cancel.0).run().map(|done| (done.vectors, done.truncated))
        })
    }

    /// Gives the scores, the texts that were cut, and warnings.
    fn rerank(&self, py: Python<'_>, json: &str, cancel: &Cancel) -> PyResult<(Vec<f64>, Vec<usize>, Vec<String>)> {
        let engine = self.get(py)?;
        detached(py, move || {
            let Rerank { query, texts, instruction, truncate } = parse(json, "the texts")?;
            let request = instruction.into_iter().fold(engine.rerank(query, texts), RerankRequest::instruction);
            request.truncate(truncate).cancel_on(&cancel.0).run().map(|it| (it.scores, it.truncated, it.warnings))
        })
    }

    /// Running requests go on, and hold the model until they end.
    fn close(&self, py: Python<'_>) {
        if !is_forked() {
            let engine = self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
            py.detach(|| drop(engine));
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        if is_forked() {
            // Dropping it would wait for a thread that this process does not have.
            std::mem::forget(self.0.get_mut().unwrap_or_else(PoisonError::into_inner).take());
        }
    }
}
