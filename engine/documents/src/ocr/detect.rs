//! Finds the lines of text in a picture.

use image::RgbImage;

use super::strip::Strip;
use super::{Models, failed};

/// The model's time goes by the pixels. These show the small print of a page of A4.
const MAX_PIXELS: f32 = 1_400_000.0;
/// A smaller picture is enlarged towards these, by up to twice.
const LEAST_PIXELS: f32 = 400_000.0;
const MAX_SIDE: f32 = 8192.0;
/// Its sides are multiples of this.
const STRIDE: usize = 32;
/// The probability from which a pixel is in a line, and the least mean of a line.
const THRESHOLDS: [f32; 2] = [0.3, 0.5];
/// The model marks a line's core, which is grown by this many times its area over its perimeter.
const GROWTH: f32 = 1.6;
/// ImageNet's mean and deviation of each channel, with which the detector was trained.
const NORMAL: [(f32, f32); 3] = [(0.485, 0.229), (0.456, 0.224), (0.406, 0.225)];

/// Each is at least as long as it is high.
pub fn lines(models: &Models, image: &RgbImage) -> Result<Vec<Strip>, String> {
    let whole = Strip::whole(image);
    let pixels = whole.length * whole.height;
    let scale = (pixels.clamp(LEAST_PIXELS, MAX_PIXELS) / pixels)
        .sqrt()
        .min(2.0)
        .min(MAX_SIDE / whole.length.max(whole.height));
    let [width, height] =
        [whole.length, whole.height].map(|side| ((side * scale / STRIDE as f32).round() as usize).max(1) * STRIDE);
    let mut picture = whole.sample(image, [width, height], width);
    for (value, (mean, deviation)) in picture.values.iter_mut().zip(NORMAL.iter().cycle()) {
        *value = (value.midpoint(1.0) - mean) / deviation;
    }
    let mut map = models.detector.run(picture).map_err(failed)?.into_data();
    if map.len() != width * height {
        return Err(failed("the detector gives no map"));
    }
    let (across, down) = (whole.length / width as f32, whole.height / height as f32);
    let strip = |outline: Vec<[usize; 2]>| {
        let points: Vec<_> = hull(outline).iter().map(|&[x, y]| [x as f32 * across, y as f32 * down]).collect();
        let core = Strip::around(&points).filter(|it| it.length.min(it.height) >= 3.0 * across.min(down))?;
        let margin = GROWTH * core.length * core.height / (core.length + core.height);
        let strip = Strip { length: core.length + margin, height: core.height + margin, ..core };
        Some(if strip.length >= strip.height { strip } else { strip.facing([-core.along[1], core.along[0]]) })
    };
    Ok((0..map.len()).filter_map(|start| take_region(&mut map, width, start)).filter_map(strip).collect())
}

/// Clears the region that has the pixel `start`, and gives the corners of its runs of pixels if it is a line.
fn take_region(map: &mut [f32], width: usize, start: usize) -> Option<Vec<[usize; 2]>> {
    let is_set = |value: &f32| *value > THRESHOLDS[0];
    is_set(&map[start]).then_some(())?;
    let (mut waiting, mut corners, mut sum, mut count) = (vec![start], Vec::new(), 0.0, 0);
    while let Some(at) = waiting.pop() {
        let (x, y) = (at % width, at / width);
        let row = &mut map[y * width..][..width];
        if !is_set(&row[x]) {
            continue;
        }
        let first = x - row[..x].iter().rev().take_while(|it| is_set(it)).count();
        let end = x + row[x..].iter().take_while(|it| is_set(it)).count();
        (sum, count) = (sum + row[first..end].iter().sum::<f32>(), count + end - first);
        row[first..end].fill(0.0);
        corners.extend([[first, y], [end, y], [first, y + 1], [end, y + 1]]);
        for next in [y.wrapping_sub(1), y + 1].into_iter().filter(|&it| it < map.len() / width) {
            let pixels = next * width + first..next * width + end;
            waiting
                .extend(pixels.clone().filter(|&it| is_set(&map[it]) && (it == pixels.start || !is_set(&map[it - 1]))));
        }
    }
    (sum > THRESHOLDS[1] * count as f32).then_some(corners)
}

/// The convex hull. Its arithmetic is exact, since most of a region's corners lie on common lines.
fn hull(mut points: Vec<[usize; 2]>) -> Vec<[usize; 2]> {
    points.sort_unstable();
    let turns_left = |a: [usize; 2], b: [usize; 2], c: [usize; 2]| {
        let from_a = |point: [usize; 2], axis: usize| point[axis] as i64 - a[axis] as i64;
        from_a(b, 0) * from_a(c, 1) > from_a(b, 1) * from_a(c, 0)
    };
    let half = |points: &mut dyn Iterator<Item = &[usize; 2]>| {
        let mut kept = Vec::new();
        for &point in points {
            while matches!(kept[..], [.., a, b] if !turns_left(a, b, point)) {
                kept.pop();
            }
            kept.push(point);
        }
        kept.pop();
        kept
    };
    [half(&mut points.iter()), half(&mut points.iter().rev())].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_band_at_any_slope_gives_its_own_rectangle() {
        const SIDE: usize = 300;
        for degrees in (0..180).step_by(2) {
            let (sin, cos) = (degrees as f32).to_radians().sin_cos();
            let is_inside = |at: usize| {
                let [x, y] = [at % SIDE, at / SIDE].map(|it| it as f32 - 149.5);
                (x * cos + y * sin).abs() < 120.0 && (y * cos - x * sin).abs() < 15.0
            };
            let mut map: Vec<f32> = (0..SIDE * SIDE).map(|at| f32::from(u8::from(is_inside(at)))).collect();
            let outline = (0..map.len()).find_map(|start| take_region(&mut map, SIDE, start)).unwrap();
            let points: Vec<_> = hull(outline).iter().map(|point| point.map(|it| it as f32)).collect();
            let strip = Strip::around(&points).unwrap().facing([cos, sin]);
            let faults = [strip.length - 240.0, strip.height - 30.0, strip.centre[0] - 150.0, strip.centre[1] - 150.0];
            assert!(faults.iter().all(|it| it.abs() < 2.0), "{degrees}: {strip:?}");
        }
    }
}
