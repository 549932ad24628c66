//! A request's options, whose schema is compiled once.

use pyo3::prelude::*;
use qwen_run::{Rule, Ruling};
use qwen_run_core::wire::json::parse;

use crate::errors::{detached, of_callback, to_json};
use crate::learn::Learned;

#[pyclass(frozen, module = "qwen_run._native")]
pub struct Options(pub qwen_run::Options);

impl Options {
    pub fn schema(&self) -> Option<qwen_run::Schema> {
        self.0.format.as_ref()?.schema().cloned()
    }
}

#[pymethods]
impl Options {
    #[new]
    fn new(py: Python<'_>, json: &str) -> PyResult<Self> {
        detached(py, || {
            let options = qwen_run::Options::from_json(&parse(json, "the options")?)?;
            options.check().map(|()| Self(options))
        })
    }

    /// `rule` takes an answer's text, and gives `None`, or a reason and whether that calls for a review.
    fn with_rule(&self, name: String, rule: Py<PyAny>) -> Self {
        let mut options = self.0.clone();
        options.rules.push(Rule::fallible(name, move |text, _| {
            Python::attach(|py| match rule.call1(py, (text,)).and_then(|ruling| ruling.extract(py)) {
                Ok(None) => Ok(Ruling::Accept),
                Ok(Some((reason, false))) => Ok(Ruling::Reject(reason)),
                Ok(Some((reason, true))) => Ok(Ruling::Review(reason)),
                Err(raised) => Err(of_callback(raised)),
            })
        }));
        Self(options)
    }

    /// `json` is the source as a JSON string, which may have half a surrogate pair.
    fn with_source(&self, py: Python<'_>, json: &str) -> PyResult<Self> {
        let mut options = self.0.clone();
        options.source = Some(detached(py, || parse(json, "the text"))?);
        Ok(Self(options))
    }

    /// `json` is what `read_document` gave.
    fn with_document(&self, py: Python<'_>, json: &str) -> PyResult<Self> {
        let mut options = self.0.clone();
        options.set_document(detached(py, || parse::<qwen_run::document::Document>(json, "the document"))?);
        Ok(Self(options))
    }

    fn with_images(&self, py: Python<'_>, files: Vec<Vec<u8>>) -> PyResult<Self> {
        let mut options = self.0.clone();
        options.images = detached(py, || Ok(files.into_iter().map(qwen_run::Image::new).collect::<Result<_, _>>()?))?;
        Ok(Self(options))
    }

    fn with_learned(&self, learned: &Learned) -> Self {
        let mut options = self.0.clone();
        options.learned = Some(learned.0.clone());
        Self(options)
    }

    fn check_schema(&self, py: Python<'_>, samples: Vec<String>) -> PyResult<String> {
        detached(py, || to_json(&self.0.check_schema(&samples)?))
    }
}
