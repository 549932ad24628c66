//! The loader and the instance.

use std::ffi::c_void;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use ash::{ext::debug_utils, khr::portability_enumeration, vk};

use super::failed;
use crate::{Error, Result};

/// Where the validation layer's warnings and errors are collected.
pub type ValidationMessages = Arc<Mutex<Vec<String>>>;

pub struct Instance {
    pub entry: &'static ash::Entry,
    pub raw: ash::Instance,
    /// The messenger holds a pointer into the list.
    validation: Option<(vk::DebugUtilsMessengerEXT, ValidationMessages)>,
}

/// The loader stays open for good: drivers leave threads and destructors behind that must not outlive their code.
fn entry() -> Result<&'static ash::Entry> {
    static ENTRY: OnceLock<Option<ash::Entry>> = OnceLock::new();
    // macOS does not search Homebrew's folders for libraries.
    let homebrew = ["/opt/homebrew/lib/libvulkan.1.dylib", "/usr/local/lib/libvulkan.1.dylib"];
    let mut others = homebrew.into_iter().filter(|_| cfg!(target_os = "macos"));
    // SAFETY: this opens the system's Vulkan loader, whose initializers ask nothing of the caller.
    let open = || unsafe { ash::Entry::load().ok().or_else(|| others.find_map(|it| ash::Entry::load_from(it).ok())) };
    ENTRY.get_or_init(open).as_ref().ok_or_else(|| {
        Error::Unavailable("no Vulkan loader was found; install it (libvulkan1 on Debian) and the GPU's driver".into())
    })
}

pub fn no_driver() -> Error {
    Error::Unavailable(
        "no Vulkan driver found a device; install the GPU's driver (mesa-vulkan-drivers on Debian)".into(),
    )
}

impl Instance {
    /// With `complaints`, the Khronos validation layer runs, synchronization checks included.
    pub fn open(complaints: Option<ValidationMessages>) -> Result<Arc<Self>> {
        let entry = entry()?;
        // SAFETY: these queries take no arguments.
        let (version, offered) =
            unsafe { (entry.try_enumerate_instance_version(), entry.enumerate_instance_extension_properties(None)) };
        if version.map_err(failed("starting"))?.is_none_or(|version| version < vk::API_VERSION_1_3) {
            return Err(Error::Unavailable("the Vulkan loader is older than version 1.3; update it".into()));
        }
        let application = vk::ApplicationInfo::default().engine_name(c"qwen-run").api_version(vk::API_VERSION_1_3);
        let mut info = vk::InstanceCreateInfo::default().application_info(&application);
        let (mut layers, mut extensions) = (Vec::new(), Vec::new());
        // The loader hides layered drivers, such as MoltenVK, unless asked.
        let offered = offered.map_err(failed("starting"))?;
        if offered.iter().any(|offer| offer.extension_name_as_c_str() == Ok(portability_enumeration::NAME)) {
            extensions.push(portability_enumeration::NAME.as_ptr());
            info = info.flags(vk::InstanceCreateFlags::ENUMERATE_PORTABILITY_KHR);
        }
        let checks = [vk::ValidationFeatureEnableEXT::SYNCHRONIZATION_VALIDATION];
        let mut checks = vk::ValidationFeaturesEXT::default().enabled_validation_features(&checks);
        if complaints.is_some() {
            layers.push(c"VK_LAYER_KHRONOS_validation".as_ptr());
            extensions.extend([debug_utils::NAME.as_ptr(), ash::ext::validation_features::NAME.as_ptr()]);
            info = info.push_next(&mut checks);
        }
        let info = info.enabled_layer_names(&layers).enabled_extension_names(&extensions);
        // SAFETY: everything that `info` points to outlives the call.
        let raw = unsafe { entry.create_instance(&info, None) }.map_err(|code| match code {
            vk::Result::ERROR_INCOMPATIBLE_DRIVER => no_driver(),
            _ => Error::Unavailable(format!("Vulkan gave {code:?} while starting; check the GPU's driver")),
        })?;
        let mut instance = Self { entry, raw, validation: None };
        if let Some(complaints) = complaints {
            instance.listen(complaints)?;
        }
        Ok(Arc::new(instance))
    }

    fn listen(&mut self, complaints: ValidationMessages) -> Result<()> {
        use vk::DebugUtilsMessageSeverityFlagsEXT as Severity;
        let info = vk::DebugUtilsMessengerCreateInfoEXT::default()
            .message_severity(Severity::WARNING | Severity::ERROR)
            .message_type(vk::DebugUtilsMessageTypeFlagsEXT::VALIDATION)
            .pfn_user_callback(Some(collect))
            .user_data(Arc::as_ptr(&complaints).cast_mut().cast());
        // SAFETY: the extension is enabled, and `self` keeps the list until the messenger is destroyed.
        let messenger =
            unsafe { debug_utils::Instance::new(self.entry, &self.raw).create_debug_utils_messenger(&info, None) };
        self.validation = Some((messenger.map_err(failed("starting validation"))?, complaints));
        Ok(())
    }
}

/// # Safety
/// `data` is a layer's message, and `list` points to the contents of a live [`ValidationMessages`].
unsafe extern "system" fn collect(
    _: vk::DebugUtilsMessageSeverityFlagsEXT,
    _: vk::DebugUtilsMessageTypeFlagsEXT,
    data: *const vk::DebugUtilsMessengerCallbackDataEXT<'_>,
    list: *mut c_void,
) -> vk::Bool32 {
    // SAFETY: as the contract above says.
    let (message, list) = unsafe { ((*data).message_as_c_str(), &*list.cast::<Mutex<Vec<String>>>()) };
    list.lock().unwrap_or_else(PoisonError::into_inner).push(message.unwrap_or_default().to_string_lossy().into());
    vk::FALSE
}

impl Drop for Instance {
    fn drop(&mut self) {
        // SAFETY: every device holds an `Arc` of its instance, so none is left.
        unsafe {
            if let Some((messenger, _)) = self.validation {
                debug_utils::Instance::new(self.entry, &self.raw).destroy_debug_utils_messenger(messenger, None);
            }
            self.raw.destroy_instance(None);
        }
    }
}
