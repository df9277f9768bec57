//! Markdown tables, and the figures in their cells.

use std::fmt;

pub fn heading(title: &str, columns: &[&str]) {
    println!("\n{title}\n");
    row(columns);
    println!("|{}", "---|".repeat(columns.len()));
}

pub fn row(cells: &[impl AsRef<str>]) {
    println!("| {} |", cells.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(" | "));
}

/// Formats a number to about three significant digits.
pub fn short(number: f64) -> String {
    format!("{number:.*}", [100.0, 10.0].iter().filter(|&&limit| number < limit).count())
}

/// As `short`, with one more digit for a number below 1.
pub fn fine(number: f64) -> String {
    if number < 1.0 { format!("{number:.3}") } else { short(number) }
}

/// One figure from each of several runs.
#[derive(Clone, Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn add(&mut self, value: f64) {
        self.0.insert(self.0.partition_point(|&other| other < value), value);
    }

    pub fn median(&self) -> Option<f64> {
        let count = self.0.len();
        Some((self.0.get(count / 2)? + self.0[(count - 1) / 2]) / 2.0)
    }

    /// Half of the range as a share of the median, such as `±4%`. One run has no spread.
    pub fn spread(&self) -> Option<String> {
        let [least, .., most] = self.0[..] else { return None };
        Some(format!("±{:.0}%", 50.0 * (most - least) / self.median().filter(|&median| median > 0.0)?))
    }

    pub fn ratio_to(&self, base: &Self) -> Option<f64> {
        Some(self.median()? / base.median()?)
    }

    /// The figure, and in brackets its ratio to another.
    pub fn beside(&self, base: &Self) -> String {
        self.ratio_to(base).map_or_else(|| self.to_string(), |ratio| format!("{self} ({}×)", short(ratio)))
    }
}

/// The median with its spread, or nothing if no run has given the figure.
impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = self.median().map(fine).into_iter().chain(self.spread()).collect();
        f.write_str(&parts.join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples(values: &[f64]) -> Samples {
        let mut samples = Samples::default();
        values.iter().for_each(|&value| samples.add(value));
        samples
    }

    #[test]
    fn a_cell_has_the_median_and_half_of_the_range() {
        assert_eq!(samples(&[]).to_string(), "");
        assert_eq!(samples(&[0.25]).to_string(), "0.250");
        assert_eq!(samples(&[0.0, 0.0]).to_string(), "0.000");
        assert_eq!(samples(&[11.0, 9.0]).to_string(), "10.0 ±10%");
        assert_eq!(samples(&[300.0, 100.0, 200.0]).beside(&samples(&[50.0])), "200 ±50% (4.00×)");
    }
}
