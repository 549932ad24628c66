//! The engine's errors as the exceptions of `qwen_run._errors`.

use std::cell::RefCell;

use pyo3::prelude::*;
use qwen_run::Error;
use serde::Serialize;

pub fn exception(py: Python<'_>, class: &str, message: String) -> PyErr {
    let made = py.import("qwen_run._errors").and_then(|errors| errors.call_method1(class, (message,)));
    made.map_or_else(|error| error, PyErr::from_value)
}

pub fn raised(py: Python<'_>, error: Error) -> PyErr {
    let class = match error {
        Error::Format(_) => "SchemaError",
        Error::PromptTooLong { .. } | Error::TooLarge { .. } => "TooLongError",
        Error::ModelNotFound(_) => "ModelNotFoundError",
        Error::Model(_) => "ModelError",
        Error::Io(_) => "StorageError",
        Error::OutOfMemory(_) => "OutOfMemoryError",
        Error::Device(_) => "DeviceError",
        Error::Rule(_) => "RuleError",
        _ if error.is_input() => "InputError",
        _ => "Error",
    };
    exception(py, class, error.to_string())
}

/// Runs `work` without the interpreter's lock.
pub fn detached<T: Send>(py: Python<'_>, work: impl FnOnce() -> qwen_run::Result<T> + Send) -> PyResult<T> {
    let result = py.detach(work);
    let of_callback = OF_CALLBACK.take();
    result.map_err(|error| of_callback.unwrap_or_else(|| raised(py, error)))
}

thread_local! {
    /// What a callback raised during this thread's call.
    static OF_CALLBACK: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// An error that ends the call, which then raises `raised` itself.
pub fn of_callback(raised: PyErr) -> Error {
    let message = raised.to_string();
    OF_CALLBACK.set(Some(raised));
    Error::Rule(message)
}

pub fn to_json(value: &impl Serialize) -> qwen_run::Result<String> {
    serde_json::to_string(value).map_err(|error| Error::Io(error.to_string()))
}
