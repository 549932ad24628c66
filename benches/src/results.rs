//! Everything that a comparison measured, as it is saved.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::extraction::Score;
use crate::throughput::plan::{Metric, Samples};

pub const OURS: &str = "qwen-run";

#[derive(Default, Serialize, Deserialize)]
pub struct Results {
    pub device: String,
    pub threads: usize,
    /// Measured before each model, in GB/s.
    pub bandwidth: Vec<f64>,
    /// The weight bytes that decoding one token reads, by model.
    pub step_bytes: BTreeMap<String, u64>,
    pub versions: BTreeMap<String, String>,
    /// Each peer that did not run, and why.
    pub absent: Vec<String>,
    pub throughput: Vec<Series>,
    pub extraction: Vec<Score>,
}

/// The samples of one metric.
#[derive(Serialize, Deserialize)]
pub struct Series {
    pub model: String,
    pub engine: String,
    pub metric: Metric,
    pub samples: Vec<f64>,
}

pub fn model_name(model: &Path) -> String {
    model.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

impl Results {
    pub fn add(&mut self, model: &Path, engine: &str, version: String, samples: Samples) {
        let model = model_name(model);
        self.versions.insert(engine.into(), version);
        for (metric, sample) in samples {
            match self
                .throughput
                .iter_mut()
                .find(|s| (&s.model, s.engine.as_str(), s.metric) == (&model, engine, metric))
            {
                Some(series) => series.samples.push(sample),
                None => self.throughput.push(Series {
                    model: model.clone(),
                    engine: engine.into(),
                    metric,
                    samples: vec![sample],
                }),
            }
        }
    }

    pub fn note_absent(&mut self, engine: &str, model: &Path, reason: &anyhow::Error) {
        let note = format!("{engine} on {}: {reason:#}", model_name(model));
        eprintln!("did not run: {note}");
        self.absent.push(note);
    }

    pub fn samples(&self, model: &str, engine: &str, metric: Metric) -> Option<&[f64]> {
        let found =
            self.throughput.iter().find(|s| (s.model.as_str(), s.engine.as_str(), s.metric) == (model, engine, metric));
        found.map(|series| series.samples.as_slice())
    }

    /// The distinct values of `field`, in the order measured.
    pub fn distinct<'a, T: PartialEq>(&'a self, field: impl Fn(&'a Series) -> Option<T>) -> Vec<T> {
        self.throughput.iter().filter_map(field).fold(Vec::new(), |mut seen, value| {
            if !seen.contains(&value) {
                seen.push(value);
            }
            seen
        })
    }
}
