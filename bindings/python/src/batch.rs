//! Resumable batches, and what is made from their journals.

use std::path::PathBuf;

use pyo3::prelude::*;
use qwen_run::batch::{Audit, Batch, ReviewPage, Summary, Table};
use qwen_run_core::wire::apply_settings;
use qwen_run_core::wire::json::parse;
use serde_json::json;

use crate::engine::{Cancel, Engine};
use crate::errors::{detached, to_json};
use crate::options::Options;

/// `plan` has the input, the journal and the settings. `on_progress` takes the counts of the records that are done and
/// of all. Gives the summary, and any warnings.
#[pyfunction]
pub fn run_batch(
    py: Python<'_>,
    engine: &Engine,
    plan: (PathBuf, PathBuf, String),
    options: &Options,
    cancel: &Cancel,
    on_progress: Py<PyAny>,
) -> PyResult<(String, Vec<String>)> {
    let (engine, on_progress, (input, journal, settings)) = (engine.get(py)?, &on_progress, plan);
    detached(py, move || {
        let mut batch = Batch::builder(input, journal).options(options.0.clone()).cancel_on(&cancel.0);
        apply_settings(&mut batch.settings, &parse(&settings, "the settings")?)?;
        let batch = batch.open()?;
        let warnings = batch.warnings().to_vec();
        // A bar that cannot be drawn is no reason to stop.
        let show = |so_far: &Summary| Python::attach(|py| drop(on_progress.call1(py, (so_far.done, so_far.total))));
        let summary = batch.run(&engine, show)?;
        let (text, score) = (summary.to_string(), summary.score());
        Ok((
            to_json(
                &json!({ "done": summary.done, "usable": summary.usable, "text": text, "score": score, "lesson": summary.lesson }),
            )?,
            warnings,
        ))
    })
}

/// Gives the rows, and any warnings.
#[pyfunction]
pub fn write_table(
    py: Python<'_>,
    journal: PathBuf,
    path: PathBuf,
    corrections: Option<PathBuf>,
    rows: Option<String>,
    options: &Options,
) -> PyResult<(u64, Vec<String>)> {
    let table =
        rows.into_iter().fold(corrections.into_iter().fold(Table::new(journal), Table::corrections), Table::rows);
    let table = options.schema().into_iter().fold(table, Table::schema);
    detached(py, || Ok(table.write(path)?)).map(|written| (written.rows, written.warnings))
}

/// Gives the records, and any warnings.
#[pyfunction]
pub fn write_review(
    py: Python<'_>,
    journal: PathBuf,
    path: PathBuf,
    corrections: Option<PathBuf>,
    only_doubtful: bool,
    options: &Options,
) -> PyResult<(u64, Vec<String>)> {
    let page =
        corrections.into_iter().fold(ReviewPage::new(journal), ReviewPage::corrections).only_doubtful(only_doubtful);
    let page = options.schema().into_iter().fold(page, ReviewPage::schema);
    detached(py, || Ok(page.write(path)?)).map(|written| (written.rows, written.warnings))
}

/// Gives the bound and its sentence if there are corrections, and otherwise writes the page and gives the sample.
#[pyfunction]
pub fn audit(
    py: Python<'_>,
    journal: PathBuf,
    size: usize,
    page: Option<PathBuf>,
    corrections: Vec<PathBuf>,
) -> PyResult<(String, Vec<String>)> {
    let audit = Audit::new(&journal, size);
    detached(py, || {
        let sample = audit.sample()?;
        if corrections.is_empty() {
            let written = audit.write_page(page.unwrap_or_else(|| Audit::default_path(&journal)))?;
            return Ok((to_json(&sample)?, written.warnings));
        }
        let bound = audit.bound(&corrections)?;
        let mut members = json!(bound);
        members["text"] = bound.to_string().into();
        Ok((members.to_string(), sample.warnings))
    })
}

/// Gives the first and the last record of each gap.
#[pyfunction]
pub fn merge(py: Python<'_>, shards: Vec<PathBuf>, output: PathBuf) -> PyResult<Vec<(u64, u64)>> {
    let merged = detached(py, || Ok(qwen_run::batch::merge(&shards, output)?))?;
    Ok(merged.gaps.into_iter().map(|gap| gap.into_inner()).collect())
}
