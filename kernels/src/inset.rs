//! Rows of a sequence that come from a picture, and not from the embedding table.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::{Place, Result, Segment, Stage, Step};

/// The most planes of an inset's values.
pub const MAX_INSET_PLANES: usize = 4;

/// The rows of one picture.
#[derive(Clone, Debug)]
pub struct Inset {
    /// The tokens that it stands in for.
    pub tokens: Range<usize>,
    /// Without one, its rows have the positions that text would have.
    pub grid: Option<Grid>,
    /// Planes of a row for each token, which must be there before any is read. The first plane begins the residual
    /// stream, and plane `i` is added to it after `i` layers.
    pub values: Arc<OnceLock<Vec<f32>>>,
}

/// Gives each row of an inset the [`Place`] of its cell. The text goes on after the longer side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    /// The cells across.
    pub columns: usize,
    /// See [`Place::sections`].
    pub sections: [usize; 2],
}

/// The place of the token at `index` of a sequence that has these insets, in order.
pub(crate) fn place(insets: &[Inset], index: usize) -> Place {
    let mut saved = 0;
    for Inset { tokens, grid, .. } in insets.iter().take_while(|it| it.tokens.start <= index) {
        let Some(Grid { columns, sections }) = *grid else { continue };
        if tokens.contains(&index) {
            let (position, cell) = (tokens.start - saved, index - tokens.start);
            return Place { position, cell: [cell / columns, cell % columns], sections };
        }
        saved += tokens.len() - columns.max(tokens.len() / columns);
    }
    Place::from(index - saved)
}

/// The rows of a step that come from insets.
#[derive(Debug, Default)]
pub(crate) struct InsetRows {
    /// Each such row, with its values plane after plane.
    rows: Vec<(usize, Vec<f32>)>,
    width: usize,
}

impl InsetRows {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Adds the row `row` of the step, which is the token at `index` of a checked inset.
    pub fn push(&mut self, row: usize, inset: &Inset, index: usize, width: usize) {
        let planes = inset.values.get().into_iter().flat_map(|it| it.chunks(inset.tokens.len() * width));
        let values = planes.flat_map(|plane| &plane[(index - inset.tokens.start) * width..][..width]);
        self.rows.push((row, values.copied().collect()));
        self.width = width;
    }

    fn planes(&self) -> usize {
        self.rows.iter().map(|(_, values)| values.len() / self.width).max().unwrap_or(0)
    }

    /// Lets a plane into the residual stream of the whole step.
    pub fn apply(&self, plane: usize, hidden: &mut [f32]) {
        for (row, values) in &self.rows {
            let pairs = hidden[row * self.width..].iter_mut().zip(values.chunks(self.width).nth(plane).unwrap_or(&[]));
            pairs.for_each(|(hidden, value)| *hidden = if plane == 0 { *value } else { *hidden + value });
        }
    }
}

/// Runs a step through all `layers` of a stage, with a break wherever its insets have a plane.
pub(crate) fn run_whole(stage: &mut impl Stage, step: &Step, layers: usize) -> Result<()> {
    let (insets, mut done) = (&step.insets, 0);
    if insets.is_empty() {
        return stage.run(step, &Segment::whole(layers), step.given());
    }
    let mut hidden = Vec::new();
    for plane in 0..insets.planes().min(layers + 1) {
        stage.run(step, &Segment { layers: done..plane, hands_on: true }, &hidden)?;
        hidden.resize(step.tokens().len() * insets.width, 0.0);
        stage.hand_on(&mut hidden)?;
        insets.apply(plane, &mut hidden);
        done = plane;
    }
    stage.run(step, &Segment { layers: done..layers, hands_on: false }, &hidden)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_goes_on_after_the_longer_side_of_each_grid() {
        let inset =
            |tokens, columns| Inset { tokens, grid: Some(Grid { columns, sections: [2, 2] }), values: Arc::default() };
        let insets = [inset(2..8, 3), inset(9..17, 2)];
        let places = [1, 2, 7, 8, 9, 16, 17].map(|index| place(&insets, index)).map(|it| (it.position, it.cell));
        let expected = [(1, [0, 0]), (2, [0, 0]), (2, [1, 2]), (5, [0, 0]), (6, [0, 0]), (6, [3, 1]), (10, [0, 0])];
        assert_eq!(places, expected);
    }
}
