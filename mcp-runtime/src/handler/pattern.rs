//! The regular expressions by which a URI fits a template.

use percent_encoding::percent_encode_byte;

use super::uri::{self, Likeness, Parts};

/// Captures each variable of `head`, and then the query's pairs. `operator` is the `?` or `&` of the
/// expression that followed `head` in the template.
///
/// Unless it is exact, the pattern is for a URI that went through [`uri::encoded`].
pub(super) fn of(head: &str, operator: Option<char>, likeness: Likeness) -> String {
    let mut pattern =
        Pattern { text: "(?s)^".into(), likeness, has_query: operator.is_some(), in_query: false };
    if likeness == Likeness::Exact {
        pattern.add(head, false, "");
    } else {
        pattern.add_parts(&Parts::of(head), head);
    }
    if let Some(operator) = operator {
        pattern.text += &format!("(?:[{operator}]([^#]*))?");
    }
    pattern.text + "$"
}

struct Pattern {
    text: String,
    likeness: Likeness,
    has_query: bool,
    /// Whether a literal `?` has been added.
    in_query: bool,
}

impl Pattern {
    fn add_parts(&mut self, parts: &Parts<'_>, whole: &str) {
        self.text += &format!("(?i:{})", regex_lite::escape(parts.scheme));
        self.add(parts.before_host, false, "");
        // If the template spells out the default port, a variable before it may not take another.
        let after_host = &whole[parts.scheme.len() + parts.before_host.len() + parts.host.len()..];
        let ends = if after_host.starts_with(':') { ":" } else { "" };
        self.add(parts.host, parts.ignores_host_case(self.likeness), ends);
        let has_port = parts.host.rsplit(']').next().is_some_and(|end| end.contains(':'));
        if let Some(port) = parts.default_port.filter(|_| !has_port) {
            self.text += &format!("(?::(?:{port})?)?");
        }
        if parts.is_web_root() {
            self.text += "/?";
        } else {
            self.add(parts.path, false, "");
        }
        self.add(parts.after_path, false, "");
    }

    /// `ends` are further characters that no variable of this text takes.
    fn add(&mut self, text: &str, ignores_case: bool, ends: &str) {
        for (index, piece) in text.split(['{', '}']).enumerate() {
            if index % 2 == 1 {
                self.add_variable(piece.starts_with('+'), ends);
                continue;
            }
            self.in_query |= piece.contains('?');
            self.text += if ignores_case { "(?i:" } else { "(?:" };
            if self.likeness == Likeness::Exact {
                self.text += &regex_lite::escape(piece);
            } else {
                self.add_literal(piece, index > 0);
            }
            self.text += ")";
        }
    }

    fn add_variable(&mut self, spans_segments: bool, ends: &str) {
        let segment = if spans_segments { "" } else { "/?#" };
        let query = match (self.has_query, self.in_query) {
            (false, _) => "",
            (true, false) => "?",
            (true, true) => "&",
        };
        self.text += &match (self.likeness, [ends, segment, query].concat()) {
            (Likeness::Exact, ends) if ends.is_empty() => "(.+)".into(),
            (Likeness::Exact, ends) => format!("([^{ends}]+)"),
            // A value may not end in the middle of an escape.
            (_, ends) => format!("((?:[^%{ends}]|%..)+)"),
        };
    }

    fn add_literal(&mut self, literal: &str, mut ends_variable: bool) {
        for (byte, is_encoded) in uri::bytes(literal) {
            let plain = regex_lite::escape(&char::from(byte).to_string());
            let encoded = percent_encode_byte(byte);
            ends_variable &= is_encoded || !uri::is_delimiter(byte);
            // Encoding is how a client keeps a `-` inside the value of `{a}` in `{a}-{b}`.
            if uri::is_unreserved(byte) && !ends_variable {
                self.text += &format!("(?:{plain}|{encoded})");
            } else if !is_encoded && (uri::is_unreserved(byte) || uri::is_delimiter(byte)) {
                self.text += &plain;
            } else {
                self.text += encoded;
            }
        }
    }
}
