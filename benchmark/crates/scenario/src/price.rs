//! `Price:` and a case's `price:`.

use anyhow::Result;
pub use brixbench_model::Price;
use serde_json::Value;

use crate::format::PriceKeys;
use crate::yaml::Spot;

pub fn read(keys: Option<&PriceKeys>, spot: &Spot) -> Result<Option<Price>> {
    let spot = spot.key("gpuHour");
    let dollars = |value: &Value, spot: &Spot| {
        let dollars = value
            .as_f64()
            .or_else(|| value.as_str()?.trim().parse().ok())
            .filter(|dollars| *dollars > 0.0 && dollars.is_finite());
        dollars.ok_or_else(|| spot.error("a price is a number over 0, such as 2.50, without a currency sign"))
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
