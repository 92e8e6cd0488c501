//! `Price:` and a case's `price:`.

use anyhow::Result;
use brixbench_model::joined;
use serde_json::Value;

use crate::format::PriceKeys;
use crate::yaml::Spot;

/// Dollars for one GPU and one hour.
#[derive(Clone, Debug, serde::Serialize)]
pub enum Price {
    Flat(f64),
    /// By a part of the GPU type's name.
    ByType(Vec<(String, f64)>),
}

pub fn read(keys: Option<&PriceKeys>, spot: &Spot) -> Result<Option<Price>> {
    let spot = spot.key("gpuHour");
    let dollars = |value: &Value, spot: &Spot| {
        let dollars = value.as_f64().filter(|dollars| *dollars > 0.0 && dollars.is_finite());
        dollars.ok_or_else(|| spot.error("a price is a number over 0, such as 2.50, without quotes or a currency sign"))
    };
    let price = |keys: &PriceKeys| match &keys.gpu_hour {
        Value::Object(types) if !types.is_empty() => {
            let of_type = |(name, value): (&String, _)| Ok((name.clone(), dollars(value, &spot.key(name))?));
            types.iter().map(of_type).collect::<Result<_>>().map(Price::ByType)
        }
        value => dollars(value, &spot).map(Price::Flat),
    };
    keys.map(price).transpose()
}

impl Price {
    /// The longest name that stands in the type as whole words: `A10` prices `NVIDIA-A10`, and not `NVIDIA-A100`.
    /// The error says why there is none.
    pub fn of(&self, gpu_type: Option<&str>) -> Result<f64, String> {
        let types = match self {
            Self::Flat(dollars) => return Ok(*dollars),
            Self::ByType(types) => types,
        };
        let gpu_type = gpu_type.ok_or("the price is by GPU type, and this case's is not known; give it a `price`")?;
        let words = |name: &str| format!(" {} ", name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), " "));
        let fitting = types.iter().filter(|(name, _)| words(gpu_type).contains(&words(name)));
        fitting.max_by_key(|(name, _)| name.len()).map(|(_, dollars)| *dollars).ok_or_else(|| {
            let names: Vec<_> = types.iter().map(|(name, _)| name).collect();
            format!("the GPU type {gpu_type} has no price; there is one for {}", joined(&names, ", "))
        })
    }
}
