//! HTML pages. Each is one file that loads nothing, and all share one template.

mod comparison;
mod provenance;
pub mod run;

use anyhow::Result;
use askama::Template;

use crate::chart::Drawing;
use crate::conclusion::Conclusion;
use crate::format;
use crate::grid::Grid;

pub const SIMULATION_CAVEAT: &str = "These numbers come from a timing model, and say nothing about real hardware.";

/// A longer table shows this many rows at first, and after them those that have gone wrong. `page.css` has the number too.
const FIRST_ROWS: usize = 12;
/// A taller chart is folded away.
const MOST_OPEN_HEIGHT: f64 = 1100.0;

#[derive(Template)]
#[template(path = "page.html")]
pub struct Page {
    pub title: String,
    pub subtitle: String,
    pub simulation_notice: Option<String>,
    pub conclusion: Option<Conclusion>,
    /// Those without blocks are left out.
    pub sections: Vec<(&'static str, Vec<Block>)>,
}

#[derive(Template)]
#[template(path = "block.html")]
pub enum Block {
    Heading(String),
    Text(String),
    Table(Grid),
    /// Blocks that stand side by side where there is room.
    Beside(Vec<Block>),
    /// Blocks that are folded away under a heading.
    Folded(String, Vec<Block>),
    Chart(Drawing),
    Code(String),
    /// A text and the relative address that it leads to.
    Link(String, String),
}

impl Page {
    pub fn html(&self) -> Result<String> {
        Ok(format::printable(&self.render()?) + "\n")
    }
}

impl Block {
    /// A table without rows is left out.
    pub fn table(grid: Grid) -> Option<Self> {
        (!grid.rows.is_empty()).then_some(Self::Table(grid))
    }

    fn chart(drawing: Drawing) -> Self {
        if drawing.wide.height > MOST_OPEN_HEIGHT { Self::folded_chart(drawing) } else { Self::Chart(drawing) }
    }

    fn folded_chart(drawing: Drawing) -> Self {
        Self::Folded(drawing.title.clone(), vec![Self::Chart(drawing)])
    }

    fn headed(heading: &str, blocks: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut blocks = blocks.into_iter().peekable();
        blocks.peek().is_some().then(|| Self::Heading(heading.into())).into_iter().chain(blocks).collect()
    }

    /// A heading without blocks is left out.
    fn folded(heading: &str, blocks: impl IntoIterator<Item = Self>) -> Option<Self> {
        let blocks: Vec<_> = blocks.into_iter().collect();
        (!blocks.is_empty()).then(|| Self::Folded(heading.into(), blocks))
    }
}
