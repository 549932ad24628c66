//! The size at which an image is shown, and the tokens that it takes.

use super::{Design, Vision};

/// The most tokens of one image.
pub const MAX_IMAGE_TOKENS: usize = 8192;
const MAX_ASPECT: usize = 200;

/// How an image is shown. Pairs have the width first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The sizes that it is scaled to, one after the other.
    pub(super) sizes: Vec<[usize; 2]>,
    /// The tiles that come before the view of the whole.
    pub(super) tiles: [usize; 2],
    /// The groups of patches in each view.
    pub(super) cells: [usize; 2],
    /// What takes the place of the [marker](Vision::marker).
    pub text: String,
}

impl Layout {
    /// Its views.
    pub fn views(&self) -> usize {
        self.tiles[0] * self.tiles[1] + 1
    }

    /// The tokens of each.
    pub fn view_tokens(&self) -> usize {
        self.cells[0] * self.cells[1]
    }
}

impl Vision {
    /// For an image of `size`, which is shrunk to about `most_tokens` at most. The error goes on from the image's name.
    pub fn layout(&self, size: [usize; 2], most_tokens: usize) -> Result<Layout, String> {
        let (long, short, most_tokens) =
            (size[0].max(size[1]), size[0].min(size[1]), most_tokens.clamp(1, MAX_IMAGE_TOKENS));
        if short == 0 || long > MAX_ASPECT * short {
            return Err(format!("is over {MAX_ASPECT} times as long as it is wide; cut it into parts"));
        }
        let cell = self.settings.patch * self.settings.merge;
        let Design::Tiles { side, longest } = self.settings.design else {
            let cells = whole(size, cell, self.settings.least_pixels.min(most_tokens * cell * cell), most_tokens);
            let text = self.marker().repeat(cells[0] * cells[1]);
            return Ok(Layout { sizes: vec![cells.map(|it| it * cell)], tiles: [0; 2], cells, text });
        };
        let tiled = |longest| self.tiled(size, side, longest);
        let mut smaller = (1..longest.div_ceil(side)).rev().map(|tiles| tiles * side);
        let fits = |it: &Layout| it.views() * it.view_tokens() <= most_tokens;
        Ok([longest].into_iter().chain(&mut smaller).map(tiled).find(fits).unwrap_or_else(|| tiled(side)))
    }

    fn tiled(&self, size: [usize; 2], side: usize, longest: usize) -> Layout {
        // The other side, for a longer one of `long`. It is rounded as transformers rounds it.
        let across = |[width, height]: [usize; 2], long: usize| {
            let aspect = width as f64 / height as f64;
            (if width >= height { long as f64 / aspect } else { long as f64 * aspect }) as usize
        };
        let pair = |long, short: usize| if size[0] >= size[1] { [long, short.max(1)] } else { [short.max(1), long] };
        let (scaled, long) = (pair(longest, across(size, longest).next_multiple_of(2)), longest.next_multiple_of(side));
        let stretched = pair(long, across(scaled, long).max(1).next_multiple_of(side));
        let tiles = if stretched == [side; 2] { [0; 2] } else { stretched.map(|it| it / side) };
        let cells = [side / self.settings.patch / self.settings.merge; 2];

        let (around, rows) = ("<fake_token_around_image>", self.marker().repeat(cells[0] * cells[1]));
        let line =
            |row| (1..=tiles[0]).map(|column| format!("{around}<row_{row}_col_{column}>{rows}")).collect::<String>();
        let lines: String = (1..=tiles[1]).map(|row| line(row) + "\n").collect();
        let text = format!("{lines}{}{around}<global-img>{rows}{around}", if lines.is_empty() { "" } else { "\n" });
        Layout { sizes: vec![scaled, stretched], tiles, cells, text }
    }
}

/// The cells of `cell` pixels a side that come nearest to `size`, within the limits on their area.
fn whole(size: [usize; 2], cell: usize, least_pixels: usize, most_cells: usize) -> [usize; 2] {
    let (area, cell) = ((size[0] * size[1]) as f64, cell as f64);
    let nearest = size.map(|side| (side as f64 / cell).round_ties_even());
    let cells = if nearest[0] * nearest[1] > most_cells as f64 {
        let shrink = (area / (most_cells as f64 * cell * cell)).sqrt();
        size.map(|side| (side as f64 / shrink / cell).floor().max(1.0))
    } else if nearest[0] * nearest[1] * cell * cell < least_pixels as f64 {
        let growth = (least_pixels as f64 / area).sqrt();
        size.map(|side| (side as f64 * growth / cell).ceil())
    } else {
        nearest
    };
    cells.map(|it| (it as usize).max(1))
}

#[cfg(test)]
mod tests {
    #[test]
    fn sides_are_rounded_to_even_and_then_held_to_the_area() {
        let cells = |size, most| super::whole(size, 32, 65_536, most);
        assert_eq!(
            [cells([400, 240], 2048), cells([4000, 3000], 2048), cells([30, 10], 2048)],
            [[12, 8], [52, 39], [14, 5]]
        );
    }
}
