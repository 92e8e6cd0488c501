//! A table that can be shown in a terminal, in Markdown or on a page.

use crate::format;
use crate::span::Span;

/// A tone displays as its class on a page.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, derive_more::Display)]
#[display(rename_all = "lowercase")]
pub enum Tone {
    #[default]
    Plain,
    Good,
    Unsure,
    Bad,
}

#[derive(Clone, Debug, Default)]
pub struct Cell {
    pub text: String,
    /// What a numeric cell sorts by.
    pub value: Option<f64>,
    pub is_numeric: bool,
    /// The lowest and the highest of the runs that it stands for; empty where they agree.
    pub range: String,
    pub tone: Tone,
}

impl Cell {
    pub fn text(text: impl ToString) -> Self {
        Self { text: format::printable(&text.to_string()), ..Self::default() }
    }

    pub fn number(value: Option<f64>) -> Self {
        Self::shown(value, format::number)
    }

    pub fn shown(value: Option<f64>, show: impl FnOnce(f64) -> String) -> Self {
        let value = value.filter(|value| value.is_finite());
        Self { text: format::or_dash(value, show), value, is_numeric: true, ..Self::default() }
    }

    pub fn span(span: Option<Span>) -> Self {
        let ends = span.map(|span| [span.low, span.high].map(format::rough)).filter(|[low, high]| low != high);
        let range = ends.map(|ends| ends.join("–")).unwrap_or_default();
        Self { range, ..Self::number(span.map(|span| span.average)) }
    }

    pub fn toned(self, tone: Tone) -> Self {
        Self { tone, ..self }
    }
}

#[derive(Clone, Debug)]
pub struct Grid {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Cell>>,
}

impl Grid {
    pub fn new(columns: &[&str], rows: impl IntoIterator<Item = Vec<Cell>>) -> Self {
        Self { columns: columns.iter().map(|column| column.to_string()).collect(), rows: rows.into_iter().collect() }
    }

    pub fn is_numeric(&self, column: usize) -> bool {
        self.rows.first().is_some_and(|row| row[column].is_numeric)
    }

    /// Says for each column whether it has only short texts, which stand side by side on a phone as numbers do.
    pub fn short_columns(&self) -> Vec<bool> {
        const MOST_CHARACTERS: usize = 14;
        let is_short = |cell: &Cell| !cell.is_numeric && cell.text.chars().count() <= MOST_CHARACTERS;
        (0..self.columns.len()).map(|column| self.rows.iter().all(|row| is_short(&row[column]))).collect()
    }

    /// Takes it that the numeric columns are the last.
    pub fn terminal(&self) -> String {
        let columns: Vec<_> = self.columns.iter().map(String::as_str).collect();
        let first_numeric = (0..columns.len()).take_while(|column| !self.is_numeric(*column)).count();
        let rows = self.rows.iter().flat_map(|row| {
            let line = |text: fn(&Cell) -> &String| row.iter().map(|cell| text(cell).clone()).collect::<Vec<_>>();
            let has_ranges = row.iter().any(|cell| !cell.range.is_empty());
            [line(|cell| &cell.text)].into_iter().chain(has_ranges.then(|| line(|cell| &cell.range)))
        });
        format::table(&columns, first_numeric..columns.len(), rows).trim_end().into()
    }

    pub fn markdown(&self) -> String {
        let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
        let rule = (0..self.columns.len()).map(|index| if self.is_numeric(index) { "--:" } else { "---" }.into());
        let text = |Cell { text, range, .. }: &Cell| {
            format::markdown(&if range.is_empty() { text.clone() } else { format!("{text} ({range})") })
        };
        let rows = self.rows.iter().map(|row| line(row.iter().map(text).collect()));
        [line(self.columns.clone()), line(rule.collect())].into_iter().chain(rows).collect()
    }
}
