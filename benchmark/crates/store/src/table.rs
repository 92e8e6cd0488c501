//! CSV files as people and spreadsheets save them.
//!
//! The header is the first row that names the required columns, in any case and under any common delimiter. Title
//! rows, empty rows, comments, code fences and repeated headers are skipped. What could be read in two ways is an error.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use brixbench_model::{display, text};
use csv::{ReaderBuilder, StringRecord, Trim};

use crate::files;

const MAX_BYTES: u64 = 256 * files::MIB;
const MAX_TITLE_ROWS: usize = 50;
const DELIMITERS: [u8; 4] = *b",;\t|";

#[derive(Debug)]
pub struct Table {
    path: PathBuf,
    delimiter: u8,
    columns: Vec<String>,
    /// Each with the line on which it starts.
    rows: Vec<(usize, StringRecord)>,
    /// The decimal marks that the file's unambiguous numbers use.
    decimal_marks: Vec<char>,
}

#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    table: &'a Table,
    cells: &'a StringRecord,
    pub line: usize,
}

impl Table {
    /// Column names are asked for in lower case, with underscores.
    pub fn read(path: &Path, required: &[&str]) -> Result<Self> {
        Self::parse(path, &files::read_text(path, MAX_BYTES)?, required)
    }

    /// As [`Table::read`], for text that is at hand. `path` names it in errors.
    pub fn parse(path: &Path, text: &str, required: &[&str]) -> Result<Self> {
        let (delimiter, title_rows, columns) =
            find_header(text, required).with_context(|| path.display().to_string())?;
        let last_required = columns.iter().rposition(|column| required.contains(&column.as_str())).unwrap_or(0);
        let mut table = Self { path: path.into(), delimiter, columns, rows: Vec::new(), decimal_marks: Vec::new() };
        let (mut line, mut counted_to) = (1, 0);
        let mut records = records(text, delimiter).skip(title_rows + 1).peekable();
        while let Some(cells) = records.next() {
            // The reader's own line numbers lag behind blank lines and CRLF.
            let rest = text[cells.position().map_or(0, |position| position.byte() as usize)..]
                .trim_start_matches(['\r', '\n']);
            line += text[counted_to..text.len() - rest.len()].matches('\n').count();
            counted_to = text.len() - rest.len();

            let used =
                cells.iter().collect::<Vec<_>>().iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
            let is_comment = used == 1 && cells[0].starts_with(['#', '`']);
            let is_header = cells.len() == table.columns.len()
                && cells.iter().zip(&table.columns).all(|(a, b)| column_name(a) == *b);
            if used == 0 || is_comment || is_header {
                continue;
            }
            let place = format!("{}:{line}", path.display());
            let swallows_the_rest = records.peek().is_none() && rest.trim_end().contains('\n');
            ensure!(
                !swallows_the_rest || rest.matches('"').count().is_multiple_of(2),
                "{place}: a quote is never closed"
            );
            ensure!(
                used <= table.columns.len() && cells.len() > last_required,
                "{place}: the row has {} cells and the header has {}",
                cells.len(),
                table.columns.len()
            );
            for mark in cells.iter().filter_map(evident_decimal_mark) {
                if !table.decimal_marks.contains(&mark) {
                    table.decimal_marks.push(mark);
                }
            }
            table.rows.push((line, cells));
        }
        Ok(table)
    }

    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    pub fn rows(&self) -> impl ExactSizeIterator<Item = Row<'_>> {
        self.rows.iter().map(|(line, cells)| Row { table: self, cells, line: *line })
    }

    /// Whether `1.250` could be 1250, where no number shows the decimal mark.
    fn may_group_by_points(&self, column: &str) -> bool {
        match self.delimiter {
            b',' => false,
            // Spreadsheets choose it where the comma is the decimal mark.
            b';' => true,
            // A program that writes three decimals does so for every number.
            _ => self.rows().any(|row| row.text(column).parse::<i64>().is_ok()),
        }
    }
}

