//! Runs the vision tower between the decoder's steps, on the views that running jobs wait for.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Instant;

use qwen_run_kernels as kernels;
use qwen_run_kernels::tower::{Encoder, Op};
use qwen_run_models::vision::{Pixels, Vision};

use super::job::Job;
use crate::error::Error;

/// A loaded tower.
pub struct Eye {
    pub vision: Arc<Vision>,
    stretches: Vec<Vec<Op>>,
    encoder: Mutex<Box<dyn Encoder>>,
}

impl Eye {
    pub fn new(vision: Arc<Vision>, encoder: Box<dyn Encoder>) -> Self {
        Self { stretches: vision.tower.stretches(), vision, encoder: Mutex::new(encoder) }
    }

    fn encoder(&self) -> MutexGuard<'_, Box<dyn Encoder>> {
        self.encoder.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What the tower reads at once: an image, or a tile of one. Jobs that show the same image share it.
pub struct View {
    pub eye: Arc<Eye>,
    pub pixels: Pixels,
    /// The tower's results.
    pub values: Arc<OnceLock<Vec<f32>>>,
}

#[derive(Default)]
pub struct Looking {
    /// The view that is begun, and its stretches that have run.
    current: Option<(Arc<View>, usize)>,
    /// The jobs that are decoding have the device until then.
    resume: Option<Instant>,
    used: Option<Arc<Eye>>,
}

impl Looking {
    /// Runs one stretch, unless no job waits or those that decode have not had half of the time.
    pub fn work(&mut self, jobs: &mut [Job]) {
        let waits_for = |job: &Job, view: &Arc<View>| job.next_view().is_some_and(|it| Arc::ptr_eq(it, view));
        self.current.take_if(|(view, _)| !jobs.iter().any(|job| waits_for(job, view)));
        let start = Instant::now();
        if self.resume.is_some_and(|resume| start < resume) && jobs.iter().any(Job::is_decoding) {
            return;
        }
        let first = || jobs.iter().find_map(Job::next_view).map(|view| (view.clone(), 0));
        let Some((view, done)) = self.current.take().or_else(first) else { return };
        match advance(&view, done) {
            Ok(()) => self.current = Some((view.clone(), done + 1)),
            Err(error) => {
                let error = Error::from_tower(error);
                jobs.iter_mut().filter(|job| waits_for(job, &view)).for_each(|job| job.fail(error.clone()));
            }
        }
        (self.resume, self.used) = (Some(Instant::now() + start.elapsed()), Some(view.eye.clone()));
    }

    /// Gives back the tower's working memory.
    pub fn rest(&mut self) {
        self.current = None;
        self.used.take().inspect(|eye| eye.encoder().rest());
    }
}

fn advance(View { eye, pixels, values }: &View, done: usize) -> kernels::Result<()> {
    let mut encoder = eye.encoder();
    if done == 0 {
        encoder.start(&eye.vision.patches(pixels))?;
    }
    encoder.run(&eye.stretches[done])?;
    if done + 1 == eye.stretches.len() {
        let results = encoder.results()?;
        if !results.iter().all(|value| value.is_finite()) {
            return Err(kernels::Error::Shape(
                "an image's rows are not finite; the vision tower may be damaged".into(),
            ));
        }
        values.get_or_init(|| results);
    }
    Ok(())
}
