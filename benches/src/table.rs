//! The results as Markdown.

use std::fmt::{Result, Write};

use crate::extraction::Named;
use crate::results::{OURS, Results};
use crate::stats::{median, spread};
use crate::throughput::plan::Metric;

pub fn write(results: &Results, out: &mut String) -> Result {
    let Results { device, threads, bandwidth, versions, absent, .. } = results;
    writeln!(out, "{device}; {threads} threads; measured bandwidth {} GB/s.\n", figure(bandwidth))?;
    let versions: Vec<_> = versions.iter().map(|(engine, version)| format!("{engine} {version}")).collect();
    writeln!(out, "Versions: {}. Figures are medians ± half the range.", versions.join(", "))?;
    absent.iter().try_for_each(|note| writeln!(out, "\nDid not run: {note}"))?;
    for model in results.distinct(|series| Some(&series.model)) {
        throughput(results, model, out)?;
    }
    if results.extraction.is_empty() { Ok(()) } else { extraction(results, out) }
}

fn throughput(results: &Results, model: &String, out: &mut String) -> Result {
    let engines = results.distinct(|series| (series.model == *model).then_some(series.engine.as_str()));
    let mut metrics = results.distinct(|series| (series.model == *model).then_some(series.metric));
    metrics.sort();
    writeln!(
        out,
        "\n| {model} | {} | Against the best peer |\n|---|{}",
        engines.join(" | "),
        "--:|".repeat(engines.len() + 1)
    )?;
    for metric in metrics {
        let samples = |engine| results.samples(model, engine, metric);
        let cells: Vec<_> = engines.iter().map(|engine| samples(engine).map(figure).unwrap_or_default()).collect();
        let lead = |&peer: &_| {
            let ratio = median(samples(OURS)?) / median(samples(peer).filter(|_| peer != OURS)?);
            Some(if metric.lower_is_better() { ratio.recip() } else { ratio })
        };
        let lead = engines.iter().filter_map(lead).reduce(f64::min).map(|ratio| format!("{ratio:.2}×"));
        writeln!(out, "| {metric} | {} | {} |", cells.join(" | "), lead.unwrap_or_default())?;
    }
    if let Some(&bytes) = results.step_bytes.get(model) {
        let share = |rates| format!("{:.0}%", median(rates) * bytes as f64 / median(&results.bandwidth) / 1e7);
        let cells = engines
            .iter()
            .map(|engine| results.samples(model, engine, Metric::Decode(0)).map(share).unwrap_or_default());
        writeln!(out, "| Decode, share of bandwidth | {} | |", cells.collect::<Vec<_>>().join(" | "))?;
    }
    Ok(())
}

fn extraction(results: &Results, out: &mut String) -> Result {
    writeln!(
        out,
        "\n| Model | Mode | Thinking | Engine | Parse | Valid | Exact | Exact fields | Runs agree | Seconds a call | \
         Right answers a minute | Bytes of thought | Steps a token | Same without shortcuts |\n|---|---|---|---|{}",
        "--:|".repeat(10)
    )?;
    for score in &results.extraction {
        let mode = format!("{} | {}", score.mode.name(), score.thinking.name());
        let of = |count: usize| format!("{count}/{}", score.cases);
        let cells = [
            of(score.parsed),
            of(score.valid),
            of(score.exact),
            format!("{}/{}", score.exact_fields, 3 * score.cases),
            if score.seconds_a_call.len() > 1 { of(score.agreeing) } else { String::new() },
            figure(&score.seconds_a_call),
            if score.exact == 0 { "0".into() } else { figure(&score.right_a_minute()) },
            score.thought_bytes.to_string(),
            score.steps_a_token.map(|steps| format!("{steps:.2}")).unwrap_or_default(),
            score.same_without_shortcuts.map(of).unwrap_or_default(),
        ];
        writeln!(out, "| {} | {mode} | {} | {} |", score.model, score.engine, cells.join(" | "))?;
    }
    Ok(())
}

/// The median to three digits, with the spread if there is more than one sample.
pub fn figure(samples: &[f64]) -> String {
    let (value, spread) = (digits(median(samples)), 100.0 * spread(samples));
    if samples.len() > 1 { format!("{value} ± {spread:.0}%") } else { value }
}

pub fn digits(value: f64) -> String {
    format!("{value:.0$}", (2.0 - value.log10().floor()).clamp(0.0, 4.0) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_compares_with_the_best_peer_and_an_absent_one_is_named() {
        let (mut results, model) = (Results::default(), std::path::Path::new("m.gguf"));
        for (engine, rate, memory) in [(OURS, 30.0, 100.0), (OURS, 30.0, 100.0), ("a", 10.0, 50.0), ("b", 20.0, 400.0)]
        {
            results.add(model, engine, "1".into(), vec![(Metric::Decode(0), rate), (Metric::PeakMemory, memory)]);
        }
        results.note_absent("c", model, &anyhow::anyhow!("not installed"));
        let mut text = String::new();
        write(&results, &mut text).unwrap();
        assert!(text.contains("| Decode, tokens/s | 30.0 ± 0% | 10.0 | 20.0 | 1.50× |"), "{text}");
        assert!(text.contains("| Peak memory, MB | 100 ± 0% | 50.0 | 400 | 0.50× |"), "{text}");
        assert!(text.contains("c on m: not installed"), "{text}");
    }
}
