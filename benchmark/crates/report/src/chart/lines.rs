//! Panels of overlaid lines, stacked over one horizontal axis.

use jiff::Timestamp;

use super::canvas::{Anchor, Canvas, Font, Layout, NARROW, Pen};
use super::scale::Scale;
use super::style::{ALERT, GRID, INK, MUTED, SHADE, Style, WHITE};
use super::text;
use crate::format;

const SMALL: f64 = 11.0;
/// Up to this many points, a line shows each as a dot.
const MAX_DOTS: usize = 40;
const BAND_WIDTH: f64 = 10.0;
/// A panel with a limit turns logarithmic this early, or an overload would press the limit against zero.
const LOG_FROM_RATIO_WITH_LIMIT: f64 = 8.0;

pub struct LineChart {
    pub axis: Axis,
    /// A shaded stretch of the axis.
    pub band: Option<(f64, f64)>,
    /// Labelled vertical lines through every panel.
    pub moments: Vec<(f64, String, Style)>,
    pub panels: Vec<Panel>,
    pub legend: Vec<(String, Style)>,
}

pub enum Axis {
    /// From zero to at least `reaches`.
    Linear { title: &'static str, unit: &'static str, reaches: f64 },
    /// The same, of something that comes in whole numbers.
    Count { title: &'static str, unit: &'static str, reaches: f64 },
    /// Seconds since 1970.
    Calendar,
}

pub struct Panel {
    pub title: String,
    pub unit: &'static str,
    /// Follows the title and the unit.
    pub remark: String,
    pub series: Vec<Series>,
    /// Labelled horizontal lines.
    pub limits: Vec<(f64, String)>,
}

pub struct Series {
    pub label: String,
    pub style: Style,
    pub points: Vec<Point>,
    /// The line is pale outside this stretch.
    pub emphasis: Option<(f64, f64)>,
}

pub struct Point {
    pub x: f64,
    /// `None` breaks the line.
    pub y: Option<f64>,
    pub marker: Option<Marker>,
}

pub struct Marker {
    pub label: String,
    pub style: Style,
    pub shape: Shape,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Dot,
    /// A dot with a ring around it.
    Ringed,
    /// Above the panel where there is no value, so that it cannot be taken for zero.
    Cross,
}

struct Frame<'a> {
    x: &'a Scale,
    y: Scale,
    top: f64,
    bottom: f64,
    pen_width: f64,
}

/// Gives the left and the right edge of the panels.
fn edges(canvas: &Canvas) -> (f64, f64) {
    let Layout { width, margin, axis_room } = canvas.layout;
    (axis_room, width - 2.0 * margin)
}

impl Point {
    pub fn new(x: f64, y: Option<f64>) -> Self {
        Self { x, y, marker: None }
    }
}

impl Series {
    pub fn new(label: &str, style: Style, points: impl IntoIterator<Item = Point>) -> Self {
        Self { label: label.into(), style, points: points.into_iter().collect(), emphasis: None }
    }
}

impl Panel {
    pub fn new(title: &str, unit: &'static str, series: impl IntoIterator<Item = Series>) -> Self {
        let series = series.into_iter().collect();
        Self { title: title.into(), unit, remark: String::new(), series, limits: Vec::new() }
    }

    pub fn has_values(&self) -> bool {
        self.values().next().is_some()
    }

    pub fn values(&self) -> impl Iterator<Item = f64> {
        self.points().filter_map(|point| point.y)
    }

    fn points(&self) -> impl Iterator<Item = &Point> {
        self.series.iter().flat_map(|series| &series.points)
    }
}

impl LineChart {
    /// The legend names the series of the first panel.
    pub fn new(axis: Axis, panels: Vec<Panel>) -> Self {
        let series = panels.first().into_iter().flat_map(|panel| &panel.series);
        Self {
            axis,
            band: None,
            moments: Vec::new(),
            legend: series.map(|series| (series.label.clone(), series.style)).collect(),
            panels,
        }
    }

