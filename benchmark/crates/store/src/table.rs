//! CSV files as people and spreadsheets save them.
//!
//! The header is the first row that names the required columns, in any case and under any common delimiter. Title
//! rows, empty rows, comments, code fences and repeated headers are skipped. What could be read in two ways is an error.

use std::borrow::Cow;
use std::io::Read;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use brixbench_model::{JsonObject, display, text};
use csv::{ReaderBuilder, StringRecord};

use crate::{files, lines, rows};

const MAX_BYTES: u64 = 256 * files::MIB;
const MAX_TITLE_ROWS: usize = 50;
const DELIMITERS: [u8; 4] = *b",;\t|";

#[derive(Debug)]
pub struct Table {
    path: PathBuf,
    delimiter: u8,
    title_rows: usize,
    columns: Vec<String>,
    /// Each with the line on which it starts.
    rows: Vec<(usize, StringRecord)>,
    /// The decimal marks that the file's unambiguous numbers use.
    decimal_marks: Vec<char>,
    /// Whether each column holds any whole number.
    has_integers: Vec<bool>,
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
        let (mut table, mut rows) = (Self::with_header(path, text, required)?, Vec::new());
        table.visit(lines::of(text.as_bytes()), required, |row| {
            rows.push((row.line, row.cells.clone()));
            Ok(ControlFlow::Continue(()))
        })?;
        table.keep(rows);
        Ok(table)
    }

    /// Visits the rows of a file of any size, one at a time. Its first megabyte shows how it writes numbers.
    pub fn stream(path: &Path, required: &[&str], visit: impl FnMut(Row) -> Result<ControlFlow<()>>) -> Result<()> {
        let head = rows::head(path)?;
        let (mut table, mut sample) = (Self::with_header(path, &head, required)?, Vec::new());
        // The last of these rows may be cut, and a real error comes again below.
        let _ = table.visit(head.as_bytes(), required, |row| {
            sample.push((row.line, row.cells.clone()));
            Ok(ControlFlow::Continue(()))
        });
        table.keep(sample);
        table.visit(lines::open(path)?, required, visit)
    }

    fn with_header(path: &Path, text: &str, required: &[&str]) -> Result<Self> {
        let (delimiter, title_rows, columns) =
            find_header(text, required).with_context(|| path.display().to_string())?;
        let (rows, decimal_marks, has_integers) = Default::default();
        Ok(Self { path: path.into(), delimiter, title_rows, columns, rows, decimal_marks, has_integers })
    }

    fn keep(&mut self, rows: Vec<(usize, StringRecord)>) {
        self.has_integers = vec![false; self.columns.len()];
        for (cell, column) in rows.iter().flat_map(|(_, cells)| cells.iter().map(str::trim).zip(0..self.columns.len()))
        {
            if cell.parse::<i64>().is_ok() {
                self.has_integers[column] = true;
            } else if let Some(mark) = evident_decimal_mark(cell).filter(|mark| !self.decimal_marks.contains(mark)) {
                self.decimal_marks.push(mark);
            }
        }
        self.rows = rows;
    }

    /// Each line of `text` must end in LF alone.
    fn visit(
        &self,
        text: impl Read,
        required: &[&str],
        mut visit: impl FnMut(Row) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let last_required = self.columns.iter().rposition(|column| required.contains(&column.as_str())).unwrap_or(0);
        // The first line feed ends a last line that has none, so only a cell that is still open reaches the second.
        let text = text.chain(&b"\n"[..]).chain(&b"\n"[..]);
        let (mut reader, mut cells) = (reader(text, self.delimiter), StringRecord::new());
        for position in 0.. {
            let has_row = reader.read_record(&mut cells);
            let next_line = reader.position().line() as usize;
            let has_row = has_row.map_err(|error| match error.kind() {
                csv::ErrorKind::Io(error) => rows::unreadable(&self.path, next_line, error),
                _ => {
                    anyhow!("{}:{}: this is not UTF-8 text; save the file as UTF-8", self.path.display(), next_line - 1)
                }
            });
            if !has_row? {
                break;
            }
            let is_open = reader.get_ref().get_ref().1.is_empty();
            let breaks = memchr::memchr_iter(b'\n', cells.as_slice().as_bytes()).count();
            let row = Row { table: self, cells: &cells, line: next_line - breaks - usize::from(!is_open) };
            let used = cells.len() - cells.iter().rev().take_while(|cell| cell.trim().is_empty()).count();
            let is_comment = used == 1 && cells[0].trim_start().starts_with(['#', '`']);
            let is_header = || {
                let may_be = cells.len() == self.columns.len() && !begins_with_a_digit(&cells[0]);
                may_be && cells.iter().zip(&self.columns).all(|(cell, column)| column_name(cell) == *column)
            };
            if position <= self.title_rows || used == 0 || is_comment || is_header() {
                continue;
            }
            let has_later_lines = cells.as_slice().trim_end().contains('\n');
            ensure!(!(is_open && has_later_lines), "{}: a quote is never closed", row.place());
            ensure!(
                breaks == 0 || !row.has_swallowed_a_row(),
                "{}: a quote opens a cell that takes in the next rows; close it, or remove it",
                row.place()
            );
            ensure!(
                used <= self.columns.len() && cells.len() > last_required,
                "{}: the row has {} cells and the header has {}",
                row.place(),
                cells.len(),
                self.columns.len()
            );
            if visit(row)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    pub fn rows(&self) -> impl ExactSizeIterator<Item = Row<'_>> {
        self.rows.iter().map(|(line, cells)| Row { table: self, cells, line: *line })
    }

    fn position(&self, column: &str) -> Option<usize> {
        self.columns.iter().position(|name| name == column)
    }

    /// Whether `1.250` could be 1250, where no number shows the decimal mark.
    fn may_group_by_points(&self, column: &str) -> bool {
        match self.delimiter {
            b',' => false,
            // Spreadsheets choose it where the comma is the decimal mark.
            b';' => true,
            // A program that writes three decimals does so for every number.
            _ => self.position(column).is_some_and(|position| self.has_integers[position]),
        }
    }
}

