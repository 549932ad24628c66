//! Activations, encoded as products read them.

use std::any::TypeId;
use std::ops::Range;

use bytemuck::cast_slice;

use super::buffer::{MappedBuffer, SharedSlice, piece};
use super::math::inputs::{Float32, Input, Int32, Int256};
use super::math::product::Rows;
use super::math::rows::rms_norm;
use super::math::{Floats, Simd};
use super::pool::ThreadPool;
use crate::Result;

/// Roughly the values that one task encodes: below this, asking another thread takes longer than the work.
const ENCODE_VALUES: usize = 8 << 10;

/// A type of [`Input`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rounding {
    Float32,
    Int32,
    Int256,
}

impl Rounding {
    pub fn of<I: Input>() -> Self {
        match TypeId::of::<I>() {
            id if id == TypeId::of::<Int256>() => Self::Int256,
            id if id == TypeId::of::<Int32>() => Self::Int32,
            _ => Self::Float32,
        }
    }
}

/// By [`Rounding`], whether a product takes it.
pub type Roundings = [bool; 3];

/// The weights of an RMS norm, and what it adds to the mean square.
#[derive(Clone, Copy)]
pub struct Norm<'a> {
    pub weights: &'a [f32],
    pub eps: f32,
}

/// The inputs of a product, in each [`Rounding`] that its matrices take.
///
/// Rows that are multiplied together are a group, which lies in one piece: the first block of each of its rows, then
/// the second, and so on.
pub struct Encoded {
    forms: [MappedBuffer<u8>; 3],
    rows: usize,
    width: usize,
}

/// What is to be encoded.
#[derive(Clone, Copy)]
pub struct Plain<'a> {
    pub values: &'a [f32],
    pub width: usize,
    /// Applied to each row first.
    pub norm: Option<Norm<'a>>,
    /// Ranges that cover the rows in order.
    pub groups: &'a [Range<usize>],
}

/// The first `count` rows of a group.
#[derive(Clone)]
pub struct Group<'a> {
    encoded: &'a Encoded,
    stored: Range<usize>,
    pub count: usize,
}

impl Group<'_> {
    pub fn rows<I: Input>(&self) -> Rows<'_, I> {
        let Self { encoded, stored, count } = self;
        let row_bytes = encoded.width / I::COLS * size_of::<I>();
        let bytes = &encoded.forms[Rounding::of::<I>() as usize][stored.start * row_bytes..stored.end * row_bytes];
        Rows { blocks: cast_slice(bytes), count: *count, stride: stored.len() }
    }
}

impl Encoded {
    /// With room for `values` values in all rows together.
    pub fn new(values: usize) -> Result<Self> {
        let form = || MappedBuffer::huge(values * size_of::<f32>());
        Ok(Self { forms: [form()?, form()?, form()?], rows: 0, width: 0 })
    }

    /// Every row, where they are one group.
    pub fn all(&self) -> Group<'_> {
        self.group(0..self.rows)
    }

    pub fn group(&self, rows: Range<usize>) -> Group<'_> {
        Group { encoded: self, count: rows.len(), stored: rows }
    }

    /// Replaces the rows. Each thread's `scratch` must hold one of them.
    pub fn encode<S: Simd>(
        &mut self,
        s: S,
        pool: &mut ThreadPool,
        scratch: &mut [MappedBuffer<Floats>],
        Plain { values, width, norm, groups }: Plain<'_>,
        wanted: Roundings,
    ) {
        let (rows, size) = (values.len() / width, ENCODE_VALUES.div_ceil(width));
        (self.rows, self.width) = (rows, width);
        let forms = self.forms.each_mut().map(|form| SharedSlice::new(form));
        pool.run(scratch, rows.div_ceil(size), |scratch, task| {
            s.enter(
                #[inline(always)]
                || {
                    for row in piece(task, size, rows) {
                        let group = &groups[groups.partition_point(|group| group.end <= row)];
                        let mut values = &values[row * width..][..width];
                        if let Some(Norm { weights, eps }) = norm {
                            let normed = &mut scratch.as_flattened_mut()[..width];
                            rms_norm(s, values, weights, eps, normed);
                            values = normed;
                        }
                        // SAFETY: each task has rows of its own.
                        unsafe {
                            encode_row::<S, Float32>(s, values, &forms, wanted, row, group);
                            encode_row::<S, Int32>(s, values, &forms, wanted, row, group);
                            encode_row::<S, Int256>(s, values, &forms, wanted, row, group);
                        }
                    }
                },
            );
        });
    }

    /// Replaces the rows with copies of those of `from` that `sources` name, in `groups` that cover them in order.
    pub fn gather(
        &mut self,
        pool: &mut ThreadPool,
        from: &Self,
        sources: &[usize],
        groups: &[Range<usize>],
        wanted: Roundings,
    ) {
        (self.rows, self.width) = (sources.len(), from.width);
        let forms = self.forms.each_mut().map(|form| SharedSlice::new(form));
        let size = groups.len().div_ceil((sources.len() * from.width).div_ceil(4 * ENCODE_VALUES));
        pool.run(&mut vec![(); pool.threads()], groups.len().div_ceil(size), |(), task| {
            for group in &groups[piece(task, size, groups.len())] {
                // SAFETY: each task has groups of its own.
                unsafe {
                    copy_group::<Float32>(from, sources, &forms, wanted, group);
                    copy_group::<Int32>(from, sources, &forms, wanted, group);
                    copy_group::<Int256>(from, sources, &forms, wanted, group);
                }
            }
        });
    }
}

/// Encodes a row of `group` as `I`, if that form is wanted.
///
/// # Safety
/// No other thread may be writing the same row.
#[inline(always)]
unsafe fn encode_row<S: Simd, I: Input>(
    s: S,
    values: &[f32],
    forms: &[SharedSlice<'_, u8>; 3],
    wanted: Roundings,
    row: usize,
    group: &Range<usize>,
) {
    let form = Rounding::of::<I>() as usize;
    if wanted[form] {
        let first = group.start * (values.len() / I::COLS) + row - group.start;
        for (block, values) in values.chunks_exact(I::COLS).enumerate() {
            // SAFETY: the block belongs to the caller's row.
            let bytes = unsafe { forms[form].part((first + block * group.len()) * size_of::<I>(), size_of::<I>()) };
            *bytemuck::from_bytes_mut(bytes) = I::encode(s, values);
        }
    }
}

/// Fills `group` with its sources as `I`, if that form is wanted.
///
/// # Safety
/// No other thread may be writing the same group.
unsafe fn copy_group<I: Input>(
    from: &Encoded,
    sources: &[usize],
    forms: &[SharedSlice<'_, u8>; 3],
    wanted: Roundings,
    group: &Range<usize>,
) {
    let (form, row_bytes) = (Rounding::of::<I>() as usize, from.width / I::COLS * size_of::<I>());
    if wanted[form] {
        // SAFETY: these are the bytes of the caller's group.
        let bytes = unsafe { forms[form].part(group.start * row_bytes, group.len() * row_bytes) };
        let columns = bytemuck::cast_slice_mut::<u8, I>(bytes).chunks_mut(group.len());
        for (to, from) in columns.zip(from.all().rows::<I>().blocks.chunks(from.rows)) {
            to.iter_mut().zip(&sources[group.clone()]).for_each(|(to, &row)| *to = from[row]);
        }
    }
}
