//! Rust types of every shape that serde writes, and random values of them that favour the edges.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub trait Any {
    fn any(rng: &mut Rng) -> Self;
}

fn any<T: Any>(rng: &mut Rng) -> T {
    T::any(rng)
}

macro_rules! integers {
    ($($type:ident)*) => {$(
        impl Any for $type {
            fn any(rng: &mut Rng) -> Self {
                let choices = [Self::MIN, Self::MAX, 0, 1, rng.$type(..)];
                rng.choice(choices).unwrap()
            }
        }
    )*};
}

integers!(u8 i16 i64 u64);

impl Any for f64 {
    fn any(rng: &mut Rng) -> Self {
        let choices = [0.0, 7.0, -0.25, 2f64.powi(53), 1e21, f64::from(rng.i32(..)) / 8.0];
        rng.choice(choices).unwrap()
    }
}

impl Any for String {
    /// Most look like JSON, which is what would tempt a repair.
    fn any(rng: &mut Rng) -> Self {
        let tempting =
            ["", "7", "7.0", "true", "null", "[1]", "{}", "\"a\"", " 1 ", "\0\n\u{2028}"];
        match tempting.get(rng.usize(..14)) {
            Some(text) => (*text).into(),
            None => (0..rng.u8(..5)).map(|_| rng.char(..)).collect(),
        }
    }
}

impl<T: Any> Any for Option<T> {
    fn any(rng: &mut Rng) -> Self {
        rng.bool().then(|| any(rng))
    }
}

impl<T: Any> Any for Vec<T> {
    /// Less than one item on average, so that a recursive type ends.
    fn any(rng: &mut Rng) -> Self {
        (0..rng.choice([0, 0, 1, 2]).unwrap()).map(|_| any(rng)).collect()
    }
}

impl<A: Any, B: Any> Any for (A, B) {
    fn any(rng: &mut Rng) -> Self {
        (any(rng), any(rng))
    }
}

impl<K: Any + Ord, V: Any> Any for BTreeMap<K, V> {
    fn any(rng: &mut Rng) -> Self {
        any::<Vec<(K, V)>>(rng).into_iter().collect()
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub enum External {
    /// A variant with a description has a schema of another form.
    Described,
    Plain,
    Wrapped(Option<u8>),
    Pair(i16, String),
    Fields {
        text: Option<String>,
    },
}

impl Any for External {
    fn any(rng: &mut Rng) -> Self {
        match rng.u8(..5) {
            0 => Self::Described,
            1 => Self::Plain,
            2 => Self::Wrapped(any(rng)),
            3 => Self::Pair(any(rng), any(rng)),
            _ => Self::Fields { text: any(rng) },
        }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Internal {
    Empty,
    Sized { size: u64 },
    Wrapped(Tree),
}

impl Any for Internal {
    fn any(rng: &mut Rng) -> Self {
        match rng.u8(..3) {
            0 => Self::Empty,
            1 => Self::Sized { size: any(rng) },
            _ => Self::Wrapped(any(rng)),
        }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(tag = "tag", content = "body")]
pub enum Adjacent {
    Nothing,
    Text(String),
    Numbers(Vec<Option<f64>>),
}

impl Any for Adjacent {
    fn any(rng: &mut Rng) -> Self {
        match rng.u8(..3) {
            0 => Self::Nothing,
            1 => Self::Text(any(rng)),
            _ => Self::Numbers(any(rng)),
        }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Untagged {
    Number(i64),
    Flag(bool),
    Text(String),
    List(Vec<Untagged>),
}

impl Any for Untagged {
    fn any(rng: &mut Rng) -> Self {
        match rng.u8(..4) {
            0 => Self::Number(any(rng)),
            1 => Self::Flag(rng.bool()),
            2 => Self::Text(any(rng)),
            _ => Self::List(any(rng)),
        }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Tree {
    label: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    branches: Vec<Tree>,
}

impl Any for Tree {
    fn any(rng: &mut Rng) -> Self {
        Self { label: any(rng), branches: any(rng) }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Everything {
    wide_pair: (i64, u64),
    ratio: f64,
    letter: char,
    nothing: (),
    set: BTreeSet<u8>,
    by_name: BTreeMap<String, Option<Untagged>>,
    by_number: BTreeMap<i16, String>,
    external: Vec<Option<External>>,
    adjacent: Option<Adjacent>,
    #[serde(flatten)]
    internal: Internal,
}

impl Any for Everything {
    fn any(rng: &mut Rng) -> Self {
        Self {
            wide_pair: any(rng),
            ratio: any(rng),
            letter: rng.char(..),
            nothing: (),
            set: any::<Vec<u8>>(rng).into_iter().collect(),
            by_name: any(rng),
            by_number: any(rng),
            external: any(rng),
            adjacent: any(rng),
            internal: any(rng),
        }
    }
}
