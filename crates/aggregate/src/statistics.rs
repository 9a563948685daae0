//! Variance and its relatives, kept as distances from the running mean so that they stay accurate
//! when the values are large and close together.

use bytemuck::{Pod, Zeroable};
use cupful_column::Result;

use crate::Statistic;
use crate::reducer::Reducer;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Moments {
    count: f64,
    mean: f64,
    squares: f64,
}

impl Moments {
    #[inline(always)]
    fn of(value: f64) -> Self {
        Self { count: 1.0, mean: value, squares: 0.0 }
    }

    /// Returns the distance between the two means, and the weight of its square.
    #[inline(always)]
    fn merge(&mut self, other: &Self) -> (f64, f64) {
        let (count, distance) = (self.count + other.count, other.mean - self.mean);
        let share = other.count / count.max(1.0);
        let weight = self.count * share;
        *self = Self {
            count,
            mean: self.mean + distance * share,
            squares: self.squares + other.squares + distance * weight * distance,
        };
        (distance, weight)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Variance {
    pub sample: bool,
    pub root: bool,
}

impl Reducer for Variance {
    type Input = f64;
    type State = Moments;
    type Output = f64;

    #[inline(always)]
    fn update(self, state: &mut Moments, value: f64) {
        state.merge(&Moments::of(value));
    }

    #[inline]
    fn merge(self, state: &mut Moments, other: &Moments) {
        state.merge(other);
    }

    #[inline]
    fn finish(self, state: &Moments) -> Result<Option<f64>> {
        let freedom = state.count - f64::from(u8::from(self.sample));
        let variance = (freedom > 0.0).then(|| state.squares / freedom);
        Ok(if self.root { variance.map(f64::sqrt) } else { variance })
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct PairMoments {
    y: Moments,
    x: Moments,
    products: f64,
}

#[derive(Clone, Copy)]
pub(crate) struct Pairs(pub Statistic);

impl Reducer for Pairs {
    type Input = [f64; 2];
    type State = PairMoments;
    type Output = f64;

    #[inline(always)]
    fn update(self, state: &mut PairMoments, [y, x]: [f64; 2]) {
        self.merge(state, &PairMoments { y: Moments::of(y), x: Moments::of(x), products: 0.0 });
    }

    #[inline(always)]
    fn merge(self, state: &mut PairMoments, other: &PairMoments) {
        let ((y_distance, weight), (x_distance, _)) =
            (state.y.merge(&other.y), state.x.merge(&other.x));
        state.products += other.products + y_distance * weight * x_distance;
    }

    #[inline]
    fn finish(self, &PairMoments { y, x, products }: &PairMoments) -> Result<Option<f64>> {
        let correlation = products / (x.squares.sqrt() * y.squares.sqrt());
        let result = match self.0 {
            Statistic::CovarianceSample => (x.count > 1.0).then(|| products / (x.count - 1.0)),
            Statistic::CovariancePopulation => Some(products / x.count),
            Statistic::Correlation => Some(correlation),
            Statistic::Slope => Some(products / x.squares),
            Statistic::Intercept => {
                (x.squares != 0.0).then(|| y.mean - products / x.squares * x.mean)
            }
            Statistic::RSquared => (x.squares != 0.0).then_some(if y.squares == 0.0 {
                1.0
            } else {
                correlation * correlation
            }),
            Statistic::MeanX => Some(x.mean),
            Statistic::MeanY => Some(y.mean),
            Statistic::SumXX => Some(x.squares),
            Statistic::SumYY => Some(y.squares),
            Statistic::SumXY => Some(products),
        };
        Ok(result.filter(|_| x.count > 0.0))
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct HigherMoments {
    lower: Moments,
    cubes: f64,
    fourths: f64,
}

#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub kurtosis: bool,
}

impl Reducer for Shape {
    type Input = f64;
    type State = HigherMoments;
    type Output = f64;

    /// The same as a merge with one value, less the terms that are then zero.
    #[inline(always)]
    fn update(self, state: &mut HigherMoments, value: f64) {
        let HigherMoments { lower: Moments { count, mean, squares }, cubes, fourths } = *state;
        let shift = (value - mean) / (count + 1.0);
        let added = (value - mean) * shift * count;
        *state = HigherMoments {
            lower: Moments { count: count + 1.0, mean: mean + shift, squares: squares + added },
            cubes: cubes + shift * (added * (count - 1.0) - 3.0 * squares),
            fourths: fourths
                + shift
                    * (shift * (added * (count * count - count + 1.0) + 6.0 * squares)
                        - 4.0 * cubes),
        };
    }

    #[inline]
    fn merge(self, state: &mut HigherMoments, other: &HigherMoments) {
        let parts = [*state, *other];
        state.lower.merge(&other.lower);
        (state.cubes, state.fourths) = (0.0, 0.0);
        // Each part's sums, moved from its own mean to the common one by the binomial theorem.
        for HigherMoments { lower: Moments { count, mean, squares }, cubes, fourths } in parts {
            let shift = mean - state.lower.mean;
            state.cubes += cubes + 3.0 * shift * squares + count * shift.powi(3);
            state.fourths += fourths
                + 4.0 * shift * cubes
                + 6.0 * shift * shift * squares
                + count * shift.powi(4);
        }
    }

    fn finish(
        self,
        &HigherMoments { lower: Moments { count: n, squares, .. }, cubes, fourths }: &HigherMoments,
    ) -> Result<Option<f64>> {
        Ok(match self.kurtosis {
            _ if squares == 0.0 => None,
            false => {
                (n > 2.0).then(|| n * (n - 1.0).sqrt() / (n - 2.0) * cubes / squares.powf(1.5))
            }
            true => (n > 3.0).then(|| {
                (n - 1.0) * ((n + 1.0) * n * fourths / (squares * squares) - 3.0 * (n - 1.0))
                    / ((n - 2.0) * (n - 3.0))
            }),
        })
    }
}
