//! `capacity.fewest`, which needs a case for each count of replicas.

use anyhow::Result;
use brixbench_model::SweepPoint;

use crate::Overrides;
use crate::format::CapacityKeys;
use crate::matrix::Point;
use crate::plan::Case;
use crate::yaml::{self, Spot};

const MOST_REPLICAS: u32 = 256;

pub struct Counts {
    /// Such as `variables.REPLICAS`.
    key: String,
    /// Each count from `min` to `max`, as if it were written in the scenario.
    values: Vec<yaml::File>,
}

impl Counts {
    pub fn read(keys: Option<&CapacityKeys>, spot: &Spot, set: &Overrides) -> Result<Option<Self>> {
        let Some(keys) = keys.filter(|keys| keys.fewest.is_some() || keys.min.is_some() || keys.max.is_some()) else {
            return Ok(None);
        };
        let key = keys.fewest.as_deref().map(str::trim).filter(|key| key.starts_with("variables."));
        let key = key.ok_or_else(|| {
            spot.key("fewest").expected("the variable that sets the replicas, as in variables.REPLICAS")
        })?;
        if set.entries().any(|(other, _)| other == key) {
            return Err(spot.key("fewest").error("the search chooses this variable, so --set cannot"));
        }
        let (min, max) = (keys.min.unwrap_or(1), keys.max.unwrap_or(0));
        if min == 0 || max <= min || max > MOST_REPLICAS {
            return Err(
                spot.error(format!("give a `min` of at least 1, and a higher `max` of at most {MOST_REPLICAS}"))
            );
        }
        let value = |count: u32| yaml::File::of_flag(spot.file(), spot.key("fewest").line(), key, &count.to_string());
        Ok(Some(Self { key: key.into(), values: (min..=max).map(value).collect::<Result<_>>()? }))
    }

    /// Gives the case at its least count, with all counts as its sizes.
    pub fn case<'a>(
        &'a self,
        name: &str,
        point: &Point<'a>,
        spot: &Spot,
        mut case_at: impl FnMut(&Point<'a>) -> Result<Case>,
    ) -> Result<Case> {
        if point.sets(&self.key) {
            return Err(spot.key("fewest").error("the search chooses this variable, so the matrix cannot"));
        }
        let sweep = Some(SweepPoint { case: name.into(), values: point.values() }).filter(|it| !it.values.is_empty());
        let mut sizes = Vec::new();
        for file in &self.values {
            let case = case_at(&point.with_replicas(&self.key, file.only_document()?.key(&self.key))?)?;
            sizes.push(Case { name: format!("{name}{}", point.suffix()), sweep: sweep.clone(), ..case });
        }
        if sizes[0].engines_key == sizes[1].engines_key {
            return Err(spot.key("fewest").error("the engines are the same whatever this variable is"));
        }
        let least = sizes[0].clone();
        Ok(Case { sizes, ..least })
    }
}
