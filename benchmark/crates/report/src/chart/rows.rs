//! One labelled row for each case, across panels that each have one unit. It grows downwards with the cases.

use std::ops::Range;

use super::canvas::{Anchor, Canvas, Font, Layout, NARROW, Pen};
use super::scale::Scale;
use super::style::{ALERT, Colour, GRID, INK, MUTED, SHADE, Style, WHITE};
use super::text;
use crate::format;
use crate::span::Span;

const LABEL_SIZE: f64 = 12.0;
const MAX_LABEL_WIDTH: f64 = 340.0;
const SMALL: f64 = 11.0;
const GUTTER: f64 = 28.0;
const HALF_BAR: f64 = 7.0;
const MARKS_HEIGHT: f64 = 26.0;

pub struct RowChart {
    /// Each one's title and unit.
    pub panels: Vec<(String, &'static str)>,
    pub panels_share_a_scale: bool,
    pub rows: Vec<Row>,
}

pub struct Row {
    pub label: String,
    pub style: Style,
    /// Its marks are hollow, and it says so.
    pub has_failed: bool,
    /// One for each panel.
    pub marks: Vec<Option<Mark>>,
    /// Words at the right.
    pub remark: String,
}

pub enum Mark {
    /// The bar reaches the average, with a whisker over the repeats.
    Bar(Span),
    /// A bar either way from zero, with a whisker over its bounds. A part is paler than a whole.
    Part { points: f64, bounds: Option<(f64, f64)>, is_whole: bool },
    /// The values of [`SPREAD`].
    Spread([f64; 7]),
    /// Values beyond the threshold, as seen from the other side, are shaded.
    Change { estimate: f64, bounds: Option<(f64, f64)>, threshold: f64, higher_is_worse: bool },
    /// Named counts, drawn as percentages of their sum.
    Shares(Vec<(String, u64)>),
    /// Values by second, as small columns of which `full_height` reaches the top of the row.
    Course { points: Vec<(f64, Option<f64>)>, full_height: f64 },
}

const SPREAD: [&str; 7] = ["p1", "p25", "median", "p75", "p95", "p99", "max"];

struct Slot<'a> {
    scale: &'a Scale,
    edges: (f64, f64),
    y: f64,
    height: f64,
    title: &'a str,
    unit: &'a str,
}

impl RowChart {
    /// Each row has one mark, in percent.
    pub fn of_percentages(title: &str, rows: Vec<Row>) -> Self {
        Self { panels: vec![(title.into(), "%")], panels_share_a_scale: false, rows }
    }

    /// Where no panel has a mark they all stay, to show the rows that failed.
    pub fn without_empty_panels(mut self) -> Self {
        let is_used = |panel: usize| self.rows.iter().any(|row| row.marks[panel].is_some());
        let empty: Vec<_> = (0..self.panels.len()).filter(|panel| !is_used(*panel)).collect();
        for &panel in empty.iter().rev().take(if empty.len() < self.panels.len() { empty.len() } else { 0 }) {
            self.panels.remove(panel);
            self.rows.iter_mut().for_each(|row| _ = row.marks.remove(panel));
        }
        self
    }

    /// Returns its lower edge.
    pub fn draw(&self, canvas: &mut Canvas, top: f64) -> f64 {
        let panels = 0..self.panels.len();
        if canvas.layout == NARROW {
            return panels.fold(top, |top, panel| self.draw_panels(canvas, panel..panel + 1, top));
        }
        self.draw_panels(canvas, panels, top)
    }