    /// Returns its lower edge.
    pub fn draw(&self, canvas: &mut Canvas, top: f64) -> f64 {
        let (left_edge, right_edge) = edges(canvas);
        let mut values: Vec<_> = self.panels.iter().flat_map(Panel::points).map(|point| point.x).collect();
        let (x, title) = match self.axis {
            Axis::Linear { title, unit, reaches } | Axis::Count { title, unit, reaches } => {
                values.push(reaches);
                let mut scale = Scale::linear(&values, (left_edge, right_edge), 70.0);
                if matches!(self.axis, Axis::Count { .. }) {
                    scale.ticks.retain(|(value, _)| (value - value.round()).abs() < 1e-9);
                }
                (scale, format!("{title} ({unit})"))
            }
            Axis::Calendar => (Scale::calendar(&values, (left_edge, right_edge)), "Start of the run (UTC)".into()),
        };
        let mut y = self.label_moments(canvas, &x, top);
        for panel in &self.panels {
            y = self.draw_panel(canvas, panel, &x, y);
        }
        for line in text::wrap(&title, 12.0, right_edge - left_edge, 2) {
            canvas.text(
                ((left_edge + right_edge) / 2.0, y + 8.0),
                &line,
                Font::new(12.0, INK).anchored(Anchor::Middle),
            );
            y += 16.0;
        }
        self.draw_legend(canvas, y + 8.0)
    }

    /// Writes the labels in as many rows as keep them apart, and returns the lower edge.
    fn label_moments(&self, canvas: &mut Canvas, x: &Scale, top: f64) -> f64 {
        let mut rows = Vec::<Vec<(f64, f64)>>::new();
        for (at, label, style) in self.moments.iter().filter(|(_, label, _)| !label.is_empty()) {
            let label = format!("▼ {}", text::wrap(label, SMALL, 300.0, 1).concat());
            let (width, left) = (text::width(&label, SMALL), x.at(*at) - 4.0);
            let is_apart = |taken: &(f64, f64)| left > taken.1 + 6.0 || left + width + 6.0 < taken.0;
            let row = rows.iter().position(|row| row.iter().all(is_apart)).unwrap_or(rows.len());
            rows.resize(rows.len().max(row + 1), Vec::new());
            rows[row].push((left, left + width));
            let font = Font::new(SMALL, style.colour.mixed(INK, 0.45));
            canvas.text((left.min(canvas.layout.width - width), top + 8.0 + 14.0 * row as f64), &label, font);
        }
        top + 14.0 * rows.len() as f64
    }

    fn draw_panel(&self, canvas: &mut Canvas, panel: &Panel, x: &Scale, top: f64) -> f64 {
        let is_crowded = panel.series.len() > 8;
        let (left_edge, right_edge) = edges(canvas);

        let has_labels = panel.points().filter_map(|point| point.marker.as_ref()).any(|it| !it.label.is_empty());
        let height = match (has_labels, self.panels.len()) {
            (true, 1) => 380.0,
            (true, _) => 220.0,
            (false, _) if is_crowded => 220.0,
            (false, _) => 140.0,
        };
        let values: Vec<_> = panel.values().chain(panel.limits.iter().map(|(limit, _)| *limit)).collect();
        let scale_from = |top: f64| {
            let pixels = (top + height, top + 16.0);
            match panel.limits.is_empty() {
                true => Scale::fitting(&values, pixels, if has_labels { 36.0 } else { 22.0 }),
                false => Scale::logarithmic_from(LOG_FROM_RATIO_WITH_LIMIT, &values, pixels, 22.0),
            }
        };
        let title = scale_from(top).title(&panel.title, panel.unit) + &panel.remark;
        let top = canvas.paragraph((left_edge, top + 14.0), &title, Font::new(12.0, INK).bold(), 3) - 2.0;
        let (y, bottom) = (scale_from(top), top + height);
        if let Some((start, end)) = self.band {
            canvas.rect((x.at(start), top), (x.at(end), bottom), SHADE, None);
        }
        for (value, label) in &y.ticks {
            canvas.line((left_edge, y.at(*value)), (right_edge, y.at(*value)), Pen::solid(GRID, 1.0));
            canvas.text((left_edge - 8.0, y.at(*value)), label, Font::new(SMALL, MUTED).anchored(Anchor::End));
        }
        canvas.line((left_edge, bottom), (right_edge, bottom), Pen::solid(MUTED, 1.0));
        for (value, label) in &x.ticks {
            canvas.line((x.at(*value), bottom), (x.at(*value), bottom + 4.0), Pen::solid(MUTED, 1.0));
            canvas.text((x.at(*value), bottom + 13.0), label, Font::new(SMALL, MUTED).anchored(Anchor::Middle));
        }
        for (limit, label) in &panel.limits {
            canvas.line(
                (left_edge, y.at(*limit)),
                (right_edge, y.at(*limit)),
                Pen { colour: ALERT, width: 1.5, dashes: "6 4" },
            );
            canvas.text((left_edge + 6.0, y.at(*limit) - 9.0), label, Font::new(SMALL, ALERT));
        }
        for (at, _, style) in &self.moments {
            canvas.line(
                (x.at(*at), top),
                (x.at(*at), bottom),
                Pen { colour: style.colour.mixed(INK, 0.3), width: 1.2, dashes: "3 3" },
            );
        }
        let frame = Frame { x, y, top, bottom, pen_width: if is_crowded { 1.2 } else { 2.0 } };
        for series in &panel.series {
            canvas.group(series.style, &series.label, |canvas| {
                frame.draw_line(canvas, series);
                for point in &series.points {
                    frame.draw_point(canvas, point, self.describe(point, panel.unit));
                }
            });
        }
        frame.label_markers(canvas, panel);
        bottom + 20.0
    }

