//! Responses as text. A table that only one command prints is in that command's file.

mod node;
mod task;
mod volume;

use comfy_table::{Table, presets};

pub use node::{drives, node, nodes, plan};
pub use task::{task, tasks};
pub use volume::{volume, volumes};

/// A heading, and how to get the cell of a row.
pub type Column<'a, T> = (&'a str, fn(&T) -> String);

pub fn table<T>(rows: &[T], columns: &[Column<T>]) -> String {
    let cells = |row| Vec::from_iter(columns.iter().map(|(_, cell)| cell(row)));
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(columns.iter().map(|(heading, _)| heading))
        .add_rows(rows.iter().map(cells));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

/// A limit of zero is no limit.
pub fn if_set<T: Default + PartialEq + ToString>(limit: T) -> String {
    or_dash(Some(limit).filter(|limit| *limit != T::default()))
}

pub fn join(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(separator)
}

/// From seconds since 1970, in UTC.
pub fn time(seconds: u64) -> String {
    or_dash(jiff::Timestamp::from_second(seconds.cast_signed()).ok())
}
