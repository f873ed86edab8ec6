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
        let own = match variable.strip_prefix(['?', '&']) {
            Some(keys) => {
                let before = &template[..template.len() - rest.len() + start];
                check_query(before, variable, after)?;
                keys.split(',').collect()
            }
            None => vec![variable.strip_prefix('+').unwrap_or(variable)],
        };
        for name in own {
            if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                return Err(format!(
                    "`{{{variable}}}` is not supported; write `{{name}}` for one segment, \
                     `{{+name}}` for several or `{{?a,b}}` for a query, with ASCII letters, digits \
                     and `_` in each name"
                ));
            }
            if names.contains(&name) {
                return Err(format!("this template has two variables named `{name}`; rename one"));
            }
            names.push(name);
        }
        if after.strip_prefix('{').is_some_and(|next| !next.starts_with(['?', '&'])) {
            return Err(format!(
                "nothing shows where `{{{variable}}}` ends; put a `/` or other text after it"
            ));
        }
        rest = after;
    }
    Ok(names)
}

/// Checks the place of a `{?a,b}` or `{&a,b}`, given the text around it.
fn check_query(before: &str, expression: &str, after: &str) -> Result<(), String> {
    let (operator, keys) = expression.split_at(1);
    Err(if after.starts_with("{?") || after.starts_with("{&") {
        format!("a template has one list of query variables; join them, as in `{{{operator}a,b}}`")
    } else if !after.is_empty() {
        format!("`{{{expression}}}` must end the template; move or remove `{after}`")
    } else if before.contains('#') {
        format!("a query cannot follow a fragment; remove the `#` before `{{{expression}}}`")
    } else if operator == "?" && before.ends_with('?') {
        format!("`{{{expression}}}` brings its own `?`; remove the one before it")
    } else if operator == "?" && before.contains('?') {
        format!("the query has begun already; continue it with `{{&{keys}}}`")
    } else if operator == "&" && !before.contains('?') {
        format!(
            "there is no query for `{{{expression}}}` to continue; begin one with `{{?{keys}}}`"
        )
    } else if operator == "&" && before.ends_with('&') {
        format!("`{{{expression}}}` brings its own `&`; remove the one before it")
    } else {
        return Ok(());
    })
}

#[cfg(test)]
mod tests {
    use super::variables;

    #[test]
    fn names_the_variables_in_order() {
        assert_eq!(variables("notes://{folder}/{+path}.md"), Ok(vec!["folder", "path"]));
        assert_eq!(variables("db://{table}{?a,b}"), Ok(vec!["table", "a", "b"]));
        assert_eq!(variables("db://rows?k={k}{&a}"), Ok(vec!["k", "a"]));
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
            ("n://x{#a}", "not supported"),
            ("n://{a,b}", "not supported"),
            ("n://x{?}", "not supported"),
            ("n://x{?a,}", "not supported"),
            ("n://x{?a*}", "not supported"),
            ("n://x{?+a}", "not supported"),
            ("n://{a}{?a}", "two variables"),
            ("n://x{?a}/y", "must end"),
            ("n://x{?a}{&b}", "join them"),
            ("n://x#y{?a}", "fragment"),
            ("n://x?{?a}", "its own `?`"),
            ("n://x?k=1&{&a}", "its own `&`"),
            ("n://x?k=1{?a}", "`{&a}`"),
            ("n://x{&a}", "`{?a}`"),
            ("n://{a}/{+a}", "two variables"),
            ("n://{a}{b}", "where `{a}` ends"),
        ] {
            let message = variables(template).unwrap_err();
            assert!(message.contains(flaw), "{template}: {message}");
        }
    }
}
