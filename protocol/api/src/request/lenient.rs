//! Takes what a person may write for a value: a choice in any letter case, and a number or a
//! boolean in quotes. Only the type that is asked for decides, so text stays text.

use std::fmt;

use serde::de::{
    DeserializeSeed, Deserializer, EnumAccess, Error, IntoDeserializer, MapAccess, SeqAccess,
    Unexpected, Visitor,
};

/// Wraps the deserializer of a self-describing format, and in turn all that it hands out.
pub struct Lenient<T, const YAML: bool>(T);

impl<D> Lenient<D, false> {
    pub fn new(deserializer: D) -> Self {
        Self(deserializer)
    }
}

impl<D> Lenient<D, true> {
    /// In YAML a list has no value at all when each of its lines is commented out. In a request,
    /// `null` must not empty a list.
    pub fn yaml(deserializer: D) -> Self {
        Self(deserializer)
    }
}

/// The visitor of an enum, and then the seed and the visitor of its variant's name.
struct Choice<T> {
    inner: T,
    names: &'static [&'static str],
}

/// The visitor of a list in YAML.
struct List<V>(V);

/// The visitor of a number or a boolean.
struct Scalar<V>(V, Kind);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Boolean,
    Integer,
    Float,
}

macro_rules! scalars {
    ($kind:ident: $($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
            self.0.deserialize_any(Scalar(visitor, Kind::$kind))
        }
    )*};
}

macro_rules! leaves {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
            self.0.$method(visitor)
        }
    )*};
}

macro_rules! containers {
    ($($method:ident($($name:ident: $kind:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(
            self,
            $($name: $kind,)*
            visitor: V,
        ) -> Result<V::Value, D::Error> {
            self.0.$method($($name,)* Lenient::<_, YAML>(visitor))
        }
    )*};
}

impl<'de, D: Deserializer<'de>, const YAML: bool> Deserializer<'de> for Lenient<D, YAML> {
    type Error = D::Error;

    scalars! { Boolean: deserialize_bool }
    scalars! { Float: deserialize_f32 deserialize_f64 }
    scalars! {
        Integer:
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64
    }

    leaves! {
        deserialize_any deserialize_ignored_any deserialize_identifier deserialize_unit
        deserialize_char deserialize_str deserialize_string deserialize_bytes deserialize_byte_buf
    }

    containers! {
        deserialize_option()
        deserialize_map()
        deserialize_tuple(length: usize)
        deserialize_unit_struct(name: &'static str)
        deserialize_newtype_struct(name: &'static str)
        deserialize_tuple_struct(name: &'static str, length: usize)
        deserialize_struct(name: &'static str, fields: &'static [&'static str])
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        match YAML {
            true => self.0.deserialize_option(List(visitor)),
            false => self.0.deserialize_seq(Lenient::<_, YAML>(visitor)),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        names: &'static [&'static str],
        inner: V,
    ) -> Result<V::Value, D::Error> {
        self.0
            .deserialize_enum(name, names, Choice { inner, names })
    }
}

impl<'de, V: Visitor<'de>, const YAML: bool> Visitor<'de> for Lenient<V, YAML> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.expecting(f)
    }

    fn visit_unit<E: Error>(self) -> Result<V::Value, E> {
        self.0.visit_unit()
    }

    fn visit_none<E: Error>(self) -> Result<V::Value, E> {
        self.0.visit_none()
    }

    fn visit_some<D: Deserializer<'de>>(self, value: D) -> Result<V::Value, D::Error> {
        self.0.visit_some(Lenient::<_, YAML>(value))
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, value: D) -> Result<V::Value, D::Error> {
        self.0.visit_newtype_struct(Lenient::<_, YAML>(value))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<V::Value, A::Error> {
        self.0.visit_seq(Lenient::<_, YAML>(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<V::Value, A::Error> {
        self.0.visit_map(Lenient::<_, YAML>(entries))
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for List<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.expecting(f)
    }

    fn visit_none<E: Error>(self) -> Result<V::Value, E> {
        self.0.visit_seq(Vec::<()>::new().into_deserializer())
    }

    fn visit_some<D: Deserializer<'de>>(self, items: D) -> Result<V::Value, D::Error> {
        items.deserialize_seq(Lenient::<_, true>(self.0))
    }
}

impl<'de, S: DeserializeSeed<'de>, const YAML: bool> DeserializeSeed<'de> for Lenient<S, YAML> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<S::Value, D::Error> {
        self.0.deserialize(Lenient::<_, YAML>(value))
    }
}

impl<'de, A: SeqAccess<'de>, const YAML: bool> SeqAccess<'de> for Lenient<A, YAML> {
    type Error = A::Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.0.next_element_seed(Lenient::<_, YAML>(seed))
    }
}

impl<'de, A: MapAccess<'de>, const YAML: bool> MapAccess<'de> for Lenient<A, YAML> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.0.next_key_seed(seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.0.next_value_seed(Lenient::<_, YAML>(seed))
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Choice<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "one of {}", self.names.join(", "))
    }

    fn visit_enum<A: EnumAccess<'de>>(self, inner: A) -> Result<V::Value, A::Error> {
        let names = self.names;
        self.inner.visit_enum(Choice { inner, names })
    }
}

