//! SVG elements, and the places where a pointer finds values.

use askama::filters::{Html, escape};
use serde::Serialize;

use super::style::{Colour, Style};
use super::text;
use crate::format;

/// A chart is laid out twice, since one that is only scaled down cannot be read on a phone.
#[derive(Clone, Copy, PartialEq)]
pub struct Layout {
    pub width: f64,
    pub margin: f64,
    /// The room for the labels of a vertical axis.
    pub axis_room: f64,
}

pub const WIDE: Layout = Layout { width: 1100.0, margin: 20.0, axis_room: 70.0 };
pub const NARROW: Layout = Layout { width: 370.0, margin: 10.0, axis_room: 50.0 };

pub type Point = (f64, f64);

pub struct Picture {
    pub height: f64,
    pub svg: String,
    /// This JSON tells the page's script where the values are.
    pub hover: String,
}

#[derive(Clone, Copy)]
pub enum Anchor {
    Start,
    Middle,
    End,
}

#[derive(Clone, Copy)]
pub struct Font {
    size: f64,
    colour: Colour,
    is_bold: bool,
    has_halo: bool,
    anchor: Anchor,
}

impl Font {
    pub const fn new(size: f64, colour: Colour) -> Self {
        Self { size, colour, is_bold: false, has_halo: false, anchor: Anchor::Start }
    }

    pub const fn bold(self) -> Self {
        Self { is_bold: true, ..self }
    }

    /// With a white rim, to stay legible over lines.
    pub const fn haloed(self) -> Self {
        Self { has_halo: true, ..self }
    }

    pub const fn anchored(self, anchor: Anchor) -> Self {
        Self { anchor, ..self }
    }
}

#[derive(Clone, Copy)]
pub struct Pen {
    pub colour: Colour,
    pub width: f64,
    pub dashes: &'static str,
}

impl Pen {
    pub const fn solid(colour: Colour, width: f64) -> Self {
        Self { colour, width, dashes: "none" }
    }
}

/// The marks of one series or row.
#[derive(Serialize)]
struct Hover {
    group: usize,
    label: String,
    /// Left, right, height, and what to show.
    spots: Vec<(i32, i32, i32, String)>,
}

pub struct Canvas {
    pub layout: Layout,
    body: String,
    hover: Vec<Hover>,
}

fn escaped(text: &str) -> String {
    let Ok(escaped) = escape(format::one_line(text), Html);
    escaped.to_string()
}

impl Canvas {
    pub fn new(layout: Layout) -> Self {
        Self { layout, body: String::new(), hover: Vec::new() }
    }

    /// Writes the text in lines that fit, and returns the place of the next one.
    pub fn paragraph(&mut self, (x, mut y): Point, text: &str, font: Font, max_lines: usize) -> f64 {
        // Bold letters are wider.
        let size = if font.is_bold { 1.12 * font.size } else { font.size };
        for line in text::wrap(text, size, self.layout.width - self.layout.margin - x, max_lines) {
            self.text((x, y), &line, font);
            y += font.size + 4.0;
        }
        y
    }

    /// `y` is the middle of the text, not its baseline.
    pub fn text(&mut self, (x, y): Point, text: &str, font: Font) {
        let Font { size, colour, .. } = font;
        let anchor = match font.anchor {
            Anchor::Start => "",
            Anchor::Middle => r#" text-anchor="middle""#,
            Anchor::End => r#" text-anchor="end""#,
        };
        let weight = if font.is_bold { r#" font-weight="bold""# } else { "" };
        let halo = if font.has_halo { r##" stroke="#fff" stroke-width="3" paint-order="stroke""## } else { "" };
        let (y, text) = (y + size * 0.35, escaped(text));
        self.add(format!(
            r#"<text x="{x:.1}" y="{y:.1}" font-size="{size}" fill="{colour}"{anchor}{weight}{halo}>{text}</text>"#
        ));
    }

    /// Lines over the same ground are shorter as one element.
    pub fn lines<'a>(&mut self, lines: impl IntoIterator<Item = &'a [Point]>, Pen { colour, width, dashes }: Pen) {
        let polyline =
            |points: &[Point]| points.iter().map(|(x, y)| format!("{x:.1} {y:.1}")).collect::<Vec<_>>().join(" ");
        let path: String = lines.into_iter().map(|points| format!("M{}", polyline(points))).collect();
        if !path.is_empty() {
            self.add(format!(
                r#"<path d="{path}" stroke="{colour}" stroke-width="{width}" stroke-dasharray="{dashes}"/>"#
            ));
        }
    }

    pub fn line(&mut self, from: Point, to: Point, pen: Pen) {
        self.lines([&[from, to][..]], pen);
    }

    /// Takes opposite corners, in either order.
    pub fn rect(&mut self, (x0, y0): Point, (x1, y1): Point, fill: Colour, outline: Option<Colour>) {
        let outline = outline.map_or(String::new(), |colour| format!(r#" stroke="{colour}""#));
        self.add(format!(r#"<path d="M{x0:.1} {y0:.1}H{x1:.1}V{y1:.1}H{x0:.1}Z" fill="{fill}"{outline}/>"#));
    }

    pub fn dot(&mut self, (x, y): Point, radius: f64, fill: Colour) {
        self.add(format!(r#"<circle cx="{x:.1}" cy="{y:.1}" r="{radius}" fill="{fill}"/>"#));
    }

    pub fn ring(&mut self, (x, y): Point, radius: f64, colour: Colour) {
        self.add(format!(r#"<circle cx="{x:.1}" cy="{y:.1}" r="{radius}" stroke="{colour}" stroke-width="2"/>"#));
    }

    pub fn cross(&mut self, (x, y): Point, colour: Colour) {
        let strokes = [[(x - 5.0, y - 5.0), (x + 5.0, y + 5.0)], [(x - 5.0, y + 5.0), (x + 5.0, y - 5.0)]];
        self.lines(strokes.iter().map(|stroke| &stroke[..]), Pen::solid(colour, 2.5));
    }

    /// Draws the marks of one series or row. The page dims the other groups while the pointer is on one.
    pub fn group(&mut self, style: Style, label: &str, draw: impl FnOnce(&mut Self)) {
        self.hover.push(Hover { group: style.id, label: format::one_line(label), spots: Vec::new() });
        self.add(format!(r#"<g data-group="{}">"#, style.id));
        draw(self);
        self.add("</g>".into());
    }

    /// Shows `value` when the pointer is near the stretch from `left` to `right`, as part of the open group.
    pub fn spot(&mut self, (left, right): (f64, f64), y: f64, value: String) {
        if let Some(hover) = self.hover.last_mut() {
            hover.spots.push((left as i32, right as i32, y as i32, value));
        }
    }

    fn add(&mut self, element: String) {
        self.body += &element;
        self.body.push('\n');
    }

    pub fn finish(mut self, title: &str, height: f64) -> Picture {
        let width = self.layout.width;
        let (label, height, body) = (escaped(title), height.ceil(), self.body);
        let svg = format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
             viewBox=\"0 0 {width} {height}\" role=\"img\" aria-label=\"{label}\" fill=\"none\" \
             stroke-linejoin=\"round\" font-family=\"DejaVu Sans, Verdana, sans-serif\">\n\
             <rect width=\"{width}\" height=\"{height}\" fill=\"#fff\"/>\n{body}</svg>\n"
        );
        self.hover.retain(|hover| !hover.spots.is_empty());
        // It goes into a script element, which a `<` could end.
        let hover = serde_json::json!(self.hover).to_string().replace('<', "\\u003c");
        Picture { height, svg, hover }
    }
}
