//! Reads the variables of a URI template out of a URI.

use percent_encoding::percent_decode_str;
use regex_lite::Regex;
use serde_json::Value;

use crate::Error;
use crate::json;

/// Every template is tried on a URI, so its length bounds the work that one request can ask for.
const LONGEST_URI: usize = 16 * 1024;

pub(crate) struct Template {
    pattern: Regex,
    variables: Vec<Variable>,
}

struct Variable {
    name: String,
    /// Written `{+name}`.
    spans_segments: bool,
}

impl Template {
    /// Compiles a template whose syntax the macro has checked.
    pub fn new(template: &str, _raw: &[&str]) -> Result<Self, String> {
        let (mut pattern, mut variables) = (String::from("(?s)^"), Vec::new());
        for (index, piece) in template.split(['{', '}']).enumerate() {
            if index % 2 == 0 {
                pattern += &regex_lite::escape(piece);
                continue;
            }
            let spans_segments = piece.starts_with('+');
            pattern += if spans_segments { "(.+)" } else { "([^/?#]+)" };
            variables.push(Variable { name: piece.trim_start_matches('+').into(), spans_segments });
        }
        let pattern = Regex::new(&(pattern + "$"))
            .map_err(|error| format!("the template `{template}` cannot be matched: {error}"))?;
        Ok(Self { pattern, variables })
    }

    /// The variables as an object of strings, or `None` if the URI does not fit.
    pub fn read(&self, uri: &str) -> Option<Result<Value, Error>> {
        if uri.len() > LONGEST_URI {
            return None;
        }
        let captures = self.pattern.captures(uri)?;
        let values = self.variables.iter().zip(captures.iter().skip(1).flatten());
        let members = values.map(|(variable, raw)| match variable.decode(raw.as_str()) {
            Ok(value) => Ok((variable.name.clone(), value.into())),
            Err(flaw) => Err(Error::invalid_params(format_args!(
                "`{}` in {:?} may not {flaw}",
                variable.name,
                json::excerpt(uri),
            ))),
        });
        Some(members.collect::<Result<Vec<_>, _>>().map(|members| json::object_of(members).into()))
    }
}

impl Variable {
    /// Handlers join these values to paths, so whatever could leave a folder is refused.
    fn decode(&self, raw: &str) -> Result<String, &'static str> {
        let value = percent_decode_str(raw).decode_utf8().map_err(|_| "hold invalid UTF-8")?;
        if value.contains('\0') {
            Err("hold a NUL")
        } else if value.contains('\\') {
            Err("hold a backslash")
        } else if value.split('/').any(|segment| segment == "..") {
            Err("hold a `..` segment")
        } else if value.starts_with('/') {
            Err("start with `/`")
        } else if value.contains('/') && !self.spans_segments {
            Err("hold a `/`")
        } else {
            Ok(value.into_owned())
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(template: &str, uri: &str) -> Option<Result<Value, String>> {
        Some(Template::new(template, &[]).unwrap().read(uri)?.map_err(|error| error.to_string()))
    }

    #[test]
    fn variables_are_decoded_once() {
        let found = read("notes://{folder}/{name}.md", "notes://a%20b/v1.2%252F.md");
        assert_eq!(found, Some(Ok(json!({ "folder": "a b", "name": "v1.2%2F" }))));
        assert_eq!(
            read("file:///{+path}", "file:///a/b..c"),
            Some(Ok(json!({ "path": "a/b..c" })))
        );
    }

    #[test]
    fn other_uris_do_not_fit() {
        let long = format!("n://{}.md", "a".repeat(LONGEST_URI));
        for uri in ["n://a/b.md", "n://.md", "n://aXmd", "xn://a.md", "n://a.md\n", &long] {
            assert_eq!(read("n://{name}.md", uri), None, "{uri}");
        }
    }

    #[test]
    fn values_that_could_leave_a_folder_are_refused() {
        for (template, uri, flaw) in [
            ("n://{x}", "n://%2e%2E", "`..`"),
            ("n://{x}", "n://a%2Fb", "hold a `/`"),
            ("n://{x}", "n://a%00", "NUL"),
            ("n://{x}", "n://a%5Cb", "backslash"),
            ("n://{x}", "n://%ff", "UTF-8"),
            ("n://{+x}", "n://a/../b", "`..`"),
            ("n://{+x}", "n:///a", "start with"),
        ] {
            let refusal = read(template, uri).unwrap().unwrap_err();
            assert!(refusal.contains(flaw), "{uri}: {refusal}");
        }
    }
}
