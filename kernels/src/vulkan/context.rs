//! A logical device and its one queue.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use ash::{ext::memory_budget, khr::cooperative_matrix, khr::portability_subset, vk};

use super::{adapter::Adapter, failed};
use crate::Result;

/// A submission's place in the queue, counted from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ticket(u64);

/// Everything made from the device holds an `Arc` of this.
pub struct Context {
    pub adapter: Adapter,
    pub device: ash::Device,
    pub queue_family: u32,
    /// The bytes of the buffers that exist.
    pub allocated: AtomicU64,
    /// Their number.
    pub buffers: AtomicU32,
    /// The queue, and its last submission.
    queue: Mutex<(vk::Queue, Ticket)>,
    /// Counts the submissions that have run.
    timeline: vk::Semaphore,
}

impl Context {
    pub fn new(adapter: &Adapter) -> Result<Arc<Self>> {
        let mut context = Self::for_compiling(adapter)?;
        let mut timeline = vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        let timeline = vk::SemaphoreCreateInfo::default().push_next(&mut timeline);
        // SAFETY: the device has timeline semaphores enabled.
        context.timeline = unsafe { context.device.create_semaphore(&timeline, None) }.map_err(failed("starting"))?;
        Ok(Arc::new(context))
    }

    /// Without the semaphore, which a driver that has no device cannot make. Nothing may submit to it or wait for it.
    pub(super) fn for_compiling(adapter: &Adapter) -> Result<Self> {
        let queue_family = adapter.queue_family()?;
        let matrices = adapter.limits.matrix_side.is_some();
        let wanted = [memory_budget::NAME, portability_subset::NAME].into_iter().filter(|name| adapter.offers(name));
        let extensions: Vec<_> =
            wanted.chain(matrices.then_some(cooperative_matrix::NAME)).map(|name| name.as_ptr()).collect();
        let mut v11 = vk::PhysicalDeviceVulkan11Features::default().storage_buffer16_bit_access(true);
        let mut v12 = vk::PhysicalDeviceVulkan12Features::default()
            .buffer_device_address(true)
            .timeline_semaphore(true)
            .shader_float16(matrices)
            .vulkan_memory_model(matrices)
            .vulkan_memory_model_device_scope(matrices);
        let mut v13 = vk::PhysicalDeviceVulkan13Features::default()
            .shader_integer_dot_product(true)
            .subgroup_size_control(true)
            .compute_full_subgroups(true);
        let mut cooperative = vk::PhysicalDeviceCooperativeMatrixFeaturesKHR::default().cooperative_matrix(true);
        let queues = [vk::DeviceQueueCreateInfo::default().queue_family_index(queue_family).queue_priorities(&[0.5])];
        let mut info = vk::DeviceCreateInfo::default()
            .queue_create_infos(&queues)
            .enabled_extension_names(&extensions)
            .push_next(&mut v11)
            .push_next(&mut v12)
            .push_next(&mut v13);
        if matrices {
            info = info.push_next(&mut cooperative);
        }
        // SAFETY: the adapter offers all of these, and the queue is the one asked for.
        unsafe {
            let device = adapter.instance.raw.create_device(adapter.raw, &info, None).map_err(failed("starting"))?;
            let queue = Mutex::new((device.get_device_queue(queue_family, 0), Ticket(0)));
            Ok(Self {
                adapter: adapter.clone(),
                device,
                queue_family,
                allocated: 0.into(),
                buffers: 0.into(),
                queue,
                timeline: <_>::default(),
            })
        }
    }

    /// What may still be allocated. A driver without the budget extension does not count what has been.
    pub fn free_memory(&self) -> u64 {
        let uncounted = if self.adapter.offers(memory_budget::NAME) { 0 } else { self.allocated.load(Relaxed) };
        self.adapter.free_memory().saturating_sub(uncounted)
    }

    /// # Safety
    /// `commands` is executable and not pending, and it and all that it uses last until the ticket has been waited for.
    pub unsafe fn submit(&self, commands: vk::CommandBuffer) -> Result<Ticket> {
        let (queue, last) = &mut *self.queue.lock().unwrap_or_else(PoisonError::into_inner);
        let (commands, semaphores, values) = ([commands], [self.timeline], [last.0 + 1]);
        let mut signal = vk::TimelineSemaphoreSubmitInfo::default().signal_semaphore_values(&values);
        let info = vk::SubmitInfo::default().command_buffers(&commands).signal_semaphores(&semaphores);
        // SAFETY: the lock guards the queue, and the caller vouches for the commands.
        unsafe { self.device.queue_submit(*queue, &[info.push_next(&mut signal)], vk::Fence::null()) }
            .map_err(failed("submitting work"))?;
        *last = Ticket(values[0]);
        Ok(*last)
    }

    /// Waits until a submission, and so every earlier one, has run. It needs no timeout, since the specification has
    /// the wait end on a lost device. But that may end it with success, so the counter is read as well.
    pub fn wait(&self, ticket: Ticket) -> Result<()> {
        let (semaphores, values) = ([self.timeline], [ticket.0]);
        let info = vk::SemaphoreWaitInfo::default().semaphores(&semaphores).values(&values);
        // SAFETY: the semaphore is this device's, and the value has been submitted.
        let reached = unsafe {
            let waited = self.device.wait_semaphores(&info, u64::MAX);
            waited.and_then(|()| self.device.get_semaphore_counter_value(self.timeline))
        };
        // No submission signals the largest value.
        let has_run = |counter| (ticket.0..u64::MAX).contains(&counter).then_some(());
        reached.and_then(|counter| has_run(counter).ok_or(vk::Result::ERROR_DEVICE_LOST)).map_err(failed("running"))
    }

    pub fn wait_idle(&self) -> Result<()> {
        let last = self.queue.lock().unwrap_or_else(PoisonError::into_inner).1;
        self.wait(last)
    }

    /// Waits before something is destroyed. A lost device uses nothing any more, but a wait that lacked memory has not
    /// waited.
    pub fn settle(&self) {
        if self.wait_idle().is_err_and(|error| error.is_out_of_memory()) {
            let queue = self.queue.lock().unwrap_or_else(PoisonError::into_inner);
            // SAFETY: the lock guards the queue.
            let _ = unsafe { self.device.queue_wait_idle(queue.0) };
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: whatever was made from the device is gone, since it held the context.
        unsafe {
            let _ = self.device.device_wait_idle();
            self.device.destroy_semaphore(self.timeline, None);
            self.device.destroy_device(None);
        }
    }
}
