//! Finds the models that OCR needs.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

/// Names a folder, in place of the download.
pub const VARIABLE: &str = "QWEN_RUN_OCR";

/// Is told what is being downloaded, the bytes so far, and the bytes in all.
pub type Listener = dyn Fn(&str, u64, u64) + Send + Sync;

/// Two ONNX files. The recognizer has its alphabet in its metadata, or in a `.yml` file of its name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OcrFiles {
    pub detector: PathBuf,
    pub recognizer: PathBuf,
}

impl OcrFiles {
    /// The files in `folder` or one below it whose paths have `det` and `rec`.
    pub fn in_folder(folder: &Path) -> Result<Self, String> {
        let all = WalkDir::new(folder).follow_links(true).max_depth(2).sort_by_file_name().into_iter().flatten();
        let all: Vec<_> = all.map(|it| it.into_path()).filter(|path| crate::extension(path) == "onnx").collect();
        let find = |role: &str, mark: &str| {
            let has_mark = |path: &&PathBuf| {
                let name = path.strip_prefix(folder).unwrap_or(path).to_string_lossy().to_lowercase();
                name.split(|c: char| !c.is_alphabetic()).any(|word| word.starts_with(mark))
            };
            match all.iter().filter(has_mark).collect::<Vec<_>>()[..] {
                [path] => Ok(path.clone()),
                ref found => Err(format!(
                    "{} has {} OCR {role}s; it needs one .onnx file with `{mark}` in its name or in its folder's",
                    folder.display(),
                    found.len()
                )),
            }
        };
        Ok(Self { detector: find("detector", "det")?, recognizer: find("recognizer", "rec")? })
    }

    /// PP-OCRv6 small, from the Hugging Face cache or else from the hub.
    #[cfg(feature = "stores")]
    pub fn download(offline: bool, listener: Option<&Listener>) -> Result<Self, String> {
        use qwen_run_models::{Fetch, Progress, Stores};

        let report = |it: Progress| listener.iter().for_each(|listener| listener(&it.what, it.done, it.total));
        let (stores, fetch) = (Stores::from_env(), Fetch { offline, progress: Some(&report) });
        let get = |role: &str, files: &[&str]| {
            let folder = stores.locate_files(&format!("PaddlePaddle/PP-OCRv6_small_{role}_onnx"), files, &fetch);
            folder.map(|it| it.join("inference.onnx")).map_err(|error| error.to_string())
        };
        Ok(Self {
            detector: get("det", &["inference.onnx"])?,
            recognizer: get("rec", &["inference.yml", "inference.onnx"])?,
        })
    }

    #[cfg(not(feature = "stores"))]
    pub fn download(_: bool, _: Option<&Listener>) -> Result<Self, String> {
        Err("this build cannot download them".into())
    }
}
