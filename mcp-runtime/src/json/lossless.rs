//! Edits JSON text before it is parsed, where the parser would lose something that a peer means.

use std::borrow::Cow;

use serde_json::Number;

/// Whether the character after this text is escaped.
fn ends_in_escape(text: &[u8]) -> bool {
    text.iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1
}

/// Turns each half of a surrogate pair that stands alone into U+FFFD. JavaScript leaves one when
/// it cuts a text inside an emoji, and serde_json would refuse the whole message for it.
pub(crate) fn mend_surrogates(text: &[u8]) -> Cow<'_, [u8]> {
    const ESCAPE: usize = r"\ufffd".len();
    let mut mended = Cow::Borrowed(text);
    if memchr::memchr(b'\\', text).is_none() {
        return mended;
    }
    let is_half = |at: usize, digits: &[u8]| {
        matches!(text.get(at..at + ESCAPE), Some([b'\\', b'u', b'd' | b'D', digit, rest @ ..])
            if digits.contains(digit) && rest.iter().all(u8::is_ascii_hexdigit))
    };
    let (is_high, is_low) = (|at| is_half(at, b"89abAB"), |at| is_half(at, b"cdefCDEF"));
    let mut pair_end = 0;
    for at in memchr::memmem::find_iter(text, br"\u") {
        if at < pair_end || !(is_high(at) || is_low(at)) || ends_in_escape(&text[..at]) {
            continue;
        }
        if is_high(at) && is_low(at + ESCAPE) {
            pair_end = at + 2 * ESCAPE;
        } else {
            mended.to_mut()[at..at + ESCAPE].copy_from_slice(br"\ufffd");
        }
    }
    mended
}

/// Whether this is a JSON integer that takes more than 64 bits.
pub(crate) fn is_wide_integer(text: &str) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text);
    digits.starts_with(|first| matches!(first, '1'..='9'))
        && digits.bytes().all(|byte| byte.is_ascii_digit())
        && text.parse::<i64>().is_err()
        && text.parse::<u64>().is_err()
}

/// The text with each such integer in quotes, if it has any. The parser would round them.
pub(crate) fn quote_wide_integers(text: &str) -> Option<String> {
    let (mut quoted, mut copied, mut at) = (String::new(), 0, 0);
    while let Some(byte) = text.as_bytes().get(at) {
        let rest = &text.as_bytes()[at + 1..];
        let end = match byte {
            b'"' => text.len() - after_string(rest).len(),
            b'-' | b'0'..=b'9' => {
                at + 1 + rest.iter().take_while(|byte| b"0123456789+-.eE".contains(byte)).count()
            }
            _ => at + 1,
        };
        if let Some(digits) = text.get(at..end).filter(|token| is_wide_integer(token)) {
            quoted.extend([&text[copied..at], "\"", digits, "\""]);
            copied = end;
        }
        at = end;
    }
    (copied > 0).then(|| quoted + &text[copied..])
}

/// Whether a number is more than an `i64`, a `u64` or an `f64` can say, which it is only where
/// another crate has turned on `arbitrary_precision`.
pub(crate) fn has_extra_digits(number: &Number) -> bool {
    !number.is_i64()
        && !number.is_u64()
        && number.as_f64().and_then(Number::from_f64).as_ref() != Some(number)
}

/// What follows the string whose opening quote came just before this text.
pub(crate) fn after_string(mut rest: &[u8]) -> &[u8] {
    while let Some(at) = memchr::memchr(b'"', rest) {
        let is_escaped = ends_in_escape(&rest[..at]);
        rest = &rest[at + 1..];
        if !is_escaped {
            return rest;
        }
    }
    &[]
}
