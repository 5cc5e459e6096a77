//! Prints each figure beside its target.

use std::process::ExitCode;

pub struct Report {
    misses: usize,
}

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    None,
}

/// Repeated measurements of one thing.
#[derive(Default)]
pub struct Samples(Vec<f64>);

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        Self(values)
    }
}

impl Samples {
    pub fn median(&self) -> f64 {
        self.0[self.0.len() / 2]
    }

    /// The median, and half the range as a share of it.
    fn show(&self) -> String {
        let (median, range) = (self.median(), self.0[self.0.len() - 1] - self.0[0]);
        let digits = if median < 100.0 { 2 } else { 0 };
        match self.0.len() {
            1 => format!("{median:.digits$}"),
            _ => format!("{median:.digits$} ±{:.0}%", 50.0 * range / median),
        }
    }
}

impl Report {
    pub fn start() -> Self {
        println!(
            "{:<58}{:>14}{:>14}{:>12}  target",
            "", "Davit", "beside", "ratio"
        );
        Self { misses: 0 }
    }

    /// The target is for the ratio of the medians.
    pub fn compare(&mut self, what: &str, ours: &Samples, theirs: &Samples, target: Target) {
        let ratio = Samples(vec![ours.median() / theirs.median()]);
        self.print_row(what, [ours, theirs, &ratio], target);
    }

    /// For figures that were measured side by side. The target is for the median of their ratios.
    pub fn compare_pairs(&mut self, what: &str, pairs: &[[f64; 2]], target: Target) {
        let [ours, theirs] = [0, 1].map(|side| pairs.iter().map(|pair| pair[side]).collect());
        let ratios = pairs.iter().map(|[ours, theirs]| ours / theirs).collect();
        self.print_row(what, [&ours, &theirs, &ratios], target);
    }

    fn print_row(&mut self, what: &str, columns: [&Samples; 3], target: Target) {
        let result = self.judge(columns[2].median(), target);
        let [ours, theirs, ratio] = columns.map(Samples::show);
        println!("{what:<58}{ours:>14}{theirs:>14}{ratio:>12}  {result}");
    }

    /// The target is for the figure itself.
    pub fn state(&mut self, what: &str, ours: &Samples, target: Target) {
        let result = self.judge(ours.median(), target);
        println!("{what:<58}{:>14}{:>26}  {result}", ours.show(), "");
    }

    fn judge(&mut self, value: f64, target: Target) -> String {
        let (met, text) = match target {
            Target::AtLeast(bound) => (value >= bound, format!("≥ {bound}")),
            Target::AtMost(bound) => (value <= bound, format!("≤ {bound}")),
            Target::None => return String::new(),
        };
        self.misses += usize::from(!met);
        format!("{text} {}", if met { "met" } else { "MISSED" })
    }

    pub fn finish(self) -> ExitCode {
        println!("{} targets missed", self.misses);
        if self.misses == 0 {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        }
    }
}
