//! Order and equality as JSON Schema has them, where `1` is `1.0`.

use std::cmp::Ordering;

use serde_json::{Number, Value};

pub(super) fn compare(left: &Number, right: &Number) -> Ordering {
    match (whole(left), whole(right)) {
        (Some(left), Some(right)) => left.cmp(&right),
        _ => left.as_f64().partial_cmp(&right.as_f64()).unwrap_or(Ordering::Equal),
    }
}

fn whole(number: &Number) -> Option<i128> {
    let float =
        || number.as_f64().filter(|n| n.fract() == 0.0 && n.abs() < 1e38).map(|n| n as i128);
    number.as_i128().or_else(float)
}

pub(crate) fn same(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Number(left), Value::Number(right)) => compare(left, right).is_eq(),
        (Value::Array(_), Value::Array(_)) | (Value::Object(_), Value::Object(_)) => {
            canonical(left) == canonical(right)
        }
        _ => left == right,
    }
}

/// Text that is equal for equal values, whatever the order of keys or the spelling of numbers.
pub(crate) fn canonical(value: &Value) -> String {
    match value {
        Value::Number(n) => whole(n).map_or_else(|| format!("{:?}", n.as_f64()), |n| n.to_string()),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(canonical).collect::<Vec<_>>().join(","))
        }
        Value::Object(members) => {
            let mut members: Vec<_> =
                members.iter().map(|(k, v)| format!("{k:?}:{}", canonical(v))).collect();
            members.sort_unstable();
            format!("{{{}}}", members.join(","))
        }
        other => other.to_string(),
    }
}
