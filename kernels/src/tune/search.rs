//! Checks each variant against an oracle, and then keeps the fastest value of one knob after another.

use std::time::{Duration, Instant};

use super::{Knob, Settings, Workload};
use crate::check::{Comparison, Finding};
use crate::speed::Stopwatch;
use crate::{Error, Graph, Result, Runner};

/// How often each value is timed. Values take turns, so that a device that warms up favours none.
const ROUNDS: usize = 3;
/// A value must be this much faster than the default, or the difference may be noise.
const LEAST_GAIN: f64 = 1.015;
const DECODE_STEPS: usize = 4;
const BATCH_SEQUENCES: usize = 8;

/// How large the workloads are, in tokens.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// Of [`Workload::Prompt`].
    pub prompt: usize,
    /// The context of [`Workload::Deep`].
    pub depth: usize,
}

/// What became of one value of a knob.
#[derive(Clone, Debug, PartialEq)]
pub struct Trial {
    /// The knob's name.
    pub knob: &'static str,
    /// The value.
    pub value: usize,
    /// Its speed as a multiple of the default's, or the comparison that it failed.
    pub outcome: Result<f64, Finding>,
}

/// The result of [`tune`].
#[derive(Clone, Debug)]
pub struct Tuned {
    /// The best settings, which have passed the self-check together.
    pub settings: Settings,
    /// Every value but the defaults.
    pub trials: Vec<Trial>,
    /// Tokens a second with the defaults, and with the best settings.
    pub speeds: Vec<(Workload, [f64; 2])>,
}

/// Finds the fastest settings for `graph` that agree with the oracle. Timing takes about `budget`, or as long as it
/// takes to run each variant a few times. `on_knob` hears which knob is being timed.
pub fn tune(
    comparison: Comparison<'_>,
    graph: &Graph,
    sizes: Sizes,
    budget: Duration,
    on_knob: impl Fn(&Knob),
) -> Result<Tuned> {
    // The model is loaded after the checks, since a device may not hold both.
    let knobs = comparison.knobs()?;
    let variants: Vec<_> = knobs.iter().flat_map(|knob| knob.alternatives().map(move |value| (knob, value))).collect();
    let each = variants.iter().map(|&(knob, value)| Settings::default().with(knob, value));
    let mut failures =
        comparison.variants(graph, &[Settings::default()].into_iter().chain(each).collect::<Vec<_>>())?;
    refuse(failures.remove(0), &Settings::default())?;
    let failure = |knob: &Knob, value| failures[variants.iter().position(|it| *it == (knob, value))?].clone();

    let timings: usize = knobs.iter().map(|knob| (1 + knob.alternatives().count()) * knob.workloads.len()).sum();
    let slice = budget / (ROUNDS * (timings + 8)) as u32;
    let mut runner = Runner::load(comparison.device, graph)?;
    let mut timer = Timer { watch: Stopwatch::new(&mut runner), sizes, slice };
    timer.watch.set_depth(sizes.depth)?;
    let tuned = search(&knobs, failure, on_knob, |settings, workload| timer.speed(settings, workload))?;
    drop(timer);
    drop(runner);

    refuse(comparison.variants(graph, std::slice::from_ref(&tuned.settings))?.remove(0), &tuned.settings)?;
    Ok(tuned)
}

fn refuse(failure: Option<Finding>, settings: &Settings) -> Result<()> {
    failure.map_or(Ok(()), |finding| {
        let remedy = "update its driver, or use another device";
        Err(Error::Device(format!("with {settings}, the device disagrees with the CPU ({finding}); {remedy}")))
    })
}

fn search(
    knobs: &[Knob],
    failure: impl Fn(&Knob, usize) -> Option<Finding>,
    on_knob: impl Fn(&Knob),
    mut speed: impl FnMut(&Settings, Workload) -> Result<f64>,
) -> Result<Tuned> {
    let (mut settings, mut trials) = (Settings::default(), Vec::new());
    for knob in knobs {
        on_knob(knob);
        let sound = knob.alternatives().filter(|&value| failure(knob, value).is_none());
        let values: Vec<_> = [knob.default].into_iter().chain(sound).collect();
        let candidates: Vec<_> = values.iter().map(|&value| settings.with(knob, value)).collect();
        let speeds = medians(&candidates, knob.workloads, &mut speed)?;
        let gain = |value| values.iter().position(|it| *it == value).map_or(0.0, |at| speeds[at] / speeds[0]);
        trials.extend(knob.alternatives().map(|value| Trial {
            knob: knob.name,
            value,
            outcome: failure(knob, value).map_or(Ok(gain(value)), Err),
        }));
        let best = knob.alternatives().max_by(|&a, &b| gain(a).total_cmp(&gain(b)));
        settings = settings.with(knob, best.filter(|&best| gain(best) >= LEAST_GAIN).unwrap_or(knob.default));
    }
    // When the defaults win, two timings of them would show noise as a gain or a loss.
    let mut compared = vec![Settings::default(), settings.clone()];
    compared.dedup();
    let mut speeds = Vec::new();
    for workload in [Workload::Decode, Workload::Batch, Workload::Deep, Workload::Prompt] {
        let each = medians(&compared, &[workload], &mut speed)?;
        speeds.push((workload, [each[0], each[each.len() - 1]]));
    }
    Ok(Tuned { settings, trials, speeds })
}

