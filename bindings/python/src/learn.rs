//! What was learned from labels.

use std::path::PathBuf;

use pyo3::prelude::*;
use qwen_run::Label;
use qwen_run::batch::{Learning, learn_from};
use qwen_run::document::Document;
use qwen_run_core::Trials;
use qwen_run_core::wire::json::parse;
use serde::Deserialize;
use serde_json::Value;

use crate::engine::{Cancel, Engine, request};
use crate::errors::{detached, to_json};
use crate::options::Options;

#[pyclass(frozen, module = "qwen_run._native")]
pub struct Learned(pub qwen_run::Learned);

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Labels {
    Files(Vec<PathBuf>),
    Pairs(Vec<(Document, Value)>),
}

#[pymethods]
impl Learned {
    /// `asked` has a request's input and its labels, as JSON. `on_progress` takes the counts of the labels that the
    /// model has answered, and is to answer.
    #[new]
    fn new(
        py: Python<'_>,
        engine: &Engine,
        asked: (String, String),
        options: &Options,
        cancel: &Cancel,
        on_progress: Py<PyAny>,
    ) -> PyResult<Self> {
        let (engine, on_progress, (input, labels)) = (engine.get(py)?, &on_progress, asked);
        // A bar that cannot be drawn is no reason to stop.
        let show = |done: usize, total: usize| Python::attach(|py| drop(on_progress.call1(py, (done, total))));
        detached(py, move || {
            let request = request(&engine, &input, options)?.cancel_on(&cancel.0);
            Ok(Self(match parse(&labels, "the labels")? {
                Labels::Files(files) => learn_from(&request, &files, |event| {
                    if let Learning::Trying { done, total } = event {
                        show(done, total);
                    }
                })?,
                Labels::Pairs(pairs) => {
                    let labels = pairs.into_iter().map(|(document, answer)| Label::of_document(&document, answer));
                    request.learn_with(labels.collect(), &mut Trials::default(), &mut { show })?
                }
            }))
        })
    }

    /// As JSON.
    fn lesson(&self, py: Python<'_>) -> PyResult<String> {
        detached(py, || to_json(self.0.lesson()))
    }
}
