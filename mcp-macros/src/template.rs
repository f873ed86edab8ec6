//! The syntax of a resource's URI or URI template.

/// The names of the variables, or what is wrong.
pub fn variables(template: &str) -> Result<Vec<&str>, String> {
    let is_scheme = |scheme: &str| {
        scheme.starts_with(|c: char| c.is_ascii_alphabetic())
            && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
    };
    if !template.split_once(':').is_some_and(|(scheme, _)| is_scheme(scheme)) {
        return Err("a URI starts with a scheme, as in \"notes://today\"".into());
    }
    if let Some(illegal) = template.chars().find(|c| c.is_whitespace() || c.is_control()) {
        return Err(format!("a URI cannot hold {illegal:?}; remove it, or percent-encode it"));
    }
    let (mut names, mut rest) = (Vec::new(), template);
    while let Some(start) = rest.find(['{', '}']) {
        let Some(inside) = rest[start..].strip_prefix('{') else {
            return Err(
                "this template has a `}` without a `{`; write a variable as `{name}`".into()
            );
        };
        let Some((variable, after)) =
            inside.split_once('}').filter(|(name, _)| !name.contains('{'))
        else {
            return Err(
                "this template has a `{` without a `}`; write a variable as `{name}`".into()
            );
        };
        let name = variable.strip_prefix('+').unwrap_or(variable);
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err(format!(
                "`{{{variable}}}` is not supported; write `{{name}}` for one segment or `{{+name}}` \
                 for several, with ASCII letters, digits and `_` in the name"
            ));
        }
        if names.contains(&name) {
            return Err(format!("this template has two variables named `{name}`; rename one"));
        }
        if after.starts_with('{') {
            return Err(format!(
                "nothing shows where `{{{variable}}}` ends; put a `/` or other text after it"
            ));
        }
        names.push(name);
        rest = after;
    }
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::variables;

    #[test]
    fn names_the_variables_in_order() {
        assert_eq!(variables("notes://{folder}/{+path}.md"), Ok(vec!["folder", "path"]));
        assert_eq!(variables("urn:today"), Ok(vec![]));
    }

    #[test]
    fn says_what_is_malformed() {
        for (template, flaw) in [
            ("notes/{a}", "scheme"),
            ("n://a b", "cannot hold"),
            ("n://{a", "without a `}`"),
            ("n://{a/{b}", "without a `}`"),
            ("n://a}", "without a `{`"),
            ("n://{}", "not supported"),
            ("n://x{?a}", "not supported"),
            ("n://{a}/{+a}", "two variables"),
            ("n://{a}{b}", "where `{a}` ends"),
        ] {
            let message = variables(template).unwrap_err();
            assert!(message.contains(flaw), "{template}: {message}");
        }
    }
}
