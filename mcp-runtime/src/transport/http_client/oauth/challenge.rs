//! What a server's `WWW-Authenticate` header asks for.

use http_auth::ChallengeParser;

use crate::transport::http_client::settings::Challenge;

#[derive(Default)]
pub(super) struct Demand {
    pub resource_metadata: Option<String>,
    pub scopes: Vec<String>,
    /// The token is good, and is not enough.
    pub lacks_scope: bool,
}

impl Demand {
    /// A header that breaks the grammar counts as far as it could be read.
    pub fn of(challenge: &Challenge) -> Self {
        let mut all = ChallengeParser::new(&challenge.header).map_while(Result::ok);
        let bearer = all.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"));
        let parameter = |name: &str| {
            let mut parameters = bearer.iter().flat_map(|bearer| &bearer.params);
            parameters
                .find(|(key, _)| key.eq_ignore_ascii_case(name))
                .map(|(_, value)| value.to_unescaped())
        };
        Self {
            resource_metadata: parameter("resource_metadata"),
            scopes: parameter("scope")
                .unwrap_or_default()
                .split_whitespace()
                .map(String::from)
                .collect(),
            lacks_scope: parameter("error").is_some_and(|error| error == "insufficient_scope"),
        }
    }
}