/// For each candidate, the median of the geometric mean of its speeds.
fn medians(
    candidates: &[Settings],
    workloads: &[Workload],
    speed: &mut impl FnMut(&Settings, Workload) -> Result<f64>,
) -> Result<Vec<f64>> {
    let mut runs = vec![[0.0; ROUNDS]; candidates.len()];
    for round in 0..ROUNDS {
        for (runs, settings) in runs.iter_mut().zip(candidates) {
            let product = workloads.iter().map(|&workload| speed(settings, workload)).product::<Result<f64>>()?;
            runs[round] = product.powf(1.0 / workloads.len() as f64);
        }
    }
    Ok(runs.iter_mut().map(|runs| *runs.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1).collect())
}

struct Timer<'a> {
    /// Its context is that of [`Workload::Deep`].
    watch: Stopwatch<'a>,
    sizes: Sizes,
    /// The time for one measurement.
    slice: Duration,
}

impl Timer<'_> {
    /// The best tokens a second within a slice of time.
    fn speed(&mut self, settings: &Settings, workload: Workload) -> Result<f64> {
        self.watch.runner.tune(settings)?;
        let mut run = || match workload {
            Workload::Decode => Stopwatch::new(self.watch.runner).decode(DECODE_STEPS, 1),
            Workload::Batch => Stopwatch::new(self.watch.runner).decode(DECODE_STEPS, BATCH_SEQUENCES),
            Workload::Deep => self.watch.decode(DECODE_STEPS, 1),
            Workload::Prompt => Stopwatch::new(self.watch.runner).prompt(self.sizes.prompt),
        };
        // The first run records its passes.
        run()?;
        let (start, mut best) = (Instant::now(), run()?);
        while start.elapsed() < self.slice {
            best = best.max(run()?);
        }
        Ok(best)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fastest_sound_value_wins_unless_its_gain_is_noise() {
        let knob = |name, workloads| Knob { name, default: 2, values: &[1, 2, 4, 8], workloads };
        let knobs = [knob("a", &[Workload::Decode, Workload::Batch]), knob("b", &[Workload::Prompt])];
        let wrong = Finding { name: "products".into(), error: 1.0, tolerance: 0.1 };
        let failure = |knob: &Knob, value| (knob.name == "a" && value == 8).then(|| wrong.clone());
        let speed = |settings: &Settings, workload| {
            let [a, b] = ["a", "b"].map(|name| settings.0.get(name).map_or(2.0, |&value| value as f64));
            assert!(a != 8.0, "a variant that is wrong is not timed");
            Ok(if workload == Workload::Prompt { 1000.0 + b } else { 100.0 * a })
        };
        let Tuned { settings, trials, speeds } = search(&knobs, failure, |_| (), speed).unwrap();
        assert_eq!(settings.to_string(), "a=4");
        let outcomes: Vec<_> = trials.into_iter().take(3).map(|trial| trial.outcome).collect();
        assert_eq!(outcomes, [Ok(0.5), Ok(2.0), Err(wrong)]);
        assert_eq!(speeds[0], (Workload::Decode, [200.0, 400.0]));
    }

    #[test]
    fn defaults_that_win_show_no_gain_on_a_device_that_slows_down() {
        let knobs = [Knob { name: "a", default: 2, values: &[1, 2], workloads: &[Workload::Decode] }];
        let mut now = 1000.0;
        let speed = |_: &Settings, _| {
            now -= 1.0;
            Ok(now)
        };
        let Tuned { settings, speeds, .. } = search(&knobs, |_, _| None, |_| (), speed).unwrap();
        assert_eq!(settings, Settings::default());
        assert_eq!(speeds[0], (Workload::Decode, [992.0, 992.0]));
    }
}
