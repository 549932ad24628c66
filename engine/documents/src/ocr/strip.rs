//! A rectangle at any angle, and its pixels as a model takes them.

use image::RgbImage;

use super::network::Map;

#[derive(Clone, Copy, Debug)]
pub struct Strip {
    pub centre: [f32; 2],
    /// A unit vector.
    pub along: [f32; 2],
    pub length: f32,
    pub height: f32,
}

impl Strip {
    pub fn whole(image: &RgbImage) -> Self {
        let (length, height) = (image.width() as f32, image.height() as f32);
        Self { centre: [length / 2.0, height / 2.0], along: [1.0, 0.0], length, height }
    }

    /// The smallest around a convex polygon. It lies along one of the polygon's sides.
    pub fn around(corners: &[[f32; 2]]) -> Option<Self> {
        let along_side = |(from, to): (&[f32; 2], &[f32; 2])| {
            let (sin, cos) = (to[1] - from[1]).atan2(to[0] - from[0]).sin_cos();
            let [(left, right), (top, bottom)] = [[cos, sin], [-sin, cos]].map(|[x, y]| {
                let places = corners.iter().map(|it| it[0] * x + it[1] * y);
                places.fold((f32::MAX, f32::MIN), |(least, most), it| (least.min(it), most.max(it)))
            });
            let (x, y) = (left.midpoint(right), top.midpoint(bottom));
            Self {
                centre: [x * cos - y * sin, x * sin + y * cos],
                along: [cos, sin],
                length: right - left,
                height: bottom - top,
            }
        };
        let strips = corners.iter().zip(corners.iter().cycle().skip(1)).map(along_side);
        strips.min_by(|a, b| (a.length * a.height).total_cmp(&(b.length * b.height)))
    }

    pub fn reversed(self) -> Self {
        Self { along: self.along.map(|it| -it), ..self }
    }

    /// The same rectangle, along whichever of its sides is nearest to `direction`.
    pub fn facing(self, direction: [f32; 2]) -> Self {
        let turned = Self { along: [-self.along[1], self.along[0]], length: self.height, height: self.length, ..self };
        let likeness = |it: &Self| it.along[0] * direction[0] + it.along[1] * direction[1];
        let ways = [self, turned, self.reversed(), turned.reversed()];
        ways.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or(self)
    }

    /// The point so far along it and down it from its top left corner.
    pub fn point(&self, along: f32, down: f32) -> [f32; 2] {
        let ([cos, sin], along, down) = (self.along, along - self.length / 2.0, down - self.height / 2.0);
        [self.centre[0] + along * cos - down * sin, self.centre[1] + along * sin + down * cos]
    }

    /// Its pixels at `width` by `height`, in blue, green and red from -1 to 1. Zeros fill each row up to `room`.
    pub fn sample(&self, image: &RgbImage, [width, height]: [usize; 2], room: usize) -> Map {
        let (across, down) = (self.length / width as f32, self.height / height as f32);
        // Shrinking averages several samples, so that no thin stroke falls between two.
        let samples = across.max(down).round().clamp(1.0, 4.0) as usize;
        let offsets: Vec<f32> = (0..samples).map(|it| (it as f32 + 0.5) / samples as f32).collect();
        let (mut values, scale) = (vec![0.0; 3 * height * room], 1.0 / (127.5 * (samples * samples) as f32));
        for (y, x) in (0..height).flat_map(|y| (0..width).map(move |x| (y, x))) {
            let mut sum = [0.0; 3];
            for dy in &offsets {
                for dx in &offsets {
                    let point = self.point((x as f32 + dx) * across, (y as f32 + dy) * down);
                    let colour = if samples > 2 { nearest(image, point) } else { interpolated(image, point) };
                    sum = [0, 1, 2].map(|it| sum[it] + colour[it]);
                }
            }
            values[(y * room + x) * 3..][..3].copy_from_slice(&[2, 1, 0].map(|it| sum[it] * scale - 1.0));
        }
        Map { height, width: room, channels: 3, values }
    }
}

fn nearest(image: &RgbImage, [x, y]: [f32; 2]) -> [f32; 3] {
    image[((x as u32).min(image.width() - 1), (y as u32).min(image.height() - 1))].0.map(f32::from)
}

fn interpolated(image: &RgbImage, [x, y]: [f32; 2]) -> [f32; 3] {
    let (x, y) = ((x - 0.5).max(0.0), (y - 0.5).max(0.0));
    let (across, down) = (x - x as u32 as f32, y - y as u32 as f32);
    let mix = |a: [f32; 3], b: [f32; 3], share: f32| [0, 1, 2].map(|it| a[it] + (b[it] - a[it]) * share);
    let row = |y| mix(nearest(image, [x, y]), nearest(image, [x + 1.0, y]), across);
    mix(row(y), row(y + 1.0), down)
}
