//! The rows of a log or a trace that are to be sent.
//!
//! It is read twice. The first pass notes only how many rows each second has, which is all that choosing a window needs.
//! The second visits the chosen rows. So memory grows with what is sent, and not with the file.

mod entry;
mod survey;

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use brixbench_model::{Amount, Class, Dataset, Field, LoadOptions};
use brixbench_store::{Table, rows};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

pub use self::entry::{Entry, Time};
use self::survey::Survey;
use super::skipped::{SkippedRows, Unsendable};
use crate::Control;

pub struct Recording<'a> {
    path: &'a Path,
    options: &'a LoadOptions,
    files: Vec<PathBuf>,
    /// A table's header must have these columns.
    columns: Vec<String>,
    /// It is empty where the recorded times are ignored.
    time_keys: Vec<&'a str>,
    survey: Survey,
}

/// Where a row stands.
#[derive(Clone, Copy)]
pub struct Place {
    /// Among the rows of all files.
    pub position: u64,
    file: usize,
    line: usize,
}

impl<'a> Recording<'a> {
    /// `columns` chooses what a table must have, given its head in lower case.
    pub fn survey(
        path: &'a Path,
        options: &'a LoadOptions,
        columns: impl Fn(&str) -> Vec<String>,
        control: &Control,
    ) -> Result<Self> {
        let files = rows::files_of(path, options.dataset_name)?;
        let head = files.iter().find(|file| rows::is_table(file)).map(|file| rows::head(file)).transpose()?;
        let columns = head.map(|head| columns(&brixbench_model::text::key(&head[..head.floor_char_boundary(1 << 14)])));
        let time_keys = match options.dataset_name {
            _ if options.no_self_timed && options.window.is_none() => Vec::new(),
            Dataset::TimedTrace => vec![&*options.timed_trace_label_timestamp],
            _ => options.paths_of(Field::Time),
        };
        let mut recording =
            Self { path, options, files, columns: columns.unwrap_or_default(), time_keys, survey: Survey::default() };
        let (mut survey, session_keys) = (Survey::default(), options.paths_of(Field::Session));
        recording.each(|entry, place| {
            ensure!(!control.is_stopped(), "stopped");
            survey.add(entry.time(&recording.time_keys)?, place.position, options);
            survey.has_sessions |= matches!(entry, Entry::Json(row, _) if row.first_of(&session_keys).is_some());
            Ok(ControlFlow::Continue(()))
        })?;
        ensure!(survey.rows > 0, "{} holds no rows", path.display());
        survey.check_unit(options, control).with_context(|| path.display().to_string())?;
        recording.survey = survey;
        Ok(recording)
    }

    pub fn rows(&self) -> u64 {
        self.survey.rows
    }

    /// Reads the rows that may be sent, each with its time in seconds, and reports those that cannot be. Also gives
    /// the arrivals that the window holds, where a count may leave some out and each row is one.
    pub fn read<T>(
        &self,
        class: &Class,
        control: &Control,
        mut read: impl FnMut(Entry, Option<f64>, Place) -> Result<T>,
    ) -> Result<(Vec<T>, u64)> {
        let window = self.survey.window(self.options, control).with_context(|| self.path.display().to_string())?;
        let held = self.survey.rows_within(&window);
        let (span, last_position) = self.survey.needed(window, class);
        let (mut kept, mut skips) = (Vec::new(), SkippedRows::default());
        self.each(|entry, place| {
            let time_s = entry.time(&self.time_keys)?.map(|time| self.survey.seconds(&time));
            if time_s.is_none_or(|time_s| span.contains(&time_s)) {
                let time_s = time_s.filter(|_| !self.options.no_self_timed);
                kept.extend(skips.filter(read(entry, time_s, place), || self.name_of(place))?);
            }
            Ok(if place.position < last_position { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        skips.report(self.path, "row", self.options, control)?;
        let is_whole = matches!(class.amount, Amount::Seconds(_)) || self.survey.has_sessions;
        Ok((kept, if is_whole { 0 } else { held }))
    }

    /// Gives `FILE:LINE`.
    pub fn locate(&self, place: Place) -> String {
        format!("{}:{}", self.files[place.file].display(), place.line)
    }

    fn name_of(&self, place: Place) -> String {
        match self.files[place.file].strip_prefix(self.path).ok().filter(|name| !name.as_os_str().is_empty()) {
            Some(name) => format!("{}:{}", name.display(), place.line),
            None => format!("line {}", place.line),
        }
    }

    fn each(&self, mut visit: impl FnMut(Entry, Place) -> Result<ControlFlow<()>>) -> Result<()> {
        let (mut position, mut flow) = (0, ControlFlow::Continue(()));
        let columns: Vec<_> = self.columns.iter().map(String::as_str).collect();
        for (file, path) in self.files.iter().enumerate() {
            let mut visit = |entry: Entry, line: usize| {
                flow = visit(entry, Place { position, file, line })?;
                position += 1;
                anyhow::Ok(flow)
            };
            if rows::is_table(path) {
                Table::stream(path, &columns, |row| {
                    let visited = if self.options.dataset_name == Dataset::TimedTrace {
                        visit(Entry::Cells(row), row.line)
                    } else {
                        let value = Value::from(row.to_json());
                        visit(Entry::Json(rows::Row::of(&value)?, &to_raw_value(&value)?), row.line)
                    };
                    // The table's own errors begin with the place.
                    visited.map_err(|error| {
                        if error.to_string().starts_with(&row.place()) { error } else { error.context(row.place()) }
                    })
                })?;
            } else {
                rows::stream(path, |raw: Box<RawValue>, line| {
                    visit(Entry::Json(rows::Row::of(&Value::deserialize(&*raw)?)?, &raw), line)
                })?;
            }
            if flow.is_break() {
                break;
            }
        }
        Ok(())
    }
}

/// Gives the error of a row that has to have a time.
pub fn lacks_time(key: &str) -> anyhow::Error {
    Unsendable(format!("`{key}` is empty")).into()
}
