//! One server in a host's file, and how to reach it.

use std::fmt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::document;
use super::fields::Fields;
use super::variables::{environment, resolved};
use crate::client::{Client, ClientBuilder};
use crate::error::Error;
use crate::transport::http_client::oauth::OAuth;

/// A server in a [`Config`](crate::Config). Give it to [`ClientBuilder::connect`].
///
/// Its `Debug` leaves out all that may hold a key.
#[derive(Clone)]
pub struct ServerEntry {
    place: Place,
    /// The only tools that the host may use, and those that it may not.
    included: Option<Vec<String>>,
    excluded: Vec<String>,
}

#[derive(Clone)]
enum Place {
    Child {
        program: String,
        arguments: Vec<String>,
        variables: Vec<(String, String)>,
        folder: PathBuf,
    },
    Web {
        url: String,
        is_sse: bool,
        headers: Vec<(String, String)>,
        login: Option<LoginSettings>,
    },
}

#[derive(Clone)]
struct LoginSettings {
    client_id: Option<String>,
    client_secret: Option<String>,
    redirect_url: Option<String>,
    scopes: Option<Vec<String>>,
}

impl ServerEntry {
    pub(super) fn read(fields: &Fields<'_>) -> Result<Self> {
        ensure!(fields.entry.is_object(), "it must have a `command` or a `url`");
        let kind = fields.text(&["type", "transport"])?.unwrap_or_default().to_lowercase();
        let url = fields.text(&["httpUrl", "url", "serverUrl"]);
        let has_command = fields.find(&["command"]).is_some_and(|(_, command)| command != "");
        let place = match &*kind.replace(['-', '_'], "") {
            "stdio" | "local" => read_child(fields)?,
            "" if has_command && matches!(url, Ok(Some(_))) => {
                bail!("it has both a `command` and a `url`; keep one, or give a `type`")
            }
            "" if has_command => read_child(fields)?,
            "" => read_web(fields, url?.context("it must have a `command` or a `url`")?, false)?,
            "http" | "streamablehttp" | "remote" | "sse" => {
                read_web(fields, url?.context("it has no `url`")?, kind == "sse")?
            }
            _ => bail!("its `type` is {kind:?}, and only `stdio`, `http` and `sse` are known"),
        };
        let included = fields.list(&["includeTools", "enabled_tools"])?;
        let excluded = fields.list(&["excludeTools", "disabled_tools"])?.unwrap_or_default();
        Ok(Self { place, included, excluded })
    }

    /// Whether the entry lets its host use a tool. Gemini CLI and Codex have settings for that.
    pub fn allows_tool(&self, name: &str) -> bool {
        let has = |names: &[String]| names.iter().any(|listed| listed == name);
        self.included.as_deref().is_none_or(has) && !has(&self.excluded)
    }

    /// The command that starts it, with its arguments, variables and folder, if it is a child process.
    pub fn command(&self) -> Option<Command> {
        let Place::Child { program, arguments, variables, folder } = &self.place else {
            return None;
        };
        let mut command = Command::new(program);
        command.args(arguments).envs(variables.iter().cloned()).current_dir(folder);
        Some(command)
    }

    /// Its URL, if it is reached by HTTP.
    pub fn url(&self) -> Option<&str> {
        if let Place::Web { url, .. } = &self.place { Some(url) } else { None }
    }

    /// Adds its headers and its settings for a login.
    pub(crate) fn prepare(&self, builder: ClientBuilder) -> ClientBuilder {
        let Place::Web { headers, login, .. } = self.place.clone() else { return builder };
        let builder = builder.edit_oauth(|oauth| Some(login?.apply(oauth)));
        headers.into_iter().fold(builder, |builder, (name, value)| builder.header(name, value))
    }
}

fn read_child(fields: &Fields<'_>) -> Result<Place> {
    let mut words = match fields.entry["command"].is_array() {
        true => fields.list(&["command"])?.unwrap_or_default(),
        false => Vec::from_iter(fields.text(&["command"])?),
    };
    ensure!(!words.is_empty(), "it has no `command`");
    words.extend(fields.list(&["args"])?.unwrap_or_default());
    let (workspace, mut variables) = (&fields.variables.workspace, Vec::new());
    if let Some(path) = fields.text(&["envFile"])? {
        let path = resolved(workspace, &path)?;
        let text = document::read_text(&path)
            .with_context(|| format!("cannot read {}", path.display()))?;
        let pairs = dotenvy::from_read_iter(text.as_bytes()).collect::<Result<_, _>>();
        variables =
            pairs.map_err(|_| anyhow!("{} has a line that is not NAME=VALUE", path.display()))?;
    }
    variables.extend(fields.pairs(&["env", "environment"])?);
    let folder = resolved(workspace, &fields.text(&["cwd"])?.unwrap_or_default())?;
    ensure!(folder.is_dir(), "its `cwd`, {}, is no folder", folder.display());
    Ok(Place::Child { program: words.remove(0), arguments: words, variables, folder })
}

fn read_web(fields: &Fields<'_>, url: String, is_sse: bool) -> Result<Place> {
    let mut headers = fields.pairs(&["headers", "http_headers"])?;
    for (name, variable) in fields.pairs(&["env_http_headers"])? {
        headers.push((name, environment(&variable)?));
    }
    if let Some(variable) = fields.text(&["bearer_token_env_var"])? {
        headers.push(("Authorization".into(), format!("Bearer {}", environment(&variable)?)));
    }
    let has_token = headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("authorization"));
    let oauth = fields.nested("oauth");
    let on_localhost = |port| format!("http://localhost:{port}/callback");
    let scope =
        oauth.text(&["scope"])?.map(|text| text.split_whitespace().map(String::from).collect());
    let login = LoginSettings {
        client_id: oauth.text(&["clientId", "client_id"])?,
        client_secret: oauth.text(&["clientSecret"])?,
        redirect_url: oauth
            .text(&["redirectUri"])?
            .or(oauth.text(&["callbackPort"])?.map(on_localhost)),
        scopes: scope.or(oauth.list(&["scopes"]).ok().flatten()).or(fields.list(&["scopes"])?),
    };
    let login = Some(login).filter(|_| !has_token && *oauth.entry != false);
    Ok(Place::Web { url: url.trim().into(), is_sse, headers, login })
}

impl LoginSettings {
    fn apply(self, mut oauth: OAuth) -> OAuth {
        oauth = self.client_id.into_iter().fold(oauth, OAuth::client_id);
        oauth = self.client_secret.into_iter().fold(oauth, OAuth::client_secret);
        oauth = self.redirect_url.into_iter().fold(oauth, OAuth::redirect_url);
        self.scopes.into_iter().fold(oauth, OAuth::more_scopes)
    }
}

impl ClientBuilder {
    /// Connects to a server of a host's file. That may run any command, so trust the file.
    ///
    /// If the builder has [`oauth`](Self::oauth), the entry's own settings for a login are added to it.
    pub async fn connect(self, entry: &ServerEntry) -> Result<Client, Error> {
        let builder = entry.prepare(self);
        match (&entry.place, entry.command()) {
            (Place::Web { url, is_sse: true, .. }, _) => builder.connect_sse(url).await,
            (_, Some(command)) => builder.connect_stdio(command).await,
            (_, None) => builder.connect_http(entry.url().unwrap_or_default()).await,
        }
    }
}

impl fmt::Debug for ServerEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("ServerEntry");
        if let Place::Child { program, .. } = &self.place {
            fields.field("program", program);
        }
        fields.finish_non_exhaustive()
    }
}