impl<'a> Row<'a> {
    /// Trimmed, and without the quote of [`display::csv_cell`]. Empty where the column is absent.
    pub fn text(&self, column: &str) -> &'a str {
        let index = self.table.columns.iter().position(|name| name == column);
        let cell = index.and_then(|index| self.cells.get(index)).unwrap_or_default();
        cell.strip_prefix('\'').filter(|bare| matches!(display::csv_cell(bare), Cow::Owned(_))).unwrap_or(cell)
    }

    /// `None` for an empty cell or a word for one. `NaN` and `inf` are numbers here, and left to the caller.
    pub fn number(&self, column: &str) -> Result<Option<f64>> {
        let cell = self.text(column);
        if ["", "-", "n/a", "#n/a", "na", "null", "none"].iter().any(|blank| cell.eq_ignore_ascii_case(blank)) {
            return Ok(None);
        }
        let problem = |what: &str| anyhow!("{}: `{cell}` in column {column} {what}", self.place());
        let mark = match (evident_decimal_mark(cell), self.table.decimal_marks.as_slice()) {
            (Some(mark), _) | (None, &[mark]) => mark,
            _ if number_with_mark(cell, '.') == number_with_mark(cell, ',') => '.',
            (None, []) if !cell.contains(',') && !self.table.may_group_by_points(column) => '.',
            _ => return Err(problem("could hold a decimal mark or a thousands separator; write it as 1234.5")),
        };
        number_with_mark(cell, mark)
            .or_else(|| cell.parse().ok().filter(|_| !cell.contains('.')))
            .map(Some)
            .ok_or_else(|| problem("is not a number"))
    }

    /// `FILE:LINE`, to begin an error with.
    pub fn place(&self) -> String {
        format!("{}:{}", self.table.path.display(), self.line)
    }
}

fn records(text: &str, delimiter: u8) -> impl Iterator<Item = StringRecord> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).trim(Trim::All);
    // Valid UTF-8 in memory, in rows of any length, leaves the reader nothing to fail on.
    builder.from_reader(text.as_bytes()).into_records().map_while(Result::ok)
}

fn column_name(cell: &str) -> String {
    text::key(cell.trim_matches(['\u{feff}', '"']))
}

/// Returns the delimiter, the number of rows above the header, and its columns.
fn find_header(text: &str, required: &[&str]) -> Result<(u8, usize, Vec<String>)> {
    let mut fewest_missing = required.to_vec();
    for delimiter in DELIMITERS {
        for (index, record) in records(text, delimiter).take(MAX_TITLE_ROWS + 1).enumerate() {
            let columns: Vec<_> = record.iter().map(column_name).collect();
            let count = |name: &str| columns.iter().filter(|column| *column == name).count();
            let missing: Vec<_> = required.iter().copied().filter(|name| count(name) == 0).collect();
            if missing.is_empty() {
                if let Some(name) = required.iter().find(|name| count(name) > 1) {
                    bail!("the column {name} appears twice");
                }
                return Ok((delimiter, index, columns));
            }
            if missing.len() < fewest_missing.len() {
                fewest_missing = missing;
            }
        }
    }
    ensure!(!text.trim().is_empty(), "the file is empty; it needs the columns {}", required.join(", "));
    bail!("missing the column{} {}", if fewest_missing.len() == 1 { "" } else { "s" }, fewest_missing.join(", "))
}

/// The one mark under which the cell is a number: `1,5` and `1.234,5` tell, but `1,234` and `12` do not.
fn evident_decimal_mark(cell: &str) -> Option<char> {
    match (number_with_mark(cell, '.'), number_with_mark(cell, ',')) {
        (Some(_), None) => Some('.'),
        (None, Some(_)) => Some(','),
        _ => None,
    }
}

/// Reads digits with `mark` before the fraction, and any other separator between groups of three.
fn number_with_mark(cell: &str, mark: char) -> Option<f64> {
    let unsigned = cell.strip_prefix(['-', '−', '+']).unwrap_or(cell);
    if !unsigned.starts_with(|c: char| c.is_ascii_digit() || c == mark) {
        return None;
    }
    let (whole, fraction) = unsigned.split_once(mark).map_or((unsigned, None), |(whole, rest)| (whole, Some(rest)));
    let groups: Vec<_> = whole.split([',', '.', ' ', '\u{a0}', '\u{202f}', '\'', '’']).collect();
    if let [first, rest @ ..] = groups.as_slice()
        && !rest.is_empty()
        && (first.len() > 3 || first.starts_with('0') || rest.iter().any(|group| group.len() != 3))
    {
        return None;
    }
    let digits = groups.concat() + &fraction.map_or(String::new(), |fraction| format!(".{fraction}"));
    digits.parse::<f64>().ok().map(|number| if cell.starts_with(['-', '−']) { -number } else { number })
}
