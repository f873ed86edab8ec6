//! Reads the bytes that a peer has sent as text.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;

use crate::error::Error;

pub(super) fn decode(text: Option<&str>) -> Result<Vec<u8>, Error> {
    let text = text.ok_or_else(|| Error::protocol("it is not binary"))?;
    STANDARD_PAD_INDIFFERENT.decode(text).map_err(|error| {
        let cause = if text.starts_with("data:") {
            "it is a `data:` URL".into()
        } else if text.contains(char::is_whitespace) {
            "it has line breaks or spaces".into()
        } else if text.contains(['-', '_']) {
            "it uses the URL-safe alphabet".into()
        } else {
            error.to_string()
        };
        Error::protocol(format!("its data is not standard base64: {cause}"))
    })
}
