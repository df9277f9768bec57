//! Fitting tables to a terminal.

use console::{Alignment, measure_text_width, pad_str, truncate_str};
use telecl_cli::text::printable;

/// A cell is cut to a third of the terminal's width, and to no less than this.
const LEAST_CELL: usize = 10;
const GAP: &str = "  ";

/// Its columns are in the order of their importance, since the last ones are left out of a narrow terminal.
pub struct Table {
    pub heading: &'static [&'static str],
    pub rows: Vec<Vec<String>>,
}

impl Table {
    /// The heading and so many rows. If there are more, the last line counts them.
    fn lines(&self, width: usize, most_rows: usize) -> Vec<String> {
        let shown = if self.rows.len() > most_rows { most_rows.saturating_sub(1) } else { self.rows.len() };
        let cell = |text: &str| truncate_str(&printable(text), (width / 3).max(LEAST_CELL), "…").into_owned();
        let heading = self.heading.iter().map(|text| cell(text)).collect();
        let body = self.rows[..shown].iter().map(|row| row.iter().map(|text| cell(text)).collect());
        let rows: Vec<Vec<_>> = [heading].into_iter().chain(body).collect();
        let widest =
            |column: usize| rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0);
        let mut room = Some(width.saturating_add(GAP.len()));
        let fits = |width: &usize| {
            room = room.and_then(|room| room.checked_sub(width + GAP.len()));
            room.is_some()
        };
        let widths: Vec<_> = (0..self.heading.len()).map(widest).take_while(fits).collect();
        let line = |row: &Vec<String>| {
            let cells =
                row.iter().zip(&widths).map(|(cell, &width)| pad_str(cell, width, Alignment::Left, None));
            cells.collect::<Vec<_>>().join(GAP).trim_end().to_owned()
        };
        let rest = (shown < self.rows.len()).then(|| format!("and {} more", self.rows.len() - shown));
        rows.iter().map(line).chain(rest.map(|rest| truncate_str(&rest, width, "").into_owned())).collect()
    }
}

/// The tables with an empty line between two. Where they are too high, the longest lose rows.
pub fn lines(tables: &[Table], width: usize, height: usize) -> Vec<String> {
    let height_with =
        |rows: usize| tables.iter().map(|table| table.rows.len().min(rows) + 2).sum::<usize>() - 1;
    let longest = tables.iter().map(|table| table.rows.len()).max().unwrap_or(0);
    let rows = (1..=longest).rfind(|&rows| height_with(rows) <= height).unwrap_or(1);
    let mut lines =
        tables.iter().map(|table| table.lines(width, rows)).collect::<Vec<_>>().join(&String::new());
    lines.truncate(height);
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_tables_fit_any_terminal_and_cannot_control_it() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut text = || {
                (0..random.usize(..40))
                    .filter_map(|_| random.choice(['a', ' ', '界', '\x1b', '\n']))
                    .collect()
            };
            let mut table = |rows| Table {
                heading: &["A", "B", "C"],
                rows: (0..rows).map(|_| vec![text(), text(), text()]).collect(),
            };
            let (tables, width, height) =
                ([table(2), table(0), table(9)], random.usize(..120), random.usize(..30));
            let lines = lines(&tables, width, height);
            assert!(lines.len() <= height, "{lines:#?}");
            assert!(
                lines
                    .iter()
                    .all(|line| measure_text_width(line) <= width && !line.contains(char::is_control)),
                "{lines:#?}"
            );
        }
    }

    #[test]
    fn the_last_columns_and_rows_give_way() {
        let rows = ["one", "two", "three"].map(|name| vec![name.into(), "50%".into(), "renderer".into()]);
        let tables = [Table { heading: &["NAME", "SHARE", "PROGRAM"], rows: rows.into() }];
        assert_eq!(lines(&tables, 15, 3), ["NAME  SHARE", "one   50%", "and 2 more"]);
        assert_eq!(lines(&tables, 22, 4)[3], "three  50%    renderer");
    }
}
