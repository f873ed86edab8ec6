//! Any value of a Rust type reaches a tool unchanged, and comes back fitting the output schema.

use std::collections::BTreeMap;

use fastrand::Rng;
use mcp::{Server, Tool};
use serde::Serialize;
use serde_json::{Value, json};

use crate::specimens::{Adjacent, Any, Everything, External, Internal, Tree, Untagged};
use crate::support::{ERAS, Peer};

/// `tools` holds one strict tool, `echo`, that returns its argument `value`.
async fn check<T: Any + Serialize>(tools: fn() -> Vec<Tool>) {
    for (revision, seeds) in ERAS.into_iter().zip([0..200, 200..400]) {
        let mut peer = Peer::connect(Server::new("echo", "1.0.0").tools(tools()), revision).await;
        let schema = peer.tool("echo").await["outputSchema"].take();
        let validator = jsonschema::draft202012::new(&schema).unwrap();
        let is_wrapped = schema["required"] == json!(["result"]);
        assert!(!validator.is_valid(&json!({"result": 0.5})), "{schema} accepts anything");
        for seed in seeds {
            let value = json!(T::any(&mut Rng::with_seed(seed)));
            let called = peer.call("echo", json!({"value": value})).await;
            let result = &called.result()["structuredContent"];
            let returned: &Value = if is_wrapped { &result["result"] } else { result };
            assert!(!called.is_error(), "seed {seed}: {value} got {}", called.response);
            assert_eq!(*returned, value, "seed {seed}");
            if let Err(error) = validator.validate(result) {
                panic!("seed {seed}: {error}\n{schema}");
            }
        }
    }
}

macro_rules! round_trips {
    ($($test:ident: $type:ty,)*) => {$(
        #[tokio::test]
        async fn $test() {
            /// Give it back.
            #[mcp::tool(strict)]
            async fn echo(value: $type) -> $type {
                value
            }
            check::<$type>(|| mcp::tools![echo]).await;
        }
    )*};
}

round_trips! {
    struct_of_every_shape: Everything,
    recursive_struct: Tree,
    externally_tagged_enum: External,
    internally_tagged_enum: Internal,
    adjacently_tagged_enum: Adjacent,
    recursive_untagged_enum: Untagged,
    list_of_tuples: Vec<(String, Option<u64>)>,
    map_of_lists: BTreeMap<String, Vec<Option<Tree>>>,
}
