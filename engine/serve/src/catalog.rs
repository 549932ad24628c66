//! The models that the server offers: those given with `-m`, and those that are installed. A request's name for a
//! model is never read as a path.

use std::path::PathBuf;
use std::time::SystemTime;

use axum::http::StatusCode;
use qwen_run_core::model::card::ModelCard;
use qwen_run_core::{EngineBuilder, Error};
use qwen_run_models::{Fetch, Installed, Located, Model, Progress};

use super::api_error::{ApiError, Result};
use super::{Level, Log};
use crate::error::ServeError;

pub struct Catalog {
    given: Vec<Located>,
    offline: bool,
}

/// An entry in the list of models.
pub struct Listing {
    pub name: String,
    pub path: PathBuf,
    pub size: u64,
    pub modified: SystemTime,
    /// Absent for safetensors, which are converted on their first use, and for a file that has been deleted.
    pub card: Option<ModelCard>,
}

impl Listing {
    pub fn of(model: &Located) -> Self {
        let card = ModelCard::read(&model.path).ok();
        let size = card.as_ref().map_or(0, |card| card.summary.file_bytes);
        let modified = model.path.metadata().and_then(|file| file.modified()).unwrap_or(SystemTime::UNIX_EPOCH);
        Self { name: model.name.clone(), path: model.path.clone(), size, modified, card }
    }
}

impl Catalog {
    /// Finds each of `models`, downloading it if need be, and checks that it can be run.
    pub fn new(models: &[String], loader: &EngineBuilder, log: &Log) -> Result<Self, ServeError> {
        loader.open_draft()?;
        let mut given = Vec::<Located>::new();
        for model in models {
            let located = loader.locate_model(model)?;
            Model::open(&located.path).map_err(Error::from_model)?;
            if given.iter().any(|other| same_name(&other.name, &located.name)) {
                return Err(ServeError::Options(format!(
                    "two models would be named {:?}; rename a file",
                    located.name
                )));
            }
            log(Level::Note, &format!("offering {} ({})", located.name, located.path.display()));
            given.push(located);
        }
        Ok(Self { given, offline: loader.settings.offline })
    }

    /// The name of the model that the server was started with, if that was just one.
    pub fn only(&self) -> Option<&str> {
        if let [only] = &self.given[..] { Some(&only.name) } else { None }
    }

    /// The model of this name, if it needs no download.
    pub fn find(&self, name: &str) -> Result<Located> {
        self.locate(name, &Fetch { offline: true, progress: None }).map_err(|error| match error {
            error if error.is_not_found() => {
                let message = format!("model {name:?} not found; pull it first, or take one from /api/tags");
                ApiError::new(StatusCode::NOT_FOUND, message).code("model_not_found")
            }
            error => error.into(),
        })
    }

    /// Downloads the model of this name, unless it is here, and checks that it can be run.
    pub fn pull(&self, name: &str, progress: &(dyn Fn(Progress) + Sync)) -> Result<()> {
        let located = self.locate(name, &Fetch { offline: self.offline, progress: Some(progress) })?;
        Model::open(&located.path)?;
        Ok(())
    }

    fn locate(&self, name: &str, fetch: &Fetch) -> qwen_run_models::Result<Located> {
        match self.given.iter().find(|model| same_name(&model.name, name)) {
            Some(model) => Ok(model.clone()),
            None => qwen_run_models::locate_named(name, fetch),
        }
    }

    pub fn offers(&self) -> Vec<Listing> {
        let mut offers: Vec<Listing> =
            self.given.iter().map(Listing::of).filter(|offer| offer.card.is_some()).collect();
        for Installed { name, path, size, modified, .. } in qwen_run_models::installed() {
            if !offers.iter().any(|offer| same_name(&offer.name, &name)) {
                offers.push(Listing { card: ModelCard::read(&path).ok(), name, path, size, modified });
            }
        }
        offers
    }
}

/// As in Ollama, letter case does not count, and the tag `latest` may be left out.
fn same_name(a: &str, b: &str) -> bool {
    let (a, b) = (a.to_lowercase(), b.to_lowercase());
    a.strip_suffix(":latest").unwrap_or(&a) == b.strip_suffix(":latest").unwrap_or(&b)
}
