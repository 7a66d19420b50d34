//! The history benchmark's figures, as Markdown and as JSON.

use serde::Serialize;

use crate::bench::report::table;
use crate::bench::results::{Figure, Machine, grouped, median};
use crate::bench::targets::Bound;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    PerSecond,
    Mebibytes,
    Microseconds,
    Milliseconds,
    Seconds,
}

impl Unit {
    fn show(self, value: f64) -> String {
        match self {
            Self::PerSecond => Figure::Rate.with_unit(value),
            Self::Mebibytes => Figure::Memory.with_unit(value),
            Self::Milliseconds => Figure::P99.with_unit(value),
            Self::Seconds => Figure::Cpu.with_unit(value),
            Self::Microseconds => format!("{} µs", grouped(value.round() as u64)),
        }
    }
}

/// One figure beside another. Each pair has the figure first.
#[derive(Serialize)]
pub struct Comparison {
    measure: String,
    against: String,
    unit: Unit,
    runs: [Vec<f64>; 2],
    medians: [Option<f64>; 2],
    ratio: Option<f64>,
    target: Option<String>,
    is_met: Option<bool>,
}

impl Comparison {
    pub fn new(measure: impl Into<String>, against: &str, unit: Unit, runs: [Vec<f64>; 2]) -> Self {
        let medians = runs.each_ref().map(|runs| median(runs.iter().copied()));
        let ratio = medians[0].zip(medians[1]).map(|(figure, other)| figure / other);
        let (measure, against) = (measure.into(), against.to_owned());
        Self { measure, against, unit, runs, medians, ratio, target: None, is_met: None }
    }

    pub fn with_target(self, bound: Bound) -> Self {
        let is_met = self.ratio.map(|ratio| bound.admits(ratio));
        Self { target: Some(bound.to_string()), is_met, ..self }
    }

    /// The lowest and highest ratio of a run to the one beside it, which shows the noise.
    fn spread(&self) -> Option<String> {
        let ratios = || self.runs[0].iter().zip(&self.runs[1]).map(|(run, other)| run / other);
        let (lowest, highest) = (ratios().reduce(f64::min)?, ratios().reduce(f64::max)?);
        (ratios().count() > 1).then(|| format!("{}–{}×", number(lowest), number(highest)))
    }

    fn cells(&self) -> [String; 8] {
        let show = |median: Option<f64>| median.map(|value| self.unit.show(value));
        let word = match (self.ratio, self.is_met) {
            (None, _) => "Not measured",
            (_, Some(true)) => "Met",
            (_, Some(false)) => "**Missed**",
            (_, None) => "",
        };
        [
            self.measure.clone(),
            self.against.clone(),
            show(self.medians[0]).unwrap_or_default(),
            show(self.medians[1]).unwrap_or_default(),
            self.ratio.map(|ratio| number(ratio) + "×").unwrap_or_default(),
            self.spread().unwrap_or_default(),
            self.target.clone().unwrap_or_default(),
            word.to_owned(),
        ]
    }
}

pub fn comparisons_table(comparisons: &[Comparison]) -> String {
    let header =
        ["Measure", "Against", "Figure", "The other", "Ratio", "Range", "Target", "Result"];
    table(header, comparisons.iter().map(Comparison::cells))
}

fn number(ratio: f64) -> String {
    format!("{ratio:.*}", if ratio < 0.1 { 3 } else { 2 })
}

#[derive(Serialize)]
pub struct Report {
    pub machine: Machine,
    pub date: String,
    pub systems: Vec<String>,
    pub runs: u32,
    pub seconds: f64,
    pub keys: i32,
    pub versions: u32,
    pub comparisons: Vec<Comparison>,
}

impl Report {
    pub fn markdown(&self) -> String {
        let Self { machine, date, runs, seconds, .. } = self;
        format!(
            "{}\n- Measured on {date}, on {machine}.\n\
             - Sizes: medians of {runs} runs; each writes for {seconds} s over {} keys, or gives \
             the median time of one client's reads.\n\
             - The range is that of the runs' own ratios. A current read is meant to be no slower; \
             its target allows 10% for noise.\n\
             - Versions: {}.\n",
            comparisons_table(&self.comparisons),
            grouped(self.keys.unsigned_abs().into()),
            self.systems.join("; ")
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn target_is_judged_on_the_medians_and_never_without_them() {
        let cells = |runs: Vec<f64>| {
            let comparison = Comparison::new("", "", Unit::Microseconds, [runs, vec![10.0; 3]]);
            comparison.with_target(Bound::AtMost(2.0)).cells()
        };
        let met = ["20 µs", "10 µs", "2.00×", "1.00–9.00×", "≤ 2×", "Met"];
        assert_eq!(cells(vec![90.0, 10.0, 20.0])[2..], met);
        assert_eq!(cells(vec![21.0, 1.0, 21.0])[7], "**Missed**");
        assert_eq!(cells(Vec::new())[7], "Not measured");
    }
}
