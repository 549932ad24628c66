//! What crosses between C and Rust: strings, boxes and errors, but never a panic.

use std::ffi::{CStr, CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use qwen_run::{Error, Result};

use crate::{QWEN_RUN_BAD_INPUT, QWEN_RUN_FAILED, QwenRunStatus};

/// # Safety
/// `string` is null, or ends in a NUL and outlives `'a`.
pub(crate) unsafe fn text<'a>(string: *const c_char) -> Result<Option<&'a str>> {
    // SAFETY: it is not null here, and the caller promises the rest.
    let text = (!string.is_null()).then(|| unsafe { CStr::from_ptr(string) }.to_str());
    text.transpose().map_err(|error| Error::Options(format!("an argument is not UTF-8: {error}")))
}

/// JSON has no NUL, but a message may quote one.
pub(crate) fn c_string(text: String) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// Runs `work`, and hands its text or its error's message to `out`.
pub(crate) fn guarded(
    out: Option<&mut *mut c_char>,
    work: impl FnOnce() -> Result<(QwenRunStatus, Option<String>)>,
) -> QwenRunStatus {
    let (status, text) = match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(done)) => done,
        Ok(Err(error)) => {
            (if error.is_input() { QWEN_RUN_BAD_INPUT } else { QWEN_RUN_FAILED }, Some(error.to_string()))
        }
        Err(_) => (QWEN_RUN_FAILED, Some("qwen-run had an internal fault; load the model again".into())),
    };
    if let Some(out) = out {
        *out = text.map_or(std::ptr::null_mut(), |text| c_string(text).into_raw());
    }
    status
}

/// # Safety
/// `boxed` is null, or came from `Box::into_raw` and is not used again.
pub(crate) unsafe fn free<T>(boxed: *mut T) {
    if !boxed.is_null() {
        // SAFETY: it is not null here, and the caller promises the rest.
        let boxed = unsafe { Box::from_raw(boxed) };
        let _ = catch_unwind(AssertUnwindSafe(|| drop(boxed)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_failure_with_a_message() {
        let mut message = std::ptr::null_mut();
        assert_eq!(guarded(Some(&mut message), || panic!("on purpose")), QWEN_RUN_FAILED);
        // SAFETY: `guarded` made it with `into_raw`.
        assert!(unsafe { CString::from_raw(message) }.to_str().unwrap().contains("internal fault"));
    }
}
