//! HTML pages. Each is one file that loads nothing, and all share one template.

pub mod backends;
mod comparison;
pub mod history;
mod provenance;
pub mod run;
pub mod trend;

use anyhow::Result;
use askama::Template;

use crate::chart::Drawing;
use crate::conclusion::Conclusion;
use crate::format;
use crate::grid::Grid;

pub const SIMULATION_CAVEAT: &str = "These numbers come from a timing model, and say nothing about real hardware.";

#[derive(Template)]
#[template(path = "page.html")]
struct Page {
    title: String,
    subtitle: String,
    simulation_notice: Option<String>,
    conclusion: Option<Conclusion>,
    /// Those without blocks are left out.
    sections: Vec<(&'static str, Vec<Block>)>,
}

#[derive(Template)]
#[template(path = "block.html")]
enum Block {
    Heading(String),
    Text(String),
    Table(Grid),
    /// Blocks that stand side by side where there is room.
    Beside(Vec<Block>),
    /// Blocks that are folded away under a heading.
    Folded(String, Vec<Block>),
    Figure(Drawing),
    Code(String),
}

impl Page {
    fn html(&self) -> Result<String> {
        Ok(format::printable(&self.render()?) + "\n")
    }
}

impl Block {
    fn table_unless_empty(grid: Grid) -> Option<Self> {
        (!grid.rows.is_empty()).then_some(Self::Table(grid))
    }

    fn folded_unless_empty(heading: &str, blocks: impl IntoIterator<Item = Self>) -> Option<Self> {
        let blocks: Vec<_> = blocks.into_iter().collect();
        (!blocks.is_empty()).then(|| Self::Folded(heading.into(), blocks))
    }
}
