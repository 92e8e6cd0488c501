//! Charts as SVG and PNG. A plotting library would not tell the page where its marks are, which hovering needs.

mod canvas;
pub mod lines;
pub mod rows;
mod scale;
mod style;
mod text;

use std::sync::Arc;

use anyhow::{Context, Result};
use resvg::tiny_skia::{Pixmap, Transform};
use resvg::usvg::{Options, Tree, fontdb};

use self::canvas::{Anchor, Canvas, Font, Layout, NARROW, Picture, WIDE};
use self::lines::LineChart;
use self::rows::RowChart;
pub use self::style::Style;
use self::style::{ALERT, INK, MUTED};

const PNG_SCALE: f32 = 1.5;
/// A chart of hundreds of cases is drawn smaller instead of growing without bound.
const MAX_PNG_HEIGHT: f32 = 16_000.0;

pub struct Chart {
    title: String,
    /// The note says how to read the chart.
    note: String,
    plot: Plot,
}

pub struct Drawing {
    /// Its files have this name.
    pub name: String,
    pub title: String,
    /// The files and wide screens show this one.
    pub wide: Picture,
    pub narrow: Picture,
}

enum Plot {
    Rows(RowChart),
    Lines(LineChart),
}

impl Chart {
    /// There is no chart without a row.
    pub fn rows(title: &str, note: &str, plot: RowChart) -> Option<Self> {
        (!plot.rows.is_empty()).then(|| Self { title: title.into(), note: note.into(), plot: Plot::Rows(plot) })
    }

    /// There is no chart without a panel.
    pub fn lines(title: &str, note: &str, plot: LineChart) -> Option<Self> {
        (!plot.panels.is_empty()).then(|| Self { title: title.into(), note: note.into(), plot: Plot::Lines(plot) })
    }

    pub fn draw(&self, name: &str, notice: Option<&str>) -> Drawing {
        let [wide, narrow] = [WIDE, NARROW].map(|layout| self.picture(layout, notice));
        Drawing { name: name.into(), title: self.title.clone(), wide, narrow }
    }

    fn picture(&self, layout: Layout, notice: Option<&str>) -> Picture {
        let (mut canvas, Layout { width, margin, .. }) = (Canvas::new(layout), layout);
        let (mut y, alert) = (
            canvas.paragraph((margin, 26.0), &self.title, Font::new(17.0, INK).bold(), 3) + 3.0,
            Font::new(13.0, ALERT).bold(),
        );
        match notice {
            Some(notice) if layout == NARROW => y = canvas.paragraph((margin, y), notice, alert, 3),
            Some(notice) => canvas.text((width - margin, 26.0), notice, alert.anchored(Anchor::End)),
            None => {}
        }
        let y = canvas.paragraph((margin, y), &self.note, Font::new(12.0, MUTED), 10);
        let bottom = match &self.plot {
            Plot::Rows(chart) => chart.draw(&mut canvas, y),
            Plot::Lines(chart) => chart.draw(&mut canvas, y),
        };
        canvas.finish(&self.title, bottom + 10.0)
    }
}

impl Drawing {
    /// Each comes with its class on a page.
    pub fn pictures(&self) -> [(&str, &Picture); 2] {
        [("wide", &self.wide), ("narrow", &self.narrow)]
    }

    pub fn png(&self) -> Result<Vec<u8>> {
        let mut options = Options::default();
        for face in [dejavu::sans::regular(), dejavu::sans::bold()] {
            options.fontdb_mut().load_font_source(fontdb::Source::Binary(Arc::new(face)));
        }
        let tree = Tree::from_str(&self.wide.svg, &options)?;
        let scale = PNG_SCALE.min(MAX_PNG_HEIGHT / tree.size().height());
        let size = tree.size().to_int_size().scale_by(scale).context("the chart has no area")?;
        let mut pixels = Pixmap::new(size.width(), size.height()).context("the chart is too large")?;
        resvg::render(&tree, Transform::from_scale(scale, scale), &mut pixels.as_mut());
        Ok(pixels.encode_png()?)
    }
}
