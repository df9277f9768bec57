//! Reads the rules from the tables of `docs/architecture.md`.

use std::path::{Path, PathBuf};

/// A folder, and its modules in their order. Each may use only those after it.
pub struct Order {
    pub folder: PathBuf,
    pub modules: Vec<String>,
}

/// The tables whose first heading is a source folder in backticks. The first column names the modules, in backticks.
pub fn orders(page: &str) -> Vec<Order> {
    let order = |table: Vec<Vec<&str>>| {
        let folder = quoted(table[0][0]).next().filter(|folder| folder.contains("/src"))?;
        let modules = table[1..].iter().flat_map(|row| quoted(row[0])).map(String::from).collect();
        Some(Order { folder: folder.into(), modules })
    };
    tables(page).filter_map(order).collect()
}

/// The modules of the table whose second heading has the word `unsafe`, as paths without an ending.
/// Each row has a folder in its first column and modules in its second, all in backticks.
pub fn unsafe_modules(page: &str) -> Vec<PathBuf> {
    let is_wanted = |table: &Vec<Vec<&str>>| table[0].get(1).is_some_and(|cell| cell.contains("`unsafe`"));
    let mut modules = vec![];
    for row in tables(page).filter(is_wanted).flat_map(|table| table.into_iter().skip(1)) {
        for folder in quoted(row[0]) {
            modules.extend(quoted(row[1]).map(|module| Path::new(folder).join(module)));
        }
    }
    modules
}

/// Each table of a Markdown page, as rows of cells.
fn tables(page: &str) -> impl Iterator<Item = Vec<Vec<&str>>> {
    let paragraphs = page.split("\n\n").filter(|paragraph| paragraph.starts_with('|'));
    paragraphs.map(|table| table.lines().map(|row| row.trim_matches('|').split('|').collect()).collect())
}

/// The pieces of a cell that are in backticks.
fn quoted(cell: &str) -> impl Iterator<Item = &str> {
    cell.split('`').skip(1).step_by(2)
}
