//! Serde over a [`Spot`], by the type asked for and not by how the value was quoted.

use std::fmt;
use std::str::FromStr;

use brixbench_model::text::{same_key, suggestion};
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, Deserializer, IntoDeserializer, Visitor};

use super::Spot;

/// The words for true and false, in YAML and in the environment alike.
pub fn boolean(text: &str) -> Option<bool> {
    match text.trim().to_lowercase().as_str() {
        "1" | "t" | "true" | "on" | "yes" | "y" => Some(true),
        "0" | "f" | "false" | "off" | "no" | "n" => Some(false),
        _ => None,
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Serde knows no places, so the struct that is being read adds its own.
    #[error("{0}")]
    Unplaced(String),
    #[error(transparent)]
    Placed(#[from] anyhow::Error),
}

impl de::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::Unplaced(message.to_string())
    }

    fn missing_field(field: &'static str) -> Self {
        Self::Unplaced(format!("the key `{field}` is missing"))
    }

    fn duplicate_field(field: &'static str) -> Self {
        Self::Unplaced(format!("the key `{field}` stands twice, in different spellings"))
    }
}

impl Spot<'_> {
    /// Reads a type leniently: keys and choices in any case, quoted numbers, `yes` and `no`.
    pub fn read<T: DeserializeOwned>(&self) -> anyhow::Result<T> {
        Ok(T::deserialize(self.clone())?)
    }

    fn parsed<T: FromStr>(&self, what: &str) -> Result<T, Error> {
        let parsed = self.text().ok().and_then(|text| text.trim().parse().ok());
        Ok(parsed.ok_or_else(|| self.expected(what))?)
    }
}

impl<'de> Deserializer<'de> for Spot<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.to_json().deserialize_any(visitor).map_err(|error| self.error(error).into())
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bool(self.text().ok().and_then(boolean).ok_or_else(|| self.expected("true or false"))?)
    }

    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_u32(self.parsed("a whole number")?)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        const NUMBER: &str = "a number such as 0.5";
        let number: f64 = self.parsed(NUMBER)?;
        if number.is_finite() { visitor.visit_f64(number) } else { Err(self.expected(NUMBER).into()) }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str(self.text()?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(SeqDeserializer::new(self.items().into_iter()))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(MapDeserializer::new(self.entries()?.into_iter()))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let mut known = Vec::new();
        for (key, value) in self.entries()? {
            match fields.iter().find(|field| same_key(field, key)) {
                Some(field) => known.push((*field, value)),
                None if self.ignores(key, &value) => {}
                None => return Err(value.error(format!("unknown key{}", suggestion(key, fields))).into()),
            }
        }
        visitor.visit_map(MapDeserializer::new(known.into_iter())).map_err(|error| match error {
            Error::Unplaced(message) => self.error(message).into(),
            placed => placed,
        })
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let text = self.text()?;
        match variants.iter().find(|variant| same_key(variant, text)) {
            Some(variant) => visitor.visit_enum(variant.into_deserializer()),
            None => Err(self.error(format!("unknown value `{text}`{}", suggestion(text, variants))).into()),
        }
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u64 f32 char str bytes byte_buf unit unit_struct newtype_struct tuple tuple_struct
        identifier ignored_any
    }
}

impl IntoDeserializer<'_, Error> for Spot<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
