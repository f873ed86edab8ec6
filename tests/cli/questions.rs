//! A server's questions, answered on stdin.

use crate::ERAS;
use crate::process::{Ran, fixture, run_typing};

async fn answer(tool: &str, revision: &str, typed: &str) -> Ran {
    run_typing(&mut fixture(&["call", tool, "--revision", revision]), typed).await
}

#[tokio::test]
async fn a_form_is_asked_field_by_field_until_each_answer_fits() {
    for revision in ERAS {
        let ran = answer("order", revision, "maybe\ny\n\nmany\n6\n2\nwarp\nfast\nyes\n\n").await;
        assert_eq!(
            ran.success(),
            "{\"count\":2,\"speed\":\"fast\",\"wrapped\":true,\"note\":null}\n"
        );
        for shown in [
            "question What shall be sent?",
            "How many to send.",
            "speed (slow | fast):",
            "at most 5",
        ] {
            assert!(ran.stderr.contains(shown), "no {shown:?} in {ran:?}");
        }
        assert_eq!(ran.stderr.matches(" invalid ").count(), 4, "{ran:?}");
    }
}

#[tokio::test]
async fn no_declines_and_the_end_of_input_dismisses() {
    for revision in ERAS {
        assert_eq!(answer("order", revision, "n\n").await.success(), "declined\n");
        assert_eq!(answer("order", revision, "").await.success(), "dismissed\n");
        assert_eq!(answer("order", revision, "y\n2\n").await.success(), "dismissed\n");
    }
}

#[tokio::test]
async fn a_link_is_shown_whole_and_needs_consent() {
    for revision in ERAS {
        let ran = answer("visit", revision, "y\n").await;
        assert_eq!(ran.success(), "Accepted(())\n");
        assert!(ran.stderr.contains("link https://example.test/in\n"), "{ran:?}");
        assert_eq!(answer("visit", revision, "no\n").await.success(), "Declined\n");
    }
}