    /// A row's words stand beside its marks, or above them in the narrow layout.
    fn draw_panels(&self, canvas: &mut Canvas, panels: Range<usize>, top: f64) -> f64 {
        let (Layout { width, margin, .. }, is_narrow) = (canvas.layout, canvas.layout == NARROW);
        let words = |row: &Row| match is_narrow {
            true => [&row.label, &row.remark]
                .map(|text| text::wrap(text, LABEL_SIZE, width - 2.0 * margin - 18.0, 3))
                .concat(),
            false => text::wrap(&row.label, LABEL_SIZE, MAX_LABEL_WIDTH, 3),
        };
        let labels: Vec<_> = self.rows.iter().map(words).collect();
        let words_height = 6.0 + 14.0 * labels.iter().map(Vec::len).max().unwrap_or(1) as f64;
        let (left, right, above, marks_height) = if is_narrow {
            (margin + 18.0, width - margin + GUTTER / 2.0, words_height, MARKS_HEIGHT)
        } else {
            let label_width = text::widest(labels.iter().flatten(), LABEL_SIZE);
            let remark_width = text::widest(self.rows.iter().map(|row| &row.remark), SMALL);
            (margin + 18.0 + label_width + GUTTER, width - margin - remark_width, 0.0, words_height.max(MARKS_HEIGHT))
        };
        let panel_width = (right - left) / panels.len() as f64;
        let edges_of = |panel: usize| {
            let start = left + panel_width * (panel - panels.start) as f64;
            (start, start + panel_width - GUTTER)
        };
        let mut rows_top = top;
        for panel in panels.clone() {
            let ((title, unit), edges) = (&self.panels[panel], edges_of(panel));
            let title = self.scale(panel, edges).title(title, unit);
            rows_top = rows_top.max(canvas.paragraph((edges.0, top + 10.0), &title, Font::new(SMALL, INK).bold(), 2));
        }
        let row_top = |index: usize| rows_top + (above + marks_height) * index as f64;
        let middle = |index: usize| row_top(index) + above + marks_height / 2.0;
        let rows_bottom = row_top(self.rows.len());

        for index in (0..self.rows.len()).step_by(2) {
            canvas.rect((margin - 6.0, row_top(index)), (width - margin + 6.0, row_top(index + 1)), SHADE, None);
        }
        for (index, (row, lines)) in self.rows.iter().zip(&labels).enumerate() {
            let y = if is_narrow { row_top(index) + above / 2.0 } else { middle(index) };
            canvas.rect((margin, y - 5.0), (margin + 10.0, y + 5.0), row.style.colour, None);
            for (number, line) in lines.iter().enumerate() {
                let offset = 14.0 * (number as f64 - (lines.len() - 1) as f64 / 2.0);
                let colour = if row.has_failed { ALERT } else { INK };
                canvas.text((margin + 18.0, y + offset), line, Font::new(LABEL_SIZE, colour));
            }
            if !is_narrow && !row.remark.is_empty() {
                canvas.text((right, y), &row.remark, Font::new(SMALL, INK));
            }
        }
        for panel in panels.clone() {
            let ((title, unit), edges) = (&self.panels[panel], edges_of(panel));
            let scale = self.scale(panel, edges);
            let is_time = self.rows.iter().any(|row| matches!(row.marks[panel], Some(Mark::Course { .. })));
            for (value, label) in &scale.ticks {
                let label = &format!("{label}{}", if is_time { " s" } else { "" });
                let (x, colour) = (scale.at(*value), if *value == 0.0 { MUTED } else { GRID });
                let mut strokes = vec![[(x, rows_top), (x, rows_bottom + 3.0)]];
                if is_narrow {
                    strokes =
                        (0..self.rows.len()).map(|row| [(x, row_top(row) + above), (x, row_top(row + 1))]).collect();
                }
                canvas.lines(strokes.iter().map(|stroke| &stroke[..]), Pen::solid(colour, 1.0));
                canvas.text((x, rows_bottom + 13.0), label, Font::new(SMALL, MUTED).anchored(Anchor::Middle));
            }
            for (index, row) in self.rows.iter().enumerate() {
                let slot = Slot { scale: &scale, edges, y: middle(index), height: marks_height, title, unit };
                canvas.group(row.style, &row.label, |canvas| slot.draw(canvas, row, row.marks[panel].as_ref()));
            }
        }
        rows_bottom + 24.0
    }

