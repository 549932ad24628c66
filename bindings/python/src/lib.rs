//! `qwen_run._native`: the engine's calls, with JSON going in and out.
//!
//! Each call blocks with the interpreter's lock released. The Python package runs them on
//! threads of its own, so that the waiting thread stays open to Ctrl-C.

mod batch;
mod engine;
mod errors;
mod learn;
mod options;

/// The native part of `qwen_run`.
#[pyo3::pymodule]
mod _native {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use pyo3::prelude::*;
    use qwen_run::document::Reader;
    use qwen_run_core::options::declaration::Declared;

    #[pymodule_export]
    use crate::batch::{audit, merge, run_batch, write_review, write_table};
    #[pymodule_export]
    use crate::engine::{Cancel, Engine};
    use crate::errors::{detached, to_json};
    #[pymodule_export]
    use crate::learn::Learned;
    #[pymodule_export]
    use crate::options::Options;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// The names of a request's options, of an engine's settings and of a batch's.
    #[pyfunction]
    fn declared_names() -> [Vec<&'static str>; 3] {
        fn names<T: Declared>() -> Vec<&'static str> {
            T::DECLARATIONS.iter().map(|declaration| declaration.name).collect()
        }
        [
            names::<qwen_run::Options>(),
            names::<qwen_run_core::model::EngineSettings>(),
            names::<qwen_run::batch::BatchSettings>(),
        ]
    }

    /// Gives the document as JSON.
    #[pyfunction]
    fn read_document(
        py: Python<'_>,
        path: PathBuf,
        encoding: Option<&str>,
        ocr: &str,
        ocr_model: Option<PathBuf>,
    ) -> PyResult<String> {
        detached(py, || {
            let reader = Reader::default().encoding(encoding.map(str::parse).transpose()?).ocr(ocr.parse()?);
            to_json(&reader.ocr_model(ocr_model).read(path)?)
        })
    }

    #[pyfunction]
    fn read_documents_with(program: OsString, arguments: Vec<OsString>) {
        qwen_run_documents::read_with(program, arguments);
    }

    #[pyfunction]
    fn serve_document() {
        qwen_run_documents::serve()
    }

    #[pyfunction]
    fn main(py: Python<'_>, words: Vec<OsString>) -> u8 {
        py.detach(|| qwen_run::command::main(words))
    }
}
