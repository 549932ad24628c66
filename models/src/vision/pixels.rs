//! From an image's pixels to views, and from a view to patches.

use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::U8x3;
use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions, Resizer};
use qwen_run_kernels::tower::Patches;

use super::{Design, Layout, Vision};

/// The base of a tower's own RoPE.
const ROPE_BASE: f64 = 10_000.0;

/// Red, green and blue, row by row. There is at least one pixel.
#[derive(Clone, Debug)]
pub struct Pixels {
    /// The width and the height.
    pub size: [usize; 2],
    /// Three for each pixel.
    pub bytes: Vec<u8>,
}

impl Pixels {
    /// Across first, as in Pillow and torchvision. The order shows at sharp edges, where each pass is clipped.
    fn scaled(&self, size: [usize; 2], filter: FilterType) -> Self {
        self.pass([size[0], self.size[1]], filter).pass(size, filter)
    }

    fn pass(&self, size: [usize; 2], filter: FilterType) -> Self {
        let (mut bytes, [from, to]) =
            (vec![0; 3 * size[0] * size[1]], [self.size, size].map(|it| it.map(|it| it as u32)));
        let source = TypedImageRef::<U8x3>::from_buffer(from[0], from[1], &self.bytes).expect("it has every pixel");
        let mut target = TypedImage::<U8x3>::from_buffer(to[0], to[1], &mut bytes).expect("it has every pixel");
        let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(filter));
        Resizer::new().resize_typed(&source, &mut target, &options).expect("nothing is cropped");
        Self { size, bytes }
    }

    fn tile(&self, [left, top]: [usize; 2], side: usize) -> Self {
        let rows = self.bytes.chunks(3 * self.size[0]).skip(top).take(side);
        Self { size: [side; 2], bytes: rows.map(|row| &row[3 * left..][..3 * side]).collect::<Vec<_>>().concat() }
    }
}

impl Vision {
    /// What the tower reads of an image, in order.
    pub fn views(&self, image: Pixels, Layout { sizes, tiles, .. }: &Layout) -> Vec<Pixels> {
        let Design::Tiles { side, .. } = self.settings.design else {
            return vec![image.scaled(sizes[0], FilterType::CatmullRom)];
        };
        let image = sizes.iter().fold(image, |image, &size| image.scaled(size, FilterType::Lanczos3));
        let each =
            (0..tiles[0] * tiles[1]).map(|index| image.tile([index % tiles[0] * side, index / tiles[0] * side], side));
        each.chain([image.scaled([side; 2], FilterType::Lanczos3)]).collect()
    }

    /// A view's patches, group by group.
    pub fn patches(&self, view: &Pixels) -> Patches {
        let (settings, mut patches) = (&self.settings, Patches::default());
        let (side, merge, inputs) = (settings.patch, settings.merge, self.tower.patch.inputs());
        let ([columns, rows], quarter) = (view.size.map(|it| it / side), self.tower.head_width() / 4);
        let frequencies: Vec<_> = (0..quarter).map(|pair| ROPE_BASE.powf(-(pair as f64) / quarter as f64)).collect();
        for index in 0..rows * columns {
            let (group, within, across) = (index / (merge * merge), index % (merge * merge), columns / merge);
            let (row, column) = (group / across * merge + within / merge, group % across * merge + within % merge);
            for (colour, (mean, deviation)) in settings.mean.iter().zip(&settings.deviation).enumerate() {
                for line in row * side..(row + 1) * side {
                    let pixels = view.bytes[3 * (line * view.size[0] + column * side)..][..3 * side].chunks(3);
                    patches.values.extend(pixels.map(|it| (f32::from(it[colour]) / 255.0 - mean) / deviation));
                }
            }
            patches.values.resize((index + 1) * inputs, 0.0);
            self.add_position([(row, rows), (column, columns)], &mut patches.positions);
            let steps = if settings.design == Design::Whole { [row, column] } else { [0; 2] };
            let angles =
                steps.into_iter().flat_map(|steps| frequencies.iter().map(move |it| (it * steps as f64).sin_cos()));
            patches.rotations.extend(angles.map(|(sin, cos)| [cos as f32, sin as f32]));
        }
        patches
    }

    /// The table is stretched over the view, corner to corner. `places` are the patch's row and column, each of so many.
    fn add_position(&self, places: [(usize, usize); 2], positions: &mut Vec<f32>) {
        let ((table, side), start) = (&self.table, positions.len());
        let [rows, columns] = places.map(|(at, count)| {
            let place = (at * (side - 1)) as f32 / (count - 1).max(1) as f32;
            [(place as usize, 1.0 - place.fract()), ((place as usize + 1).min(side - 1), place.fract())]
        });
        positions.resize(start + self.tower.width, 0.0);
        for ((row, down), (column, across)) in rows.into_iter().flat_map(|row| columns.map(|column| (row, column))) {
            let entry = &table[(row * side + column) * self.tower.width..];
            positions[start..].iter_mut().zip(entry).for_each(|(sum, value)| *sum += down * across * value);
        }
    }
}
