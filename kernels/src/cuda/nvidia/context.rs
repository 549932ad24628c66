//! A card's context, with our kernels compiled for it.

use std::{borrow::Cow, env, fs, path::Path, ptr};

use cudarc::driver::sys::{self, CUfunction_attribute::*};
use cudarc::driver::{DriverError, result};

use super::Properties;
use crate::cuda::args::Kernel;
use crate::{Error, Result};

/// Names a PTX file to load in place of the built-in kernels.
const PTX_VARIABLE: &str = "QWEN_RUN_CUDA_PTX";

/// The built-in kernels by the least compute capability that runs them, newest first. The driver reads up to a NUL.
const PTX: [(i32, &str); 3] = [
    (90, concat!(include_str!("../ptx/sm_90.ptx"), "\0")),
    (80, concat!(include_str!("../ptx/sm_80.ptx"), "\0")),
    (75, concat!(include_str!("../ptx/sm_75.ptx"), "\0")),
];

/// The first driver that keeps dependent launches in a captured graph.
const DEPENDENT_GRAPHS_DRIVER: i32 = 12030;

/// The share of the L1 cache that every kernel leaves to shared memory. Kernels that disagree on it cannot overlap.
const SHARED_PERCENT: i32 = 44;

pub struct Context {
    pub properties: Properties,
    handle: sys::CUcontext,
    module: sys::CUmodule,
    /// In the order of [`Kernel`].
    functions: Vec<sys::CUfunction>,
    /// Whether a kernel may start before the one ahead of it ends.
    pub dependent_launch: bool,
}

// SAFETY: the driver's handles belong to no thread, and each use goes through `call`, which binds the context.
unsafe impl Send for Context {}
// SAFETY: the driver is thread-safe, and nothing here changes after `new`.
unsafe impl Sync for Context {}

impl Context {
    pub fn new(properties: Properties) -> Result<Self> {
        let image = image(&properties)?;
        // SAFETY: the handle is from the driver.
        let handle = unsafe { result::primary_ctx::retain(properties.handle) }
            .map_err(|error| properties.failure("start", error))?;
        let mut context =
            Self { properties, handle, module: ptr::null_mut(), functions: Vec::new(), dependent_launch: false };
        // SAFETY: the image ends with a NUL.
        context.module =
            context.call("compile its kernels", || unsafe { result::module::load_data(image.as_ptr().cast()) })?;
        for name in Kernel::NAMES {
            // SAFETY: the module is loaded, and the function is its own.
            let function = context.call(&format!("find the kernel {name:?}"), || unsafe {
                let function = result::module::get_function(context.module, name.into())?;
                result::function::set_function_attribute(
                    function,
                    CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                    SHARED_PERCENT,
                )?;
                Ok(function)
            })?;
            context.functions.push(function);
        }
        // Only kernels made for 9.0 or later await their inputs, whatever the card.
        // SAFETY: the function is from the module.
        let made_for = context.call("describe its kernels", || unsafe {
            result::function::get_function_attribute(context.functions[0], CU_FUNC_ATTRIBUTE_PTX_VERSION)
        })?;
        context.dependent_launch = made_for >= 90 && context.properties.driver_version >= DEPENDENT_GRAPHS_DRIVER;
        Ok(context)
    }

    pub fn function(&self, kernel: Kernel) -> sys::CUfunction {
        self.functions[kernel as usize]
    }

    /// Makes driver calls with this context bound to the thread, in order to do `what`. A program that embeds the
    /// engine may have its own context there, and gets it back.
    pub fn call<T>(&self, what: &str, calls: impl FnOnce() -> Result<T, DriverError>) -> Result<T> {
        let bound = result::ctx::get_current().and_then(|before| {
            // SAFETY: the context is retained until `drop`.
            let outcome = unsafe { result::ctx::set_current(self.handle) }.and_then(|()| calls());
            // SAFETY: that context was bound to this thread a moment ago, and a null one unbinds.
            let restored = unsafe { result::ctx::set_current(before.unwrap_or(ptr::null_mut())) };
            outcome.and_then(|value| restored.map(|()| value))
        });
        bound.map_err(|error| self.properties.failure(what, error))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // These fail only on a lost card, or for a module that never loaded.
        // SAFETY: streams and recordings hold the context, so none is left.
        unsafe {
            let _ = self.call("unload its kernels", || result::module::unload(self.module));
            let _ = result::primary_ctx::release(self.properties.handle);
        }
    }
}

/// The kernels for a card, with a NUL at the end.
pub fn image(Properties { info, capability, .. }: &Properties) -> Result<Cow<'static, [u8]>> {
    if let Some(path) = env::var_os(PTX_VARIABLE).filter(|path| !path.is_empty()) {
        let unreadable =
            |error| format!("cannot read {}, which {PTX_VARIABLE} names: {error}", Path::new(&path).display());
        let mut image = fs::read(&path).map_err(|error| Error::Unavailable(unreadable(error)))?;
        image.push(0);
        return Ok(image.into());
    }
    match PTX.iter().find(|(least, _)| capability >= least) {
        Some((_, ptx)) => Ok(ptx.as_bytes().into()),
        None => Err(Error::Unavailable(format!(
            "{} is a {}, but CUDA needs compute 7.5 or later; use Vulkan on it",
            info.id, info.name
        ))),
    }
}
