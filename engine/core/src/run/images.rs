//! A request's images: their tokens in the prompt, their rows for the job, and their text for grounding.

use std::sync::Arc;

use qwen_run_documents::{FileKind, pixels};
use qwen_run_kernels::{Inset, TokenId};
use qwen_run_models::Image;
use qwen_run_models::vision::{Layout, Vision};

use super::Request;
use crate::error::{Error, Result};
use crate::generate::{Salt, View};
use crate::model::Loaded;
use crate::model::sight::lock;
use crate::options::{Input, Options};

const MAX_IMAGES: usize = 100;

/// The images of a prompt, which have not been decoded yet.
pub struct Shown {
    vision: Arc<Vision>,
    images: Vec<(Image, Layout)>,
    texts: Vec<String>,
}

fn name(index: usize) -> String {
    format!("image {}", index + 1)
}

fn faulty(index: usize) -> impl Fn(String) -> Error {
    move |fault| Error::Input(format!("{} {fault}", name(index)))
}

impl Shown {
    pub fn of(model: &Loaded, input: &Input, options: &Options) -> Result<Option<Self>> {
        let vision = match input.images().count() {
            0 => return Ok(None),
            1..=MAX_IMAGES => model.sight.vision()?,
            _ => return Err(Error::Options(format!("a request may have up to {MAX_IMAGES} images; send fewer"))),
        };
        let laid_out = |(index, image): (_, &Image)| {
            let layout = pixels::size(image.bytes()).and_then(|size| vision.layout(size, options.image_tokens));
            Ok((image.clone(), layout.map_err(faulty(index))?))
        };
        let images = input.images().enumerate().map(laid_out).collect::<Result<Vec<_>>>()?;
        Ok(Some(Self { texts: images.iter().map(|(_, layout)| layout.text.clone()).collect(), images, vision }))
    }

    /// See [`Conversation::images`](qwen_run_models::Conversation::images).
    pub fn for_template(&self) -> (&'static str, &[String]) {
        (self.vision.marker(), &self.texts)
    }

    /// Decodes the images, and gives each its own token in place of the marker.
    pub fn insets(
        &self,
        model: &Loaded,
        prompt: &mut [TokenId],
        salt: Salt,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<(Inset, Arc<View>)>> {
        let ((eye, warning), marker) = (model.sight.eye()?, model.vocabulary.tokenizer.added(self.vision.marker()));
        warnings.extend(warning);
        let (mut insets, mut end) = (Vec::new(), 0);
        for (index, (image, layout)) in self.images.iter().enumerate() {
            let (token, views) = model.sight.views(&eye, image, layout, salt).map_err(faulty(index))?;
            for view in views {
                let lacks = || {
                    Error::Model(format!(
                        "the model has no token {}, so this vision tower is not its own",
                        self.vision.marker()
                    ))
                };
                let start = end + prompt[end..].iter().position(|&it| Some(it) == marker).ok_or_else(lacks)?;
                end = start + layout.view_tokens();
                prompt[start..end].fill(token);
                insets.push((
                    Inset { tokens: start..end, grid: self.vision.grid(layout), values: view.values.clone() },
                    view,
                ));
            }
        }
        Ok(insets)
    }
}

impl Request {
    /// The request with the text that OCR finds in its images, if it is to be grounded in that and lacks it.
    #[doc(hidden)]
    pub fn with_image_texts(&self) -> Result<Option<Self>> {
        let (options, sight) = (&self.options, &self.engine.loaded().sight);
        let has_images = !options.images.is_empty() || self.input.images().next().is_some();
        if !has_images || options.image_texts.is_some() || !options.grounds() && options.learned.is_none() {
            return Ok(None);
        }
        // What can be refused at once is refused before OCR takes its time.
        let input = self.input.clone().showing(&options.images);
        Shown::of(self.engine.loaded(), &input, options)?;
        let reader = options.reader.clone().unwrap_or_else(|| self.engine.beside(Default::default()));
        let (mut request, mut texts, mut faults) = (self.clone(), Vec::new(), Vec::new());
        for (index, image) in input.images().enumerate() {
            let key = (Salt::new(options.cache_salt.as_deref()), image.digest(), format!("{reader:?}"));
            let known = lock(&sight.texts).get(&key).cloned();
            let is_cancelled = || self.cancel.as_ref().is_some_and(|it| it.is_cancelled());
            let read =
                || Ok::<_, Error>(reader.convert(FileKind::Picture, image.bytes(), &is_cancelled)?.map(Arc::new));
            match known.map_or_else(read, |known| Ok(Ok(known)))? {
                Ok(document) => {
                    document
                        .warnings
                        .iter()
                        .for_each(|it| request.options.add_unread(format!("in {}, {it}", name(index))));
                    lock(&sight.texts).put(key, document.clone());
                    texts.push((name(index), document));
                }
                Err(fault) => faults.push(format!("{} {fault}", name(index))),
            }
        }
        if texts.is_empty() && super::prepare::given_texts(options).is_none() {
            return Err(Error::Input(format!("there is no text to ground in, as {}", faults[0])));
        }
        faults.into_iter().for_each(|fault| request.options.add_unread(fault));
        request.options.image_texts = Some(texts);
        Ok(Some(request))
    }
}
