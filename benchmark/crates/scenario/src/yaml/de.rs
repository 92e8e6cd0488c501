//! Serde over a [`Spot`], by the type asked for and not by how the value was quoted.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use brixbench_model::text::{same_key, suggestion};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, IntoDeserializer, Visitor};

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
    /// From serde, which knows no places.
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
        Ok(self.read_seed(PhantomData)?)
    }

    fn read_seed<'de, S: DeserializeSeed<'de>>(&self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self.clone()).map_err(|error| match error {
            Error::Unplaced(message) => self.error(message).into(),
            placed => placed,
        })
    }

    fn parsed<T: FromStr>(&self, what: &str) -> Result<T, Error> {
        let parsed = self.text().ok().and_then(|text| text.trim().parse().ok());
        Ok(parsed.ok_or_else(|| self.expected(what))?)
    }
}

impl<'de> Deserializer<'de> for Spot<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.to_json().deserialize_any(visitor).map_err(de::Error::custom)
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
        visitor.visit_seq(Items(self.items().into_iter()))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(Entries { rest: self.entries()?.into_iter(), value: self })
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
        visitor.visit_map(Entries { rest: known.into_iter(), value: self })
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

struct Items<'a>(std::vec::IntoIter<Spot<'a>>);

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        self.0.next().map(|item| item.read_seed(seed)).transpose()
    }
}

struct Entries<'a> {
    rest: std::vec::IntoIter<(&'a str, Spot<'a>)>,
    value: Spot<'a>,
}

impl<'de> de::MapAccess<'de> for Entries<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        let Some((key, value)) = self.rest.next() else { return Ok(None) };
        self.value = value;
        seed.deserialize(key.into_deserializer()).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        self.value.read_seed(seed)
    }
}
