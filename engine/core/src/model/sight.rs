//! A model's vision tower, which is found and loaded when an image first needs it, and the latest images.

use std::collections::VecDeque;
use std::num::NonZero;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lru::LruCache;
use qwen_run_documents::{Document, pixels};
use qwen_run_kernels::check::Comparison;
use qwen_run_kernels::cpu::Cpu;
use qwen_run_kernels::tower::{Encoder, Tower};
use qwen_run_kernels::{self as kernels, Device, DeviceKind, TokenId, memory};
use qwen_run_models::vision::{Layout, Pixels, Vision};
use qwen_run_models::{Fetch, Image, Located, Model, Stores};

use super::EngineBuilder;
use crate::error::{Error, Result};
use crate::generate::{Eye, Salt, View};

/// The latest images are kept, with the tower's results, up to this size.
const KEPT_BYTES: usize = 256 << 20;
/// So many images keep their token, by which the KV cache knows them, and so many their text.
const KEPT_TOKENS: NonZero<usize> = NonZero::new(4096).unwrap();
const KEPT_TEXTS: NonZero<usize> = NonZero::new(16).unwrap();
/// The most that decoding takes for a pixel.
const PIXEL_BYTES: u64 = 12;

/// An image's salt and digest, and the tokens that it takes.
type Key = (Salt, [u8; 32], usize);
/// An image's salt and digest, and the reader's settings.
type TextKey = (Salt, [u8; 32], String);

pub struct Sight {
    builder: EngineBuilder,
    located: Located,
    model: Model,
    /// The first that the decoder is on.
    device: Box<dyn Device>,
    vision: Mutex<Option<Arc<Vision>>>,
    /// With the reason why it is not on that device, if it is not.
    eye: Mutex<Option<(Arc<Eye>, Option<String>)>>,
    latest: Mutex<Latest>,
    /// What OCR has read in each image.
    pub texts: Mutex<LruCache<TextKey, Arc<Document>>>,
}

struct Latest {
    /// Newest first, each with its size.
    views: VecDeque<(Key, Vec<Arc<View>>, usize)>,
    tokens: LruCache<Key, TokenId>,
    count: u32,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Sight {
    pub fn new(builder: EngineBuilder, located: Located, model: Model, device: Box<dyn Device>) -> Self {
        let latest = Mutex::new(Latest { views: VecDeque::new(), tokens: LruCache::new(KEPT_TOKENS), count: 0 });
        let (vision, eye, texts) = (Mutex::default(), Mutex::default(), Mutex::new(LruCache::new(KEPT_TEXTS)));
        Self { builder, located, model, device, vision, eye, latest, texts }
    }

    /// Finds the tower, downloading it if need be. Its weights are not read yet.
    pub fn vision(&self) -> Result<Arc<Vision>> {
        let mut vision = lock(&self.vision);
        if let Some(vision) = &*vision {
            return Ok(vision.clone());
        }
        let progress = self.builder.progress.as_deref().map(|progress| progress as _);
        let fetch = Fetch { offline: self.builder.settings.offline, progress };
        let path = Stores::from_env().locate_tower(&self.located, &self.model, &fetch);
        let opened = path.and_then(|path| Vision::open(&path, &self.model)).map_err(Error::from_model)?;
        Ok(vision.insert(opened.into()).clone())
    }

    /// Loads the tower beside the decoder. If a GPU cannot take it, the CPU does, and a warning says why.
    pub fn eye(&self) -> Result<(Arc<Eye>, Option<String>)> {
        let mut eye = lock(&self.eye);
        if let Some(eye) = &*eye {
            return Ok(eye.clone());
        }
        let (vision, cpu) = (self.vision()?, Cpu::new(self.builder.settings.threads).map_err(Error::from_device)?);
        let (loaded, warning) = match self.device.info() {
            info if info.kind == DeviceKind::Cpu => (self.device.load_tower(&vision.tower), None),
            info => match self.on_gpu(&vision.tower, &cpu) {
                Err(why) => (
                    cpu.load_tower(&vision.tower),
                    Some(format!("images are read on the CPU, not on {}: {why}", info.id)),
                ),
                loaded => (loaded, None),
            },
        };
        let encoder = loaded.map_err(Error::from_tower)?;
        Ok(eye.insert((Eye::new(vision, encoder).into(), warning)).clone())
    }

    fn on_gpu(&self, tower: &Tower, cpu: &Cpu) -> kernels::Result<Box<dyn Encoder>> {
        /// What an image of the default size works in.
        const PATCHES: usize = 8192;
        const SCORE_BYTES: u64 = 256 << 20;
        let weights: usize = tower.linears().map(|it| 2 * it.inputs() * it.outputs()).sum();
        let needed = (weights + 5 * tower.sizes(PATCHES).iter().sum::<usize>()) as u64 + SCORE_BYTES;
        let available = self.device.free_memory()?;
        if needed > available {
            return Err(kernels::Error::OutOfMemory { device: self.device.info().id, needed, available });
        }
        match (Comparison { device: &*self.device, oracle: cpu }).tower(tower.head_width())? {
            finding if finding.passed() => self.device.load_tower(tower),
            finding => Err(kernels::Error::Device(format!("it disagrees with the CPU in its self-check ({finding})"))),
        }
    }

    /// The token that stands in for an image, and its views. The error goes on from the image's name.
    ///
    /// Images are decoded one at a time, since a large photo takes hundreds of megabytes meanwhile.
    pub fn views(
        &self,
        eye: &Arc<Eye>,
        image: &Image,
        layout: &Layout,
        salt: Salt,
    ) -> Result<(TokenId, Vec<Arc<View>>), String> {
        let (key, Latest { views, tokens, count }) =
            ((salt, image.digest(), layout.views() * layout.view_tokens()), &mut *lock(&self.latest));
        let entry = match views.iter().position(|it| it.0 == key).and_then(|at| views.remove(at)) {
            Some(entry) => entry,
            None => {
                let size = pixels::size(image.bytes())?;
                memory::require("cpu", PIXEL_BYTES * (size[0] * size[1]) as u64)
                    .map_err(|it| format!("is too large: {it}"))?;
                let cut = eye.vision.views(Pixels { size, bytes: pixels::pixels(image.bytes())? }, layout);
                let results = 4 * key.2 * eye.vision.tower.mergers.len() * eye.vision.tower.result_width();
                let bytes = results + cut.iter().map(|it| it.bytes.len()).sum::<usize>();
                let view = |pixels| Arc::new(View { eye: eye.clone(), pixels, values: Arc::default() });
                (key, cut.into_iter().map(view).collect(), bytes)
            }
        };
        let (shown, mut total) = (entry.1.clone(), 0);
        views.push_front(entry);
        views.retain(|it| {
            total += it.2;
            total <= KEPT_BYTES.max(it.2)
        });
        *count = count.wrapping_add(u32::from(!tokens.contains(&key)));
        Ok((*tokens.get_or_insert(key, || TokenId::standing_in(*count)), shown))
    }
}
