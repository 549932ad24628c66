//! What a physical device offers.

use std::{ffi::CStr, sync::Arc};

use ash::{ext::memory_budget, khr::cooperative_matrix, vk};

use super::instance::{Instance, no_driver};
use super::{VulkanOptions, failed};
use crate::{DeviceInfo, DeviceKind, Error, Result};

/// The limits that kernels are shaped by.
#[derive(Clone, Copy, Debug, Default)]
pub struct DeviceLimits {
    /// The subgroup size of every pipeline.
    pub subgroup: usize,
    /// The most threads in a workgroup.
    pub threads: usize,
    pub shared_bytes: usize,
    /// The side of the square cooperative matrices in use.
    pub matrix_side: Option<usize>,
}

#[derive(Clone)]
pub struct Adapter {
    pub instance: Arc<Instance>,
    pub raw: vk::PhysicalDevice,
    pub info: DeviceInfo,
    pub vendor: u32,
    /// The driver's name and version.
    pub driver: String,
    pub limits: DeviceLimits,
    pub memory: vk::PhysicalDeviceMemoryProperties,
    /// The largest buffer. Kernels index one with 32 bits.
    pub max_buffer: u64,
    /// The most allocations at a time. What happens beyond is undefined, so a driver need not refuse them.
    pub max_allocations: u32,
    pub max_groups: [u32; 3],
    /// Whether pipelines must ask for their subgroup size.
    pub pins_subgroup: bool,
    /// The compute queue's family, or what the device lacks.
    queue_family: Result<u32, &'static str>,
    extensions: Vec<vk::ExtensionProperties>,
}

impl Adapter {
    pub fn all(instance: &Arc<Instance>, options: VulkanOptions) -> Result<Vec<Self>> {
        // SAFETY: the instance is alive.
        match unsafe { instance.raw.enumerate_physical_devices() } {
            Ok(found) if found.is_empty() => Err(no_driver()),
            Ok(found) => found.into_iter().enumerate().map(|(i, raw)| Self::new(instance, raw, i, options)).collect(),
            Err(vk::Result::ERROR_INITIALIZATION_FAILED) => Err(no_driver()),
            Err(code) => Err(failed("listing devices")(code)),
        }
    }

    fn new(instance: &Arc<Instance>, raw: vk::PhysicalDevice, index: usize, options: VulkanOptions) -> Result<Self> {
        // SAFETY: `raw` is a device of this instance.
        let (properties, memory, extensions) = unsafe {
            (
                instance.raw.get_physical_device_properties(raw),
                instance.raw.get_physical_device_memory_properties(raw),
                instance.raw.enumerate_device_extension_properties(raw).map_err(failed("listing extensions"))?,
            )
        };
        let kind = match properties.device_type {
            vk::PhysicalDeviceType::CPU => DeviceKind::Software,
            vk::PhysicalDeviceType::DISCRETE_GPU => DeviceKind::Discrete,
            _ => DeviceKind::Integrated,
        };
        let name = properties.device_name_as_c_str().unwrap_or_default().to_string_lossy().into_owned();
        let mut adapter = Self {
            instance: instance.clone(),
            raw,
            info: DeviceInfo { id: format!("vulkan:{index}"), name, kind, memory: 0 },
            vendor: properties.vendor_id,
            driver: format!("{:#x}", properties.driver_version),
            limits: DeviceLimits::default(),
            memory,
            max_buffer: 0,
            max_allocations: properties.limits.max_memory_allocation_count,
            max_groups: properties.limits.max_compute_work_group_count,
            pins_subgroup: false,
            queue_family: Err("Vulkan 1.3"),
            extensions,
        };
        adapter.info.memory = adapter.heaps().map(|heap| memory.memory_heaps[heap].size).sum();
        if properties.api_version >= vk::API_VERSION_1_3 {
            adapter.inspect(&properties.limits, options)?;
        }
        Ok(adapter)
    }