    fn describe(&self, point: &Point, unit: &str) -> String {
        let place = match self.axis {
            Axis::Linear { unit, .. } | Axis::Count { unit, .. } => format::quantity(point.x, unit),
            Axis::Calendar => format::utc(Timestamp::from_second(point.x as i64).unwrap_or_default()),
        };
        let label = point.marker.as_ref().map(|marker| marker.label.as_str()).filter(|label| !label.is_empty());
        match (point.y.map(|y| format::quantity(y, unit)), label) {
            (Some(value), Some(label)) => format!("{value} at {place} ({label})"),
            (Some(value), None) => format!("{value} at {place}"),
            (None, label) => format!("{} at {place}", label.unwrap_or("failed")),
        }
    }

    fn draw_legend(&self, canvas: &mut Canvas, top: f64) -> f64 {
        const SAMPLE: f64 = 42.0;
        let (left_edge, right_edge) = edges(canvas);
        let widest = text::widest(self.legend.iter().map(|(label, _)| label), 12.0);
        let columns = ((right_edge - left_edge) / (SAMPLE + widest + 20.0)).floor().max(if canvas.layout == NARROW {
            1.0
        } else {
            2.0
        });
        let column_width = (right_edge - left_edge) / columns;
        let wrapped = |(label, _): &(String, Style)| text::wrap(label, 12.0, column_width - SAMPLE - 16.0, 2);
        let labels: Vec<_> = self.legend.iter().map(wrapped).collect();
        let row_height = if labels.iter().any(|lines| lines.len() > 1) { 33.0 } else { 19.0 };
        let rows = self.legend.len().div_ceil(columns as usize);
        for (index, ((_, style), lines)) in self.legend.iter().zip(&labels).enumerate() {
            let (x, y) =
                (left_edge + column_width * (index / rows) as f64, top + 10.0 + row_height * (index % rows) as f64);
            let width = if *style == Style::BAND { BAND_WIDTH } else { 3.0 };
            canvas.group(*style, "", |canvas| {
                canvas.line((x, y), (x + SAMPLE - 8.0, y), Pen { colour: style.colour, width, dashes: style.dashes });
                for (number, line) in lines.iter().enumerate() {
                    canvas.text((x + SAMPLE, y + 14.0 * number as f64), line, Font::new(12.0, INK));
                }
            });
        }
        top + row_height * rows as f64 + 4.0
    }
}

