//! Summaries of repeated measurements.

/// The middle value, which is not a number if there are none.
pub fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get(sorted.len() / 2).map_or(f64::NAN, |upper| upper.midpoint(sorted[(sorted.len() - 1) / 2]))
}

/// Half the range, as a share of the median.
pub fn spread(values: &[f64]) -> f64 {
    let (low, high) =
        values.iter().fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), &v| (low.min(v), high.max(v)));
    (high - low) / 2.0 / median(values)
}

#[cfg(test)]
mod tests {
    #[test]
    fn median_and_spread() {
        assert_eq!(super::median(&[9.0, 1.0, 2.0]), 2.0);
        assert_eq!(super::median(&[9.0, 1.0, 2.0, 4.0]), 3.0);
        assert_eq!(super::spread(&[9.0, 10.0, 11.0]), 0.1);
    }
}
