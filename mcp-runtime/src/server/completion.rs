//! `completion/complete`.

use super::filter::View;
use super::plan::Plan;
use crate::error::Error;
use crate::handler::Completion;
use crate::json;
use crate::jsonrpc::Params;
use crate::wire::{List, Reply};

pub(super) fn plan(view: &View<'_>, params: &mut Params<'_>) -> Result<Plan, Error> {
    let [target, argument, context] =
        ["ref", "argument", "context"].map(|name| params.take(name).unwrap_or_default());
    let definition =
        match (target["type"].as_str(), target["name"].as_str(), target["uri"].as_str()) {
            (Some("ref/prompt"), Some(name), _) => view.named(List::Prompts, name)?,
            (Some("ref/resource"), _, Some(uri)) => {
                view.named(List::Templates, uri).or_else(|_| view.named(List::Resources, uri))?
            }
            _ => {
                return Err(Error::invalid_params(
                    "`ref` must name a prompt or a resource template",
                ));
            }
        };
    view.origin.require(&definition.scopes)?;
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