impl Frame<'_> {
    fn place(&self, point: &Point) -> Option<(f64, f64)> {
        Some((self.x.at(point.x), self.y.at(point.y?)))
    }

    fn draw_line(&self, canvas: &mut Canvas, series: &Series) {
        let Style { colour, dashes, .. } = series.style;
        if series.style == Style::BAND {
            let places = series.points.iter().filter_map(|point| self.place(point));
            return canvas.lines([&places.collect::<Vec<_>>()[..]], Pen::solid(colour, BAND_WIDTH));
        }
        let mut draw = |colour, (start, end): (f64, f64)| {
            let place = |point: &Point| self.place(point).filter(|_| (start..=end).contains(&point.x));
            let places: Vec<_> = series.points.iter().map(place).collect();
            let stretches: Vec<Vec<_>> =
                places.split(Option::is_none).map(|stretch| stretch.iter().flatten().copied().collect()).collect();
            let lines = stretches.iter().filter(|stretch| stretch.len() > 1).map(Vec::as_slice);
            canvas.lines(lines, Pen { colour, width: self.pen_width, dashes });
            let has_dots = places.len() <= MAX_DOTS && series.points.iter().any(|point| point.marker.is_none());
            for point in stretches.iter().filter(|stretch| stretch.len() == 1 || has_dots).flatten() {
                canvas.dot(*point, self.pen_width + 0.5, colour);
            }
        };
        let everywhere = (f64::NEG_INFINITY, f64::INFINITY);
        if series.emphasis.is_some() {
            draw(colour.mixed(WHITE, 0.55), everywhere);
        }
        draw(colour, series.emphasis.unwrap_or(everywhere));
    }

    fn draw_point(&self, canvas: &mut Canvas, point: &Point, description: String) {
        if point.y.is_none() && !point.marker.as_ref().is_some_and(|marker| marker.shape == Shape::Cross) {
            return;
        }
        let (x, y) = (self.x.at(point.x), point.y.map_or(self.top, |y| self.y.at(y)));
        canvas.spot((x, x), y, description);
        let Some(marker) = &point.marker else { return };
        match marker.shape {
            Shape::Cross => canvas.cross((x, y), marker.style.colour),
            Shape::Dot | Shape::Ringed => canvas.dot((x, y), 4.5, marker.style.colour),
        }
        if marker.shape == Shape::Ringed {
            canvas.ring((x, y), 9.0, marker.style.colour);
        }
    }

    /// Each label goes beside its marker, within the panel. One that has no room is left to hovering.
    fn label_markers(&self, canvas: &mut Canvas, panel: &Panel) {
        let (left_edge, _) = edges(canvas);
        let mut markers: Vec<_> =
            panel.points().filter_map(|point| Some((self.place(point)?, point.marker.as_ref()?))).collect();
        markers.sort_by_key(|(_, marker)| marker.shape != Shape::Ringed);
        // Middles, with half of their widths.
        let mut taken: Vec<_> = markers.iter().map(|(middle, _)| (*middle, 5.0)).collect();
        for (limit, label) in &panel.limits {
            let reach = text::width(label, SMALL) / 2.0;
            taken.extend([((left_edge + 6.0 + reach, self.y.at(*limit) - 9.0), reach)]);
        }
        for ((x, y), marker) in markers.into_iter().filter(|(_, marker)| !marker.label.is_empty()) {
            let reach = text::width(&marker.label, SMALL) / 2.0 + 2.0;
            let is_free = |(x, y): &(f64, f64)| {
                let is_within = x - reach >= left_edge
                    && x + reach <= canvas.layout.width - 4.0
                    && (self.top..self.bottom - 7.0).contains(y);
                is_within
                    && panel.limits.iter().all(|(limit, _)| (y - self.y.at(*limit)).abs() >= 7.0)
                    && taken.iter().all(|((x2, y2), reach2)| (x - x2).abs() >= reach + reach2 || (y - y2).abs() >= 12.0)
            };
            let gap = if marker.shape == Shape::Ringed { 17.0 } else { 13.0 };
            let aside = reach + gap - 5.0;
            let places = [
                (x, y - gap),
                (x, y + gap),
                (x + aside, y),
                (x - aside, y),
                (x + aside, y + gap),
                (x - aside, y - gap),
                (x, y - 2.0 * gap),
                (x, y + 2.0 * gap),
            ];
            if let Some(middle) = places.into_iter().find(is_free) {
                let font = Font::new(SMALL, marker.style.colour.mixed(INK, 0.45)).anchored(Anchor::Middle).haloed();
                canvas.text(middle, &marker.label, if marker.shape == Shape::Ringed { font.bold() } else { font });
                taken.push((middle, reach));
            }
        }
    }
}
