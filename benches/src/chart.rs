//! The headline results as bars: a row of panels for each model.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::results::{OURS, Results};
use crate::stats::median;
use crate::table::digits;
use crate::throughput::plan::Metric;

const METRICS: [Metric; 2] = [Metric::Prompt(0), Metric::Decode(0)];
/// Sizes in pixels.
const PANEL_WIDTH: u32 = 420;
const LINE: i32 = 20;
const LABEL_WIDTH: i32 = 110;
const LONGEST_BAR: f64 = 250.0;

pub fn draw(results: &Results, file: &Path) -> Result<()> {
    let models = results.distinct(|series| METRICS.contains(&series.metric).then_some(&series.model));
    let engines = results.distinct(|series| Some(series.engine.as_str()));
    if models.is_empty() {
        return Ok(());
    }
    let height = (models.len() * (engines.len() + 2)) as u32 * LINE as u32;
    let root = SVGBackend::new(file, (PANEL_WIDTH * METRICS.len() as u32, height)).into_drawing_area();
    root.fill(&WHITE)?;
    let font = |anchor| TextStyle::from(("sans-serif", 16)).pos(Pos::new(anchor, VPos::Center));
    let panels = models.iter().flat_map(|model| METRICS.map(|metric| (model, metric)));
    for (panel, (model, metric)) in root.split_evenly((models.len(), METRICS.len())).iter().zip(panels) {
        let bars: Vec<_> =
            engines.iter().filter_map(|&e| Some((e, median(results.samples(model, e, metric)?)))).collect();
        let best = bars.iter().map(|bar| bar.1).fold(0.0, f64::max);
        panel.draw_text(&format!("{model}: {metric}"), &font(HPos::Left), (LABEL_WIDTH, LINE))?;
        for ((engine, value), y) in bars.into_iter().zip((2..).map(|line| line * LINE)) {
            let end = LABEL_WIDTH + (LONGEST_BAR * value / best) as i32;
            let colour = if engine == OURS { RGBColor(0x1f, 0x6f, 0xd0) } else { RGBColor(0xa8, 0xb0, 0xb8) };
            panel.draw_text(engine, &font(HPos::Right), (LABEL_WIDTH - 6, y))?;
            panel.draw(&Rectangle::new([(LABEL_WIDTH, y - LINE / 2 + 2), (end, y + LINE / 2 - 2)], colour.filled()))?;
            panel.draw_text(&digits(value), &font(HPos::Left), (end + 6, y))?;
        }
    }
    Ok(root.present()?)
}
