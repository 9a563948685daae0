//! Rank errors on a million values. `cargo test -p cupful-tdigest -- --nocapture` prints the table.

use cupful_tdigest::{Summary, TDigest};

const COUNT: usize = 1_000_000;

fn uniform() -> impl Iterator<Item = f64> {
    let states = std::iter::successors(Some(1u64), |state| {
        Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407))
    });
    states.skip(1).map(|state| (state >> 11) as f64 / (1u64 << 53) as f64).take(COUNT)
}

/// Each part goes through its stored form.
fn digest(values: &[f64], parts: usize) -> TDigest {
    let mut all = TDigest::default();
    for values in values.chunks(values.len().div_ceil(parts)) {
        let mut part = TDigest::default();
        values.iter().for_each(|&value| part.add(value));
        let mut bytes = vec![0; part.summary().stored_bytes()];
        part.summary().store(&mut bytes);
        all.merge(Summary::load(&bytes).unwrap());
    }
    all
}

fn sorted(values: &[f64]) -> Vec<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted
}

#[test]
fn rank_errors_are_within_their_limits() {
    let data: [(&str, Vec<f64>); 4] = [
        ("uniform", uniform().collect()),
        ("sorted", sorted(&uniform().collect::<Vec<_>>())),
        ("log-uniform", uniform().map(|value| (30.0 * value).exp()).collect()),
        (
            "bimodal",
            uniform().map(|value| if value < 0.47 { value } else { 1000.0 + value }).collect(),
        ),
    ];
    for (name, values, parts) in
        data.iter().flat_map(|(name, values)| [(name, values, 1), (name, values, 1000)])
    {
        let (mut digest, sorted) = (digest(values, parts), sorted(values));
        let estimates: Vec<_> = (0..=10_000)
            .map(|step| digest.summary().quantile(f64::from(step) / 1e4).unwrap())
            .collect();
        assert!(
            estimates.is_sorted()
                && estimates[0] == sorted[0]
                && estimates[10_000] == sorted[COUNT - 1]
        );
        let error = |step: usize| {
            let ranks = [
                sorted.partition_point(|&value| value < estimates[step]),
                sorted.partition_point(|&value| value <= estimates[step]),
            ];
            let [low, high] = ranks.map(|rank| 100.0 * rank as f64 / COUNT as f64);
            (low - step as f64 / 100.0).max(step as f64 / 100.0 - high).max(0.0)
        };
        let (worst, tails) =
            ((0..=10_000).map(error).fold(0.0, f64::max), error(100).max(error(9900)));
        println!("| {name} | {parts} | {worst:.3}% | {tails:.3}% |");
        assert!(worst <= 0.5 && tails <= 0.05, "{name} in {parts} parts: {worst}% and {tails}%");
    }
}

#[test]
fn on_tied_data_the_answer_is_at_or_next_to_the_nearby_quantiles() {
    let values: Vec<_> = uniform().map(|value| (value * value * 12.0).floor()).collect();
    for parts in [1, 1000] {
        let (mut digest, sorted) = (digest(&values, parts), sorted(&values));
        for percent in 1..100 {
            let (rank, slack) =
                (percent * COUNT / 100, if percent % 98 == 1 { COUNT / 2000 } else { COUNT / 200 });
            let estimate = digest.summary().quantile(percent as f64 / 100.0).unwrap();
            assert!(
                (sorted[rank - slack] - 1.0..=sorted[rank + slack] + 1.0).contains(&estimate),
                "p{percent} is {estimate}"
            );
        }
    }
}

#[test]
fn up_to_a_hundred_values_are_exact() {
    for count in 1..=100 {
        let values: Vec<_> = uniform().take(count).map(|value| value.powi(5)).collect();
        let (mut digest, sorted) = (digest(&values, 3), sorted(&values));
        for fraction in [0.0, 0.01, 0.3, 0.5, 0.99, 1.0] {
            let place = (count - 1) as f64 * fraction;
            let (low, high) = (sorted[place as usize], sorted[place.ceil() as usize]);
            assert_eq!(
                digest.summary().quantile(fraction),
                Some(low + (high - low) * place.fract())
            );
        }
    }
}

#[test]
fn values_that_are_not_finite_keep_their_ranks() {
    let mut digest = digest(&[f64::NAN, 1.0, f64::NEG_INFINITY, 3.0, f64::INFINITY], 2);
    let quantiles = [0.0, 0.25, 0.375, 0.75, 1.0]
        .map(|fraction| digest.summary().quantile(fraction).unwrap().to_string());
    assert_eq!(quantiles, ["-inf", "1", "2", "inf", "NaN"]);
    assert!(
        TDigest::default().summary().quantile(0.5).is_none()
            && Summary::load(b"not a digest").is_none()
    );
}

#[test]
fn values_at_the_ends_of_the_float_range_leave_a_sound_digest_that_counts_them_all() {
    for scale in [f64::MAX, f64::from_bits(9)] {
        let mut digest = TDigest::default();
        (0..100_003u64).for_each(|i| digest.add(((i * 7919 % 2001) as f64 / 1000.0 - 1.0) * scale));
        let summary = digest.summary();
        let mut stored = vec![0; summary.stored_bytes()];
        summary.store(&mut stored);
        let loaded = cupful_tdigest::Summary::load(&stored).expect("means are finite and in order");
        assert_eq!(loaded.centroids.iter().map(|centroid| centroid.weight).sum::<f64>(), 100_003.0);
    }
}