    /// Vulkan 1.3 guarantees buffer addresses, integer dot products, timeline semaphores and full subgroups. This
    /// looks up the rest.
    fn inspect(&mut self, limits: &vk::PhysicalDeviceLimits, options: VulkanOptions) -> Result<()> {
        let mut v11 = vk::PhysicalDeviceVulkan11Properties::default();
        let mut v12 = vk::PhysicalDeviceVulkan12Properties::default();
        let mut v13 = vk::PhysicalDeviceVulkan13Properties::default();
        let mut properties =
            vk::PhysicalDeviceProperties2::default().push_next(&mut v11).push_next(&mut v12).push_next(&mut v13);
        let mut has11 = vk::PhysicalDeviceVulkan11Features::default();
        let mut has12 = vk::PhysicalDeviceVulkan12Features::default();
        let mut has_matrices = vk::PhysicalDeviceCooperativeMatrixFeaturesKHR::default();
        let mut features = vk::PhysicalDeviceFeatures2::default().push_next(&mut has11).push_next(&mut has12);
        if options.cooperative_matrices && self.offers(cooperative_matrix::NAME) {
            features = features.push_next(&mut has_matrices);
        }
        // SAFETY: the device has version 1.3, and the extension of each structure in the chains.
        let families = unsafe {
            self.instance.raw.get_physical_device_properties2(self.raw, &mut properties);
            self.instance.raw.get_physical_device_features2(self.raw, &mut features);
            self.instance.raw.get_physical_device_queue_family_properties(self.raw)
        };

        let [name, version] = [v12.driver_name_as_c_str(), v12.driver_info_as_c_str()].map(Result::unwrap_or_default);
        self.driver = format!("{} {} ({})", name.to_string_lossy(), version.to_string_lossy(), self.driver);

        // A tile of weights has 32 rows, so 32 lanes are best where there is a choice, as on AMD's RDNA.
        self.pins_subgroup = v13.min_subgroup_size < v13.max_subgroup_size
            && v13.required_subgroup_size_stages.contains(vk::ShaderStageFlags::COMPUTE);
        let mut threads = limits.max_compute_work_group_invocations.min(limits.max_compute_work_group_size[0]);
        let mut subgroup = v11.subgroup_size;
        if self.pins_subgroup {
            subgroup = 32.clamp(v13.min_subgroup_size, v13.max_subgroup_size);
            threads = threads.min(subgroup.saturating_mul(v13.max_compute_workgroup_subgroups));
        }
        let matrices = has_matrices.cooperative_matrix == vk::TRUE && has12.shader_float16 == vk::TRUE;
        self.limits = DeviceLimits {
            subgroup: subgroup as usize,
            threads: threads as usize,
            shared_bytes: limits.max_compute_shared_memory_size as usize,
            matrix_side: if matrices { self.matrix_side(subgroup)? } else { None },
        };
        self.max_buffer = v11.max_memory_allocation_size.min(v13.max_buffer_size).min(u32::MAX.into());
        if self.limits.matrix_side.is_some() {
            self.info.name += ", cooperative matrices";
        }

        // A queue without graphics runs beside the desktop's drawing rather than in turn with it.
        let computing = families.iter().zip(0..).filter(|(f, _)| f.queue_flags.contains(vk::QueueFlags::COMPUTE));
        let family = computing.min_by_key(|(family, _)| family.queue_flags.contains(vk::QueueFlags::GRAPHICS));
        let needs = [
            ((8..=64).contains(&subgroup), "subgroups of 8 to 64"),
            (v11.subgroup_supported_operations.contains(vk::SubgroupFeatureFlags::SHUFFLE), "subgroup shuffles"),
            (threads >= 256, "workgroups of 256"),
            (self.limits.shared_bytes >= 32 << 10, "32 KiB of shared memory"),
            (has11.storage_buffer16_bit_access == vk::TRUE, "16-bit storage"),
        ];
        self.queue_family = match needs.into_iter().find(|(met, _)| !met) {
            Some((_, need)) => Err(need),
            None => family.map(|(_, index)| index).ok_or("a compute queue"),
        };
        Ok(())
    }