impl<'a> Row<'a> {
    /// Trimmed, and without the quote of [`display::csv_cell`]. Empty where the column is absent.
    pub fn text(&self, column: &str) -> &'a str {
        let cell = self.table.position(column).and_then(|position| self.cells.get(position)).unwrap_or_default().trim();
        cell.strip_prefix('\'').filter(|bare| matches!(display::csv_cell(bare), Cow::Owned(_))).unwrap_or(cell)
    }

    /// `None` for an empty cell or a word for one. `NaN` and `inf` are numbers here, and left to the caller.
    pub fn number(&self, column: &str) -> Result<Option<f64>> {
        let cell = self.text(column);
        if let Ok(whole) = cell.parse::<u64>() {
            return Ok(Some(whole as f64));
        }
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

    /// Gives the cells that are not empty, as text.
    pub fn to_json(&self) -> JsonObject {
        let cells = self.table.columns.iter().map(|column| (column, self.text(column)));
        cells.filter(|(_, cell)| !cell.is_empty()).map(|(column, cell)| (column.clone(), cell.into())).collect()
    }

    /// Whether a line within a cell has the form of this row: as many cells, and numbers in the same ones.
    fn has_swallowed_a_row(&self) -> bool {
        let numbers: Vec<_> = self.cells.iter().map(begins_with_a_digit).collect();
        let is_alike = |line: &str| {
            let cells: Vec<_> = line.split(char::from(self.table.delimiter)).map(begins_with_a_digit).collect();
            let mut whole_cells =
                self.cells.iter().zip(&numbers).zip(&cells).filter(|((cell, _), _)| !cell.contains('\n'));
            cells.len() == self.table.columns.len()
                && cells.contains(&true)
                && whole_cells.all(|((_, own), other)| own == other)
        };
        self.cells.iter().flat_map(|cell| cell.lines().skip(1)).any(is_alike)
    }

    /// `FILE:LINE`, to begin an error with.
    pub fn place(&self) -> String {
        format!("{}:{}", self.table.path.display(), self.line)
    }
}

fn begins_with_a_digit(cell: &str) -> bool {
    cell.trim_start().starts_with(|c: char| c.is_ascii_digit())
}

fn reader<R: Read>(text: R, delimiter: u8) -> csv::Reader<R> {
    ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .buffer_capacity(1 << 16)
        .from_reader(text)
}

fn column_name(cell: &str) -> String {
    text::key(cell.trim().trim_matches(['\u{feff}', '"']))
}

/// Returns the delimiter, the number of rows above the header, and its columns.
fn find_header(text: &str, required: &[&str]) -> Result<(u8, usize, Vec<String>)> {
    let mut fewest_missing = required.to_vec();
    for delimiter in DELIMITERS {
        // Valid UTF-8 in memory, in rows of any length, leaves the reader nothing to fail on.
        let records = reader(text.as_bytes(), delimiter).into_records().map_while(Result::ok);
        for (index, record) in records.take(MAX_TITLE_ROWS + 1).enumerate() {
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
