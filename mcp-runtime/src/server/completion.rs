//! `completion/complete`.

use super::plan::Plan;
use super::registry::Registry;
use crate::call::Origin;
use crate::error::Error;
use crate::handler::Completion;
use crate::json;
use crate::jsonrpc::Params;
use crate::wire::{List, Reply};

pub(super) fn plan(
    registry: &Registry,
    params: &mut Params<'_>,
    origin: &Origin,
) -> Result<Plan, Error> {
    let [target, argument, context] =
        ["ref", "argument", "context"].map(|name| params.take(name).unwrap_or_default());
    let definition =
        match (target["type"].as_str(), target["name"].as_str(), target["uri"].as_str()) {
            (Some("ref/prompt"), Some(name), _) => registry.named(List::Prompts, name)?,
            (Some("ref/resource"), _, Some(uri)) => registry
                .named(List::Templates, uri)
                .or_else(|_| registry.named(List::Resources, uri))?,
            _ => {
                return Err(Error::invalid_params(
                    "`ref` must name a prompt or a resource template",
                ));
            }
        };
    origin.require(&definition.scopes)?;
    let (Some(name), Some(typed)) = (argument["name"].as_str(), argument["value"].as_str()) else {
        return Err(Error::invalid_params("`argument` needs a `name` and a `value`, both strings"));
    };
    let (name, typed, others) =
        (name.to_owned(), typed.to_owned(), json::object(context["arguments"].clone()));
    Ok(Plan::work(definition.name.clone(), |ctx| async move {
        Ok(Reply::Suggestions(
            definition.complete(&name, Completion::new(typed, others, ctx)).await?,
        ))
    }))
}
