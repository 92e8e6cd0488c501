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

pub use self::canvas::Drawing;
use self::canvas::{Anchor, Canvas, Font, MARGIN, WIDTH};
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
        let mut canvas = Canvas::default();
        canvas.text((MARGIN, 26.0), &self.title, Font::new(17.0, INK).bold());
        if let Some(notice) = notice {
            canvas.text((WIDTH - MARGIN, 26.0), notice, Font::new(13.0, ALERT).bold().anchored(Anchor::End));
        }
        let mut y = 50.0;
        for line in text::wrap(&self.note, 12.0, WIDTH - 2.0 * MARGIN, 3) {
            canvas.text((MARGIN, y), &line, Font::new(12.0, MUTED));
            y += 16.0;
        }
        let bottom = match &self.plot {
            Plot::Rows(chart) => chart.draw(&mut canvas, y),
            Plot::Lines(chart) => chart.draw(&mut canvas, y),
        };
        canvas.finish(name, &self.title, bottom + MARGIN / 2.0)
    }
}

impl Drawing {
    pub fn png(&self) -> Result<Vec<u8>> {
        let mut options = Options::default();
        for face in [dejavu::sans::regular(), dejavu::sans::bold()] {
            options.fontdb_mut().load_font_source(fontdb::Source::Binary(Arc::new(face)));
        }
        let tree = Tree::from_str(&self.svg, &options)?;
        let scale = PNG_SCALE.min(MAX_PNG_HEIGHT / tree.size().height());
        let size = tree.size().to_int_size().scale_by(scale).context("the figure has no area")?;
        let mut pixels = Pixmap::new(size.width(), size.height()).context("the figure is too large")?;
        resvg::render(&tree, Transform::from_scale(scale, scale), &mut pixels.as_mut());
        Ok(pixels.encode_png()?)
    }
}
