//! The fastest read of main memory that these threads reach.

use std::hint::black_box;
use std::time::Instant;

use super::buffer::MappedBuffer;
use super::isa::WithSimd;
use super::math::Simd;
use super::math::simd::Line;
use super::pool::ThreadPool;
use crate::Result;

/// Far beyond the caches of most processors, and near the size of a small model.
const BYTES: u64 = 1 << 30;

/// The lines in a task: 2 MiB.
const PIECE: usize = 1 << 15;

/// Measures bytes a second.
pub struct Measure(pub ThreadPool);

impl WithSimd for Measure {
    type Output = Result<f64>;

    fn run<S: Simd>(self, s: S) -> Result<f64> {
        let Self(mut pool) = self;
        let pieces = (BYTES.min(crate::memory::available().unwrap_or(u64::MAX) / 2) as usize)
            .div_ceil(size_of::<[Line; PIECE]>());
        let mut buffer = MappedBuffer::<Line>::huge(pieces * PIECE)?;
        // Pages that were never written would all be the same page.
        buffer.as_flattened_mut().iter_mut().step_by(1024).zip(1..).for_each(|(word, value)| *word = value);
        // Processors differ in how many streams, and how much prefetching, keep their memory busiest.
        let ways = [
            read::<S, 1, 0>,
            read::<S, 1, 32>,
            read::<S, 1, 96>,
            read::<S, 2, 32>,
            read::<S, 4, 0>,
            read::<S, 4, 16>,
            read::<S, 8, 0>,
        ];
        let (mut nothing, mut best) = (vec![(); pool.threads()], 0.0f64);
        for read in ways.repeat(2) {
            let start = Instant::now();
            pool.run(&mut nothing, pieces, |(), piece| read(s, &buffer[piece * PIECE..][..PIECE]));
            best = best.max(size_of_val(&*buffer) as f64 / start.elapsed().as_secs_f64());
        }
        Ok(best)
    }
}

/// Reads every line, in `STREAMS` places at once, prefetching `AHEAD` lines ahead.
fn read<S: Simd, const STREAMS: usize, const AHEAD: usize>(s: S, lines: &[Line]) {
    s.enter(
        #[inline(always)]
        || {
            let (lines, mut seen) = (&lines[..PIECE], s.int(0));
            for index in 0..PIECE / STREAMS {
                for stream in 0..STREAMS {
                    let line = &lines[stream * (PIECE / STREAMS) + index];
                    if AHEAD > 0 {
                        s.prefetch(std::ptr::from_ref(line).wrapping_add(AHEAD).cast());
                    }
                    seen = s.or(seen, s.load_int(line));
                }
            }
            black_box(seen);
        },
    );
}