impl<'de, A: EnumAccess<'de>> EnumAccess<'de> for Choice<A> {
    type Error = A::Error;
    type Variant = A::Variant;

    fn variant_seed<S: DeserializeSeed<'de>>(
        self,
        inner: S,
    ) -> Result<(S::Value, A::Variant), A::Error> {
        let names = self.names;
        self.inner.variant_seed(Choice { inner, names })
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Choice<S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, name: D) -> Result<S::Value, D::Error> {
        let written: String = serde::Deserialize::deserialize(name)?;
        let mut alike = (self.names.iter()).filter(|it| it.eq_ignore_ascii_case(written.trim()));
        let name = match (alike.next(), alike.next()) {
            (Some(only), None) => *only,
            _ => written.as_str(),
        };
        self.inner.deserialize(name.into_deserializer())
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Scalar<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.1 {
            Kind::Boolean => "true or false",
            Kind::Integer => "a whole number in plain digits, like 1000",
            Kind::Float => "a number, like 1.5",
        })
    }

    fn visit_unit<E: Error>(self) -> Result<V::Value, E> {
        Err(E::invalid_type(Unexpected::Other("no value"), &self))
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<V::Value, E> {
        self.0.visit_bool(value)
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<V::Value, E> {
        self.0.visit_i64(value)
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<V::Value, E> {
        self.0.visit_u64(value)
    }

    /// Not even a whole one is an integer, since `1.000` may have meant a thousand.
    fn visit_f64<E: Error>(self, value: f64) -> Result<V::Value, E> {
        if self.1 != Kind::Float {
            return Err(E::invalid_type(Unexpected::Float(value), &self));
        }
        self.0.visit_f64(value)
    }

    /// JSON's grammar has no `010` and no `1,000`, each of which can be read in two ways.
    fn visit_str<E: Error>(self, text: &str) -> Result<V::Value, E> {
        use serde_json::Value;
        match text.to_ascii_lowercase().parse() {
            Ok(Value::Bool(value)) => self.0.visit_bool(value),
            Ok(Value::Number(number)) if let Some(it) = number.as_u64() => self.0.visit_u64(it),
            Ok(Value::Number(number)) if let Some(it) = number.as_i64() => self.0.visit_i64(it),
            Ok(Value::Number(number)) if let Some(it) = number.as_f64() => self.visit_f64(it),
            _ => Err(E::invalid_type(Unexpected::Str(text), &self)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU16;

    use serde::Deserialize;
    use serde_json::{Value, json};

    use super::*;

    #[derive(Debug, PartialEq, Deserialize)]
    enum Unit {
        Mb,
        MB,
        Block,
    }

    #[derive(Debug, Default, PartialEq, Deserialize)]
    #[serde(default)]
    struct Sample {
        count: Option<NonZeroU16>,
        on: bool,
        text: String,
        units: Vec<Unit>,
    }

    fn read(value: Value) -> serde_json::Result<Sample> {
        Sample::deserialize(Lenient::new(value))
    }

    #[test]
    fn the_type_that_is_asked_for_decides() {
        let written = json!({"count": " 7", "on": "TRUE", "text": "7", "units": ["bLOCK", "MB"]});
        let expected = Sample {
            count: NonZeroU16::new(7),
            on: true,
            text: "7".to_owned(),
            units: vec![Unit::Block, Unit::MB],
        };
        assert_eq!(read(written).unwrap(), expected);
    }

    #[test]
    fn what_has_two_readings_or_none_is_refused() {
        for count in [
            "010", "1,000", "1.000", "0x10", "", "0", "-1", "65536", "true",
        ] {
            assert!(read(json!({"count": count})).is_err(), "{count}");
        }
        assert!(read(json!({"count": "65535"})).is_ok());
        assert!(read(json!({"on": "1"})).is_err());
        assert!(read(json!({"units": ["mb"]})).is_err());
    }

    #[test]
    fn only_in_yaml_is_a_list_without_a_value_empty() {
        let blank = json!({"units": null});
        let from_yaml = Sample::deserialize(Lenient::yaml(&blank));
        assert_eq!(from_yaml.unwrap(), Sample::default());
        assert!(read(blank).is_err());
    }
}
