//! `mcp::testing`.

use mcp::testing::{Event, Tester, Transcript};
use mcp::{ErrorKind, Revision};
use serde_json::{Value, json};

use crate::fixtures::{Indexed, Report, server};

#[tokio::test]
async fn transcript_has_everything_in_order_at_every_revision() {
    for &revision in Revision::ALL {
        let tester = Tester::at(revision, server()).await;
        let call = tester.call("index", json!({"files": 2})).await;
        assert_eq!(tester.client().revision(), revision);
        assert_eq!(call.steps(), [1.0, 2.0]);
        assert_eq!(call.log_lines(), ["debug: starting", "info: file 1", "info: file 2"]);
        assert_eq!(call.notifications::<Indexed>(), [Indexed { files: 2 }]);
        assert_eq!(call.structured::<Report>(), Report { files: 2 });
        let letter = |event: &Event| match event {
            Event::Log(_) => 'l',
            Event::Progress(_) => 'p',
            _ => 'n',
        };
        assert_eq!(call.events().iter().map(letter).collect::<String>(), "llplpn");
        assert_eq!(tester.client().drops().total(), 0);
    }
}

#[tokio::test]
async fn calls_that_are_awaited_together_keep_their_own_logs() {
    let tester = Tester::new(server()).await;
    let call = |files: u32| tester.call("index", json!({"files": files}));
    let (one, three) = tokio::join!(call(1), call(3));
    assert_eq!((one.log_lines().len(), three.log_lines().len()), (2, 4));
}

#[tokio::test]
async fn builder_with_a_log_callback_keeps_its_level() {
    let tester = Tester::with(mcp::Client::builder().on_log(drop), server()).await;
    assert_eq!(tester.call("index", json!({"files": 1})).await.log_lines(), ["info: file 1"]);
}

#[tokio::test]
async fn accessors_panic_on_any_other_outcome_than_their_own() {
    let tester = Tester::new(server()).await;
    let succeeded = tester.call("index", json!({"files": 0})).await;
    let (failed, refused) = (tester.call("fail", ()).await, tester.call("absent", ()).await);
    assert_eq!(failed.failure(), "the disk is full");
    assert_eq!(failed.log_lines(), ["error: the disk is full"]);
    assert_eq!(refused.result().unwrap_err().kind(), ErrorKind::InvalidParams);
    let panics = |read: fn(&Transcript) -> Value| {
        [&succeeded, &failed, &refused].map(|call| std::panic::catch_unwind(|| read(call)).is_err())
    };
    assert_eq!(panics(|call| call.text().into()), [false, true, true]);
    assert_eq!(panics(Transcript::structured), [false, true, true]);
    assert_eq!(panics(|call| call.failure().into()), [true, false, true]);
}

#[tokio::test]
#[should_panic(expected = "the server does not start")]
async fn wrong_set_up_panics() {
    let tool =
        || mcp::Tool::new("twin", "Twin.", json!({"type": "object"}), |_, _| async { Ok("") });
    Tester::new(server().tools([tool()]).tools([tool()])).await;
}
