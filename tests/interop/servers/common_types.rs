//! A server whose tools give back the types that programs commonly take from other crates.
//! `common_types.json` has values for each, under the prefix of its tools.

use std::process::ExitCode;

use mcp::Server;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema)]
struct Fields<T> {
    value: T,
    present: Option<T>,
    absent: Option<T>,
    list: Vec<T>,
}

/// `time` has no schemas, but with `serde-human-readable` each of its types is a string.
#[derive(Serialize, Deserialize, JsonSchema)]
struct TimeFields {
    #[schemars(with = "String")]
    moment: time::OffsetDateTime,
    #[schemars(with = "String")]
    date: time::Date,
    #[schemars(with = "String")]
    duration: time::Duration,
    #[schemars(with = "Option<String>")]
    optional: Option<time::Date>,
    #[schemars(with = "Vec<String>")]
    list: Vec<time::Duration>,
}

/// The string of an `OffsetDateTime` is RFC 3339 only on request.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Rfc3339Fields {
    #[serde(with = "time::serde::rfc3339")]
    #[schemars(with = "String")]
    moment: time::OffsetDateTime,
    #[serde(default, with = "time::serde::rfc3339::option")]
    #[schemars(with = "Option<String>")]
    optional: Option<time::OffsetDateTime>,
}

// A parameter takes no such attributes, so it needs a type that carries them.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Moment(
    #[serde(with = "time::serde::rfc3339")]
    #[schemars(with = "String")]
    time::OffsetDateTime,
);

#[derive(Serialize, JsonSchema)]
struct Misdescribed {
    #[schemars(with = "bool")]
    value: u8,
}

/// Break the output schema, to show whether a client validates.
#[mcp::tool]
fn misdescribed() -> Misdescribed {
    Misdescribed { value: 7 }
}

macro_rules! with_tools_for {
    ($server:expr, { $($prefix:literal: $type:ty,)* }) => {
        $server$(.prefixed($prefix, |server| {
            /// Return the value.
            #[mcp::tool]
            fn alone(value: $type) -> $type {
                value
            }

            /// Return the arguments.
            #[mcp::tool]
            fn parameters(
                value: $type,
                present: Option<$type>,
                absent: Option<$type>,
                list: Vec<$type>,
            ) -> Fields<$type> {
                Fields { value, present, absent, list }
            }

            /// Return the struct.
            #[mcp::tool]
            fn fields(fields: Fields<$type>) -> Fields<$type> {
                fields
            }

            server.tools(mcp::tools![alone, parameters, fields])
        }))*
    };
}

fn main() -> ExitCode {
    let server = Server::new("common-types", "1.0.0").tools(mcp::tools![misdescribed]);
    let server = with_tools_for!(server, {
        "chrono_utc": chrono::DateTime<chrono::Utc>,
        "chrono_fixed_offset": chrono::DateTime<chrono::FixedOffset>,
        "chrono_date": chrono::NaiveDate,
        "chrono_time": chrono::NaiveTime,
        "chrono_date_time": chrono::NaiveDateTime,
        "chrono_time_delta": chrono::TimeDelta,
        "chrono_weekday": chrono::Weekday,
        "jiff_timestamp": jiff::Timestamp,
        "jiff_zoned": jiff::Zoned,
        "jiff_date": jiff::civil::Date,
        "jiff_time": jiff::civil::Time,
        "jiff_date_time": jiff::civil::DateTime,
        "jiff_span": jiff::Span,
        "jiff_signed_duration": jiff::SignedDuration,
        "time_fields": TimeFields,
        "time_rfc3339": Rfc3339Fields,
        "time_newtype": Moment,
        "uuid": uuid::Uuid,
        "url": url::Url,
        "decimal": rust_decimal::Decimal,
        "std_duration": std::time::Duration,
        "std_ip_addr": std::net::IpAddr,
    });
    server.run_cli()
}
