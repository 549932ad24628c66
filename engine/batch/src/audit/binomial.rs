//! The exact upper bound for a share, after Clopper and Pearson. It is a little cautious for a sample that is drawn
//! without replacement.

/// One minus the confidence.
const RISK: f64 = 0.05;

/// Whether so few errors would be too unlikely if `share` of all were wrong.
pub fn rules_out(share: f64, wrong: u64, checked: u64) -> bool {
    // Each term follows from the last, in logarithms, since the first may be too small for a double.
    let terms = (0..=wrong).scan(checked as f64 * (-share).ln_1p(), |log, count| {
        let step = ((checked - count) as f64 * share / ((count + 1) as f64 * (1.0 - share))).ln();
        Some(std::mem::replace(log, *log + step).exp())
    });
    terms.sum::<f64>() <= RISK
}

/// The least share that is ruled out.
pub fn upper_bound(wrong: u64, checked: u64) -> f64 {
    let halved = |(low, high): (f64, f64), _| {
        let middle = low.midpoint(high);
        if rules_out(middle, wrong, checked) { (low, middle) } else { (middle, high) }
    };
    (0..50).fold((0.0, 1.0), halved).1
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_is_the_quantile_of_the_beta_distribution() {
        for (wrong, checked, bound) in
            [(0, 59, 0.0495076), (1, 100, 0.0465598), (7, 30, 0.3939474), (900, 20000, 0.0474856), (4, 4, 1.0)]
        {
            assert!((super::upper_bound(wrong, checked) - bound).abs() < 1e-6, "{wrong} of {checked}");
        }
    }
}
