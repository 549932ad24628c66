//! The C interface of qwen-run. `include/qwen_run.h` is generated from this file, comments included.

mod boundary;

use std::ffi::{c_char, c_void};

use qwen_run::{Answer, Cancel, Engine, Error, Event, Finish};
use qwen_run_core::wire::json::parse;

use self::boundary::{c_string, free, guarded, text};

/// How a call ended: one of the QWEN_RUN_ constants. Treat any other value as a failure.
pub type QwenRunStatus = i32;
/// The model is loaded, or the answer is usable.
pub const QWEN_RUN_OK: QwenRunStatus = 0;
/// A download, the device or the disk failed, or memory ran out.
pub const QWEN_RUN_FAILED: QwenRunStatus = 1;
/// An argument, an option, the schema or the model's file is wrong.
pub const QWEN_RUN_BAD_INPUT: QwenRunStatus = 2;
/// The answer is cut, invalid, rejected, held for review or a refusal.
pub const QWEN_RUN_UNUSABLE: QwenRunStatus = 3;
/// The request was cancelled.
pub const QWEN_RUN_CANCELLED: QwenRunStatus = 4;

/// A loaded model. Requests from several threads share its steps.
pub struct QwenRunEngine(Engine);

/// A switch that ends the requests that were given it.
pub struct QwenRunCancel(Cancel);

/// Takes a piece of a reply as JSON, such as {"type": "content", "value": "text"}, which lasts only for the call. The
/// types are thinking, content, logprob and retry; pass over any other. Return 0 to go on, or else to cancel. It must
/// not throw or longjmp.
pub type QwenRunOnEvent = Option<unsafe extern "C" fn(event: *const c_char, context: *mut c_void) -> i32>;

/// The library's version, such as "0.1.0". Do not free it.
#[unsafe(no_mangle)]
pub extern "C" fn qwen_run_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Loads a model, downloading it if need be. `settings` is a JSON object such as {"device": "cpu"}, or NULL.
///
/// On QWEN_RUN_OK, `*engine` is the engine and `*error` is NULL. Otherwise `*engine` is NULL and `*error` is a message.
///
/// # Safety
/// `model` and `settings` are NULL or strings. `engine` and `error` are NULL or may be written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qwen_run_load(
    model: *const c_char,
    settings: *const c_char,
    engine: *mut *mut QwenRunEngine,
    error: *mut *mut c_char,
) -> QwenRunStatus {
    // SAFETY: each is null or valid, as the caller promises.
    let (model, settings, engine, error) = unsafe { (text(model), text(settings), engine.as_mut(), error.as_mut()) };
    guarded(error, || {
        let engine = engine.ok_or_else(|| absent("engine"))?;
        *engine = std::ptr::null_mut();
        let settings = parse(settings?.unwrap_or("{}"), "the settings")?;
        let loaded = Engine::builder(model?.ok_or_else(|| absent("model"))?).json(&settings)?.load()?;
        *engine = Box::into_raw(Box::new(QwenRunEngine(loaded)));
        Ok((QWEN_RUN_OK, None))
    })
}

/// Answers `request`, a JSON object such as {"prompt": "Who paid?", "schema": {"type": "string"}}, and waits for the end.
///
/// On QWEN_RUN_OK, QWEN_RUN_UNUSABLE and QWEN_RUN_CANCELLED, `*reply` is the report as JSON, and otherwise a message.
///
/// # Safety
/// `engine` and `cancel` are NULL or stay alive during the call. `request` is NULL or a string. `reply` is NULL or may be
/// written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qwen_run_generate(
    engine: *const QwenRunEngine,
    request: *const c_char,
    cancel: *const QwenRunCancel,
    reply: *mut *mut c_char,
) -> QwenRunStatus {
    // SAFETY: the caller promises the same, and there is no callback.
    unsafe { qwen_run_stream(engine, request, cancel, None, std::ptr::null_mut(), reply) }
}