    fn scale(&self, panel: usize, (left, right): (f64, f64)) -> Scale {
        let panels = if self.panels_share_a_scale { 0..self.panels.len() } else { panel..panel + 1 };
        let (mut values, mut label_room, mut may_be_log) = (Vec::new(), 0.0_f64, false);
        for row in &self.rows {
            for mark in row.marks[panels.clone()].iter().flatten() {
                match mark {
                    Mark::Bar(span) => {
                        values.push(span.high);
                        label_room = label_room.max(text::width(&bar_label(span.average, row), SMALL));
                    }
                    Mark::Part { points, bounds, .. } => {
                        let (lower, upper) = bounds.unwrap_or((*points, *points));
                        values.extend([lower * 1.04, upper * 1.04]);
                    }
                    Mark::Spread(spread) => {
                        values.extend(spread);
                        may_be_log = true;
                    }
                    Mark::Change { estimate, bounds, threshold, .. } => {
                        let (lower, upper) = bounds.unwrap_or((*estimate, *estimate));
                        values.extend([lower * 1.08, upper * 1.08, threshold * 1.5, threshold * -1.5]);
                    }
                    Mark::Shares(_) => values.push(100.0),
                    Mark::Course { points, .. } => values.extend(points.last().map(|(second, _)| second)),
                }
            }
        }
        let pixels = (left, right - label_room.min((right - left) * 0.6));
        if self.rows.iter().any(|row| matches!(row.marks[panel], Some(Mark::Change { .. }))) {
            return Scale::of_changes(&values, pixels, 44.0);
        }
        if may_be_log { Scale::fitting(&values, pixels, 40.0) } else { Scale::linear(&values, pixels, 44.0) }
    }
}

