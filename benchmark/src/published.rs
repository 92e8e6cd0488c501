//! Local copies of published runs, so that everything else reads folders.

use std::env;
use std::path::PathBuf;

use anyhow::Result;
use brixbench_publish::{Endpoint, is_published, is_published_run};
use brixbench_store::files;
use tempfile::TempDir;

/// They last as long as this does.
#[derive(Default)]
pub struct Copies(Option<TempDir>);

impl Copies {
    /// Replaces each address of a run by its copy.
    pub fn of_runs(&mut self, inputs: &mut [PathBuf]) -> Result<()> {
        for input in inputs {
            let Some(uri) = input.to_str().filter(|uri| is_published(uri)).map(String::from) else { continue };
            *input = self.place_for(&uri)?.join(input.file_name().unwrap_or_default());
            block_on(brixbench_publish::fetch(&uri, &endpoint()?, input))?;
        }
        Ok(())
    }

    /// The same, and the address of a whole store becomes a folder of its runs, or of one scenario's.
    pub fn of_history(&mut self, inputs: &mut [PathBuf], scenario: Option<&str>) -> Result<()> {
        for input in &mut *inputs {
            let is_store = |uri: &&str| is_published(uri) && !is_published_run(uri);
            let Some(uri) = input.to_str().filter(is_store).map(String::from) else { continue };
            *input = self.place_for(&uri)?;
            block_on(brixbench_publish::fetch_history(&uri, scenario, &endpoint()?, input))?;
        }
        self.of_runs(inputs)
    }

    /// Named after the address, so that one given twice is seen to be the same run.
    fn place_for(&mut self, uri: &str) -> Result<PathBuf> {
        let folder = self.0.take().map_or_else(tempfile::tempdir, Ok)?;
        Ok(self.0.insert(folder).path().join(files::slug(uri)))
    }
}

fn endpoint() -> Result<Endpoint> {
    Endpoint::from_env(|name| env::var(name).ok())
}

pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}
