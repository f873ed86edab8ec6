//! Reads the key of an object as a map's key type. As in serde_json, a number or a boolean is
//! spelt out in the string.

use serde::de::value::BorrowedStrDeserializer;
use serde::de::{Deserializer, Error, Unexpected, Visitor};

use super::misfit::Misfit;

pub(super) struct Key<'a>(pub &'a str);

impl Key<'_> {
    /// Rust would also parse `+1`, `007` and `inf`, which serde_json refuses.
    fn parsed<T: std::str::FromStr>(&self) -> Option<T> {
        let is_json = serde_json::from_str::<serde::de::IgnoredAny>(self.0).is_ok();
        self.0.parse().ok().filter(|_| is_json)
    }
}

macro_rules! spelt_out {
    ($($($method:ident)* => $visit:ident;)*) => {$($(
        fn $method<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Misfit> {
            match self.parsed() {
                Some(value) => visitor.$visit(value),
                None => Err(Misfit::invalid_value(Unexpected::Str(self.0), &visitor)),
            }
        }
    )*)*};
}

impl<'a> Deserializer<'a> for Key<'a> {
    type Error = Misfit;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Misfit> {
        visitor.visit_borrowed_str(self.0)
    }

    spelt_out! {
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 => visit_i64;
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 => visit_u64;
        deserialize_f32 deserialize_f64 => visit_f64;
        deserialize_i128 => visit_i128;
        deserialize_u128 => visit_u128;
        deserialize_bool => visit_bool;
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Misfit> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Misfit> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Misfit> {
        visitor.visit_enum(BorrowedStrDeserializer::new(self.0))
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>>
        char str string bytes byte_buf unit unit_struct seq tuple tuple_struct map struct
        identifier ignored_any
    }
}