impl Slot<'_> {
    fn draw(&self, canvas: &mut Canvas, row: &Row, mark: Option<&Mark>) {
        let (y, colour) = (self.y, row.style.colour);
        let fill = if row.has_failed { WHITE } else { colour };
        match mark {
            None if row.has_failed => canvas.text((self.edges.0 + 4.0, y), "failed", Font::new(SMALL, ALERT).bold()),
            None => canvas.text((self.edges.0 + 4.0, y), "no data", Font::new(SMALL, MUTED)),
            Some(&Mark::Part { points, bounds, is_whole }) => {
                let (start, end) = (self.scale.at(0.0), self.scale.at(points));
                let fill = colour.mixed(WHITE, if is_whole { 0.0 } else { 0.55 });
                canvas.rect((start, y - HALF_BAR), (end, y + HALF_BAR), fill, Some(colour));
                bounds.into_iter().for_each(|bounds| self.whisker(canvas, bounds));
                let range = bounds.map(|(lower, upper)| format!(" ({lower:+.1} to {upper:+.1})")).unwrap_or_default();
                canvas.spot((start.min(end), start.max(end)), y, format!("{points:+.1} points{range}"));
            }
            Some(Mark::Bar(Span { average: value, low, high })) => {
                let (start, end) = (self.scale.at(0.0), self.scale.at(*value));
                canvas.rect((start, y - HALF_BAR), (end, y + HALF_BAR), fill, Some(colour));
                self.whisker(canvas, (*low, *high));
                let font = Font::new(SMALL, if row.has_failed { ALERT } else { INK });
                canvas.text((self.scale.at(*high).max(start) + 5.0, y), &bar_label(*value, row), font);
                canvas.spot((start, end), y, format!("{}: {}", self.title, format::quantity(*value, self.unit)));
            }
            Some(Mark::Spread(values)) => self.spread(canvas, values, colour, fill),
            Some(&Mark::Change { estimate, bounds, threshold, higher_is_worse }) => {
                let (limit, edge) =
                    (self.scale.at(threshold), if higher_is_worse { self.edges.1 } else { self.edges.0 });
                canvas.rect((limit, y - 11.0), (edge, y + 11.0), ALERT.mixed(WHITE, 0.88), None);
                canvas.line((limit, y - 11.0), (limit, y + 11.0), Pen::solid(ALERT, 1.5));
                canvas.spot((limit, limit), y, format!("threshold: {}", format::signed_percent(threshold)));
                self.interval(canvas, estimate, bounds, colour);
            }
            Some(Mark::Shares(counts)) => self.shares(canvas, counts, colour),
            Some(Mark::Course { points, full_height }) => self.course(canvas, points, *full_height, colour),
        }
    }

    fn whisker(&self, canvas: &mut Canvas, (low, high): (f64, f64)) {
        let (left, right, y) = (self.scale.at(low), self.scale.at(high), self.y);
        let strokes =
            [[(left, y), (right, y)], [(left, y - 4.0), (left, y + 4.0)], [(right, y - 4.0), (right, y + 4.0)]];
        canvas.lines(strokes.iter().filter(|_| right - left >= 1.0).map(|stroke| &stroke[..]), Pen::solid(INK, 1.2));
    }

    fn spread(&self, canvas: &mut Canvas, values: &[f64; 7], colour: Colour, fill: Colour) {
        let y = self.y;
        let positions @ [p1, p25, median, p75, p95, p99, max] = values.map(|value| self.scale.at(value));
        canvas.line((p1, y), (p99, y), Pen::solid(colour, 1.5));
        canvas.line((p75, y), (p95, y), Pen::solid(colour, 4.0));
        canvas.rect((p25, y - HALF_BAR), (p75, y + HALF_BAR), fill.mixed(WHITE, 0.35), Some(colour));
        canvas.line((median, y - HALF_BAR), (median, y + HALF_BAR), Pen::solid(INK, 1.5));
        canvas.dot((max, y), 2.0, colour);
        for ((name, value), x) in SPREAD.iter().zip(values).zip(positions) {
            canvas.spot((x, x), y, format!("{} {name}: {}", self.title, format::quantity(*value, self.unit)));
        }
    }

    fn interval(&self, canvas: &mut Canvas, estimate: f64, bounds: Option<(f64, f64)>, colour: Colour) {
        let (lower, upper) = bounds.unwrap_or((estimate, estimate));
        let (left, right) = (self.scale.at(lower), self.scale.at(upper));
        canvas.line((left, self.y), (right, self.y), Pen::solid(colour, 3.0));
        canvas.dot((self.scale.at(estimate), self.y), 5.0, colour);
        let [estimate, lower, upper] = [estimate, lower, upper].map(format::signed_percent);
        let value = if bounds.is_some() { format!("{estimate} ({lower} to {upper})") } else { estimate };
        canvas.spot((left, right), self.y, value);
    }

    fn course(&self, canvas: &mut Canvas, points: &[(f64, Option<f64>)], full_height: f64, colour: Colour) {
        let floor = self.y + self.height / 2.0 - 3.0;
        let mut columns = Vec::new();
        for (second, value) in points.iter().filter_map(|(second, value)| Some((*second, (*value)?))) {
            let (x, share) = (self.scale.at(second), (value / full_height.max(1e-9)).clamp(0.0, 1.0));
            columns.push([(x, floor + 0.5), (x, floor - share * (self.height - 6.0))]);
            let [value, second] = [(value, self.unit), (second, "s")].map(|(it, unit)| format::quantity(it, unit));
            canvas.spot((x, x), self.y, format!("{value} at {second}"));
        }
        let pitch = points.get(1).map_or(2.0, |second| self.scale.at(second.0) - self.scale.at(points[0].0));
        canvas.lines(columns.iter().map(|column| &column[..]), Pen::solid(colour, pitch.max(1.0)));
    }

    fn shares(&self, canvas: &mut Canvas, counts: &[(String, u64)], colour: Colour) {
        let total: f64 = counts.iter().map(|(_, count)| *count as f64).sum();
        let mut so_far = 0.0;
        for (index, (name, count)) in counts.iter().enumerate() {
            let share = *count as f64 / total.max(1.0) * 100.0;
            let (left, right) = (self.scale.at(so_far), self.scale.at(so_far + share));
            so_far += share;
            let fill = colour.mixed(WHITE, if index % 2 == 0 { 0.5 } else { 0.75 });
            canvas.rect((left, self.y - 9.0), (right, self.y + 9.0), fill, Some(colour));
            let labels = [format!("{name}: {count}"), count.to_string()];
            if let Some(label) = labels.iter().find(|label| text::width(label, SMALL) + 4.0 < right - left) {
                canvas.text(((left + right) / 2.0, self.y), label, Font::new(SMALL, INK).anchored(Anchor::Middle));
            }
            canvas.spot((left, right), self.y, format!("{name}: {count} ({share:.1}%)"));
        }
    }
}

fn bar_label(value: f64, row: &Row) -> String {
    format::number(value) + if row.has_failed { " (failed)" } else { "" }
}
