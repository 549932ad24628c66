//! Resumable batches, and what is made from their journals.

use std::path::PathBuf;

use pyo3::prelude::*;
use qwen_run::batch::{Batch, BatchBuilder, InputFormat, ReviewPage, Summary, Table};
use qwen_run_core::wire::json::parse;
use serde::Deserialize;
use serde_json::json;

use crate::engine::{Cancel, Engine};
use crate::errors::{detached, to_json};
use crate::options::Options;

#[derive(Deserialize)]
struct Plan {
    input: PathBuf,
    journal: PathBuf,
    input_format: Option<InputFormat>,
    raw: bool,
    template: Option<String>,
    examples: Option<PathBuf>,
    encoding: Option<String>,
    sheet: Option<String>,
    id_field: Option<String>,
    keep: Vec<String>,
    expect: Vec<String>,
    expect_corrections: Option<PathBuf>,
    shard: String,
    redo_failed: bool,
    store_texts: bool,
}

impl Plan {
    fn builder(self) -> qwen_run::Result<BatchBuilder> {
        let mut batch = Batch::builder(self.input, self.journal).shard(self.shard.parse()?);
        batch = self.template.as_deref().map(str::parse).transpose()?.into_iter().fold(batch, BatchBuilder::template);
        batch = self.encoding.as_deref().map(str::parse).transpose()?.into_iter().fold(batch, BatchBuilder::encoding);
        batch = self.examples.into_iter().fold(batch, BatchBuilder::examples);
        batch = self.input_format.into_iter().fold(batch.raw(self.raw), BatchBuilder::input_format);
        batch = self.sheet.into_iter().fold(batch, BatchBuilder::sheet);
        batch = self.id_field.into_iter().fold(batch, BatchBuilder::id_field);
        batch = self.keep.into_iter().fold(batch, BatchBuilder::keep);
        batch = self.expect.into_iter().fold(batch, BatchBuilder::expect);
        batch = self.expect_corrections.into_iter().fold(batch, BatchBuilder::expect_corrections);
        Ok(batch.redo_failed(self.redo_failed).store_texts(self.store_texts))
    }
}

/// `on_progress` takes the counts of the records that are done and of all. Gives the summary, and any warnings.
#[pyfunction]
pub fn run_batch(
    py: Python<'_>,
    engine: &Engine,
    plan: &str,
    options: &Options,
    cancel: &Cancel,
    on_progress: Py<PyAny>,
) -> PyResult<(String, Vec<String>)> {
    let (engine, on_progress) = (engine.get(py)?, &on_progress);
    detached(py, move || {
        let batch =
            parse::<Plan>(plan, "the batch")?.builder()?.options(options.0.clone()).cancel_on(&cancel.0).open()?;
        let warnings = batch.warnings().to_vec();
        // A bar that cannot be drawn is no reason to stop.
        let show = |so_far: &Summary| Python::attach(|py| drop(on_progress.call1(py, (so_far.done, so_far.total))));
        let summary = batch.run(&engine, show)?;
        let (text, score) = (summary.to_string(), summary.score());
        Ok((
            to_json(&json!({ "done": summary.done, "usable": summary.usable, "text": text, "score": score }))?,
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

/// Gives the first and the last record of each gap.
#[pyfunction]
pub fn merge(py: Python<'_>, shards: Vec<PathBuf>, output: PathBuf) -> PyResult<Vec<(u64, u64)>> {
    let merged = detached(py, || Ok(qwen_run::batch::merge(&shards, output)?))?;
    Ok(merged.gaps.into_iter().map(|gap| gap.into_inner()).collect())
}
