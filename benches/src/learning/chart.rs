//! The records that are right, against the number of labels.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

use super::tally::Tally;

/// A line through the means, and a bar from the worst draw to the best.
pub fn draw(tallies: &[Tally], file: &Path) -> Result<()> {
    let points: Vec<_> = tallies
        .iter()
        .map(|it| (it.labels, it.shares().into_iter().map(|it| 100.0 * it).collect::<Vec<_>>()))
        .collect();
    let (most, least) =
        (points.iter().map(|it| it.0).max().unwrap_or(1), points.iter().map(|it| it.1[0]).fold(100.0, f64::min));
    let root = SVGBackend::new(file, (560, 320)).into_drawing_area();
    root.fill(&WHITE)?;
    let mut frame = ChartBuilder::on(&root);
    frame.margin(16).x_label_area_size(44).y_label_area_size(56);
    let mut chart = frame.build_cartesian_2d(0..most + 2, ((least / 10.0).floor() * 10.0 - 10.0).max(0.0)..100.0)?;
    let (colour, mut mesh) = (RGBColor(0x1f, 0x6f, 0xd0), chart.configure_mesh());
    mesh.x_desc("Labels")
        .y_desc("Records with every field right")
        .y_labels(6)
        .y_label_formatter(&|it| format!("{it}%"));
    mesh.light_line_style(WHITE).label_style(("sans-serif", 16)).draw()?;
    let means = points.iter().map(|(labels, all)| (*labels, all.iter().sum::<f64>() / all.len() as f64));
    chart.draw_series(LineSeries::new(means, colour.filled().stroke_width(2)).point_size(4))?;
    chart.draw_series(
        points.iter().map(|(labels, all)| PathElement::new([(*labels, all[0]), (*labels, all[all.len() - 1])], colour)),
    )?;
    Ok(root.present()?)
}