    /// The side of square f16 matrices that can be summed in both f32 and f16, if the kernels can use it.
    fn matrix_side(&self, subgroup: u32) -> Result<Option<usize>> {
        use vk::ComponentTypeKHR as Type;
        let extension = cooperative_matrix::Instance::new(self.instance.entry, &self.instance.raw);
        // SAFETY: the device has the extension.
        let shapes = unsafe { extension.get_physical_device_cooperative_matrix_properties(self.raw) };
        let shapes = shapes.map_err(failed("listing cooperative matrices"))?;
        let offered = |side, sums| {
            shapes.iter().any(|shape| {
                [shape.m_size, shape.n_size, shape.k_size] == [side; 3]
                    && [shape.a_type, shape.b_type] == [Type::FLOAT16; 2]
                    && [shape.c_type, shape.result_type] == [sums; 2]
                    && shape.scope == vk::ScopeKHR::SUBGROUP
            })
        };
        // Attention shares 32 scores of a query among `subgroup / side` lanes, at least 8 to each.
        let usable = |&side: &u32| (1..=4).contains(&(subgroup / side));
        let mut sides = [16, 8].into_iter().filter(usable);
        Ok(sides.find(|&side| offered(side, Type::FLOAT32) && offered(side, Type::FLOAT16)).map(|side| side as usize))
    }

    pub fn offers(&self, extension: &CStr) -> bool {
        self.extensions.iter().any(|offer| offer.extension_name_as_c_str() == Ok(extension))
    }

    /// The family of the queue to use. Fails if the device cannot run the kernels.
    pub fn queue_family(&self) -> Result<u32> {
        let DeviceInfo { id, name, .. } = &self.info;
        self.queue_family.map_err(|need| {
            Error::Unavailable(format!("{id} ({name}) lacks {need}; update its driver, or use another device"))
        })
    }

    /// The heaps that may hold weights. An integrated GPU's own heap is often a small part of what it can reach at
    /// full speed. A discrete one has a single large heap, and perhaps a window onto it.
    pub fn heaps(&self) -> impl Iterator<Item = usize> {
        let heaps = self.memory.memory_heaps_as_slice();
        let local = |i: usize| (heaps[i].flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL), heaps[i].size);
        let largest = (0..heaps.len()).max_by_key(|&i| local(i));
        (0..heaps.len()).filter(move |&i| self.info.kind != DeviceKind::Discrete || Some(i) == largest)
    }

    /// What this process may still allocate from each heap; without the budget extension, the heap's size.
    pub fn room(&self) -> [u64; vk::MAX_MEMORY_HEAPS] {
        if !self.offers(memory_budget::NAME) {
            return self.memory.memory_heaps.map(|heap| heap.size);
        }
        let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
        let mut properties = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut budget);
        // SAFETY: the device has the extension.
        unsafe { self.instance.raw.get_physical_device_memory_properties2(self.raw, &mut properties) };
        std::array::from_fn(|heap| budget.heap_budget[heap].saturating_sub(budget.heap_usage[heap]))
    }

    pub fn free_memory(&self) -> u64 {
        let room = self.room();
        let room = self.heaps().map(|heap| room[heap]).sum();
        match self.info.kind {
            DeviceKind::Discrete => room,
            _ => shared_room(room, self.info.memory, crate::memory::total(), crate::memory::available()),
        }
    }
}

/// What is left of `room` in heaps of the size `heaps` that draw on the machine's memory. A driver's budget may not count
/// what other programs have taken of that. What the heaps have beyond its `total` was set aside for the GPU alone.
fn shared_room(room: u64, heaps: u64, total: u64, available: Option<u64>) -> u64 {
    available.map_or(room, |available| room.min(heaps.saturating_sub(total) + available))
}

#[cfg(test)]
mod tests {
    #[test]
    fn shared_heaps_have_no_more_than_the_free_memory_and_what_is_set_aside() {
        assert_eq!(super::shared_room(12, 12, 16, Some(5)), 5);
        assert_eq!(super::shared_room(110, 112, 32, Some(28)), 108);
        assert_eq!(super::shared_room(3, 12, 16, Some(5)), 3);
    }
}