/// The same as qwen_run_generate, but calls `on_event` with each piece and `context`, on the calling thread.
///
/// # Safety
/// As for qwen_run_generate. `on_event` is NULL or may be called with `context`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qwen_run_stream(
    engine: *const QwenRunEngine,
    request: *const c_char,
    cancel: *const QwenRunCancel,
    on_event: QwenRunOnEvent,
    context: *mut c_void,
    reply: *mut *mut c_char,
) -> QwenRunStatus {
    // SAFETY: each is null or valid, as the caller promises.
    let (engine, request, cancel, reply) = unsafe { (engine.as_ref(), text(request), cancel.as_ref(), reply.as_mut()) };
    guarded(reply, || {
        let engine = &engine.ok_or_else(|| absent("engine"))?.0;
        let request = engine.request(&parse(request?.ok_or_else(|| absent("request"))?, "the request")?)?;
        // The callback's switch is its own, since the caller's may serve other requests too.
        let own = cancel.map_or_else(Cancel::new, |cancel| cancel.0.child());
        let request = request.cancel_on(&own);
        let Some(on_event) = on_event else { return report(&request.run()?) };
        for event in request.stream()? {
            match event? {
                Event::Done(answer) => return report(&answer),
                _ if own.is_cancelled() => {}
                event => {
                    let json = c_string(serde_json::to_string(&event).map_err(|error| Error::Io(error.to_string()))?);
                    // SAFETY: the caller promises that it takes this context, and the string outlives the call.
                    if unsafe { on_event(json.as_ptr(), context) } != 0 {
                        own.cancel();
                    }
                }
            }
        }
        Err(Error::Io("the reply ended without its report".into()))
    })
}

fn report(answer: &Answer) -> qwen_run::Result<(QwenRunStatus, Option<String>)> {
    let status = match answer.finish {
        Finish::Cancelled => QWEN_RUN_CANCELLED,
        _ if answer.usable => QWEN_RUN_OK,
        _ => QWEN_RUN_UNUSABLE,
    };
    Ok((status, Some(serde_json::to_string(answer).map_err(|error| Error::Io(error.to_string()))?)))
}

fn absent(name: &str) -> Error {
    Error::Options(format!("{name} must not be NULL"))
}

/// A switch that is not yet thrown.
#[unsafe(no_mangle)]
pub extern "C" fn qwen_run_cancel_new() -> *mut QwenRunCancel {
    Box::into_raw(Box::new(QwenRunCancel(Cancel::new())))
}

/// Ends the requests that have this switch, now or later, within one step. A signal handler may call it.
///
/// # Safety
/// `cancel` is NULL or alive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qwen_run_cancel(cancel: *const QwenRunCancel) {
    // SAFETY: it is null or alive, as the caller promises.
    if let Some(cancel) = unsafe { cancel.as_ref() } {
        cancel.0.cancel();
    }
}

/// Frees a switch.
///
/// # Safety
/// `cancel` is NULL or from qwen_run_cancel_new, and no call uses it now or later.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qwen_run_cancel_free(cancel: *mut QwenRunCancel) {
    // SAFETY: it is null or our box, which the caller gives up.
    unsafe { free(cancel) }
}

/// Frees an engine's weights, cache and threads.
///
/// # Safety
/// `engine` is NULL or from qwen_run_load, and no call uses it now or later.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qwen_run_engine_free(engine: *mut QwenRunEngine) {
    // SAFETY: it is null or our box, which the caller gives up.
    unsafe { free(engine) }
}

/// Frees a report or a message.
///
/// # Safety
/// `string` is NULL or was handed out by this library, is unchanged, and is not used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qwen_run_string_free(string: *mut c_char) {
    if !string.is_null() {
        // SAFETY: it came from `CString::into_raw`, and has its length still.
        drop(unsafe { std::ffi::CString::from_raw(string) });
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_header_is_current() {
        let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
        let config = cbindgen::Config::from_file(folder.join("cbindgen.toml")).unwrap();
        let header =
            cbindgen::Builder::new().with_config(config).with_src(folder.join("src/lib.rs")).generate().unwrap();
        assert!(
            !header.write_to_file(folder.join("include/qwen_run.h")),
            "the header has been written anew; commit it"
        );
    }
}
