//! What is remembered of a GPU for a model's shapes: its tuning, that it has passed its self-check, and its speed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use qwen_run_kernels::split::Race;
use qwen_run_kernels::tune::Settings;
use qwen_run_kernels::{self as kernels, Graph, KvType, check};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::error::{Error, Result};

/// What settings were measured with, and checks passed with. A check says nothing about any other. Settings outlast a
/// build, and must pass the check again in the next.
#[derive(Debug, Serialize, Deserialize)]
struct Conditions {
    device: String,
    driver: String,
    version: String,
    /// The digest of the kernels' code.
    kernels: String,
}

#[derive(Serialize, Deserialize)]
struct Tuning<C> {
    #[serde(flatten)]
    conditions: C,
    settings: BTreeMap<String, usize>,
}

/// The files of one device and one model's shapes.
pub struct Store {
    /// Their path, without an extension.
    stem: PathBuf,
    conditions: Conditions,
    /// A self-check covers the kernels of one type of cache.
    kv: KvType,
}

impl Store {
    /// `cache` is qwen-run's own folder.
    pub fn new(cache: &Path, device: &dyn kernels::Device, graph: &Graph) -> Result<Self> {
        let (info, code) = (device.info(), device.code().map_err(Error::from_device)?);
        let interface = info.id.split(':').next().unwrap_or_default();
        let stem =
            cache.join("devices").join(format!("{interface}-{}", digest(info.name.clone() + &check::shapes(graph))));
        let version = env!("CARGO_PKG_VERSION").into();
        Ok(Self {
            stem,
            kv: graph.kv,
            conditions: Conditions { device: info.name, driver: device.driver(), version, kernels: digest(code) },
        })
    }

    /// The file that holds the tuning.
    pub fn path(&self) -> PathBuf {
        self.stem.with_extension("json")
    }

    /// The stored settings, or the defaults if there are none. An error is a note on why some are ignored.
    pub fn settings(&self) -> Result<Settings, String> {
        let bytes = match fs::read(self.path()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Settings::default()),
            read => read.map_err(|error| self.ignored(format_args!("cannot be read ({error})")))?,
        };
        let damaged = |error| self.ignored(format_args!("is damaged ({error})"));
        let Tuning::<Conditions> { conditions, settings } = serde_json::from_slice(&bytes).map_err(damaged)?;
        match conditions.driver {
            driver if driver == self.conditions.driver => Ok(Settings(settings)),
            driver => Err(self.ignored(format_args!("is for the driver {driver}"))),
        }
    }

    /// The note on a tuning that is ignored for this fault.
    pub fn ignored(&self, fault: impl std::fmt::Display) -> String {
        format!("ignored the tuning in {}, which {fault}; run `qwen-run tune` again", self.path().display())
    }

    /// Stores settings that have passed the self-check.
    pub fn keep(&self, settings: &Settings) -> Result<()> {
        let tuning = Tuning { conditions: &self.conditions, settings: settings.0.clone() };
        let text = serde_json::to_string_pretty(&tuning).map_err(io::Error::from);
        let written = text.and_then(|text| write(&self.path(), &text));
        written.map_err(|error| Error::Io(format!("cannot write {}: {error}", self.path().display())))?;
        self.mark_checked(settings);
        Ok(())
    }

    /// Whether the self-check has passed with these settings.
    pub fn is_checked(&self, settings: &Settings) -> bool {
        fs::read_to_string(self.checked()).is_ok_and(|stamp| stamp == self.stamp(settings))
    }

    /// Notes that it has. Where the cache cannot be written, the check runs at every start.
    pub fn mark_checked(&self, settings: &Settings) {
        let _ = write(&self.checked(), &self.stamp(settings));
    }

    fn checked(&self) -> PathBuf {
        self.stem.with_extension(if self.kv == KvType::F16 { "checked" } else { "checked-q8" })
    }

    /// How it fared with these settings against the CPU of this name, if that has been measured.
    pub(super) fn race(&self, rival: &str, settings: &Settings) -> Option<Race> {
        serde_json::from_slice(&fs::read(self.race_path(rival, settings)).ok()?).ok()
    }

    /// Where the cache cannot be written, the race runs at every start.
    pub(super) fn keep_race(&self, rival: &str, settings: &Settings, race: Race) {
        let _ = write(&self.race_path(rival, settings), &serde_json::json!(race).to_string());
    }

    fn race_path(&self, rival: &str, settings: &Settings) -> PathBuf {
        self.stem.with_extension(format!("{}.race", digest(self.stamp(settings) + rival)))
    }

    fn stamp(&self, settings: &Settings) -> String {
        digest(format!("{:?} {settings}", self.conditions))
    }
}

fn digest(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(&Sha256::digest(bytes)[..8])
}

/// A reader sees the old file or the new one, whole.
fn write(path: &Path, text: &str) -> io::Result<()> {
    let partial = path.with_extension(format!("{:x}.partial", fastrand::u64(..)));
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(&partial, text).and_then(|()| fs::rename(&partial, path))
}
