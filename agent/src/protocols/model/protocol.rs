//! Model APIs as a [`Protocol`].

use std::sync::Arc;

use http::HeaderName;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    api::{Api, ApiRoute},
    errors, project,
    request::ModelRequest,
    rules::{self, ModelRules},
    spec::ModelSpec,
};
use crate::{
    document::{Diagnostics, FieldPath, ValueError},
    error::{ErrorCode, ProxyError},
    protocols::{
        arguments::Fill,
        body_format::{BodyFormat, BodyReader, UnreadableBody},
        metering::MeteredCall,
        protocol::{
            AllowedQuery, Conditions, KeyContext, Protocol, ProtocolRoute, RefusalFormat,
            RefusedRequest, RouteGroup, Routes, endpoint_patterns,
        },
    },
    rules::{Target, parameters::Parameters},
};

/// The protocol behind a service's `model` key.
pub struct Model;

/// A service's model rules, on one route.
pub struct RouteRule {
    rules: Arc<ModelRules>,
    api: Api,
    /// `None` for the routes that list the models.
    route: Option<&'static ApiRoute>,
}

const OFF_THE_ROUTES: &str = "it is not a route of the host's model API";

const REQUEST: BodyFormat = BodyFormat {
    name: "model",
    content_type: "application/json",
    max_bytes: ModelRequest::MAX_BYTES,
    reader: BodyReader::ByRule,
};

impl Protocol for Model {
    const KEY: &'static str = "model";

    type Spec = ModelSpec;
    type Compiled = Arc<ModelRules>;
    type Rule = RouteRule;
    type Body = ModelRequest;

    fn compile(
        spec: &ModelSpec,
        _context: &KeyContext,
        field: &FieldPath,
        diagnostics: &mut Diagnostics,
    ) -> Arc<ModelRules> {
        spec.check(field, diagnostics);
        Arc::new(ModelRules::new(spec))
    }

    fn only_narrows(old: &ModelSpec, new: &ModelSpec) -> bool {
        rules::only_narrows(old, new)
    }

    fn merge(
        written: &mut Option<ModelSpec>,
        more: &ModelSpec,
        field: &FieldPath,
        diagnostics: &mut Diagnostics,
    ) {
        let written = written.get_or_insert_default();
        if written.api.is_some() && more.api.is_some() && written.api != more.api {
            diagnostics.add(&field.key("api"), "the preset has another API", "remove it");
        }
        if written.models.is_some() && more.models.is_some() {
            let problem = "the preset has `models` too";
            diagnostics.add(&field.key("models"), problem, "keep one list");
        }
        if written.project.is_some() && more.project.is_some() {
            let problem = "the preset has `project` too";
            diagnostics.add(&field.key("project"), problem, "remove it");
        }
        written.add(more.clone());
    }

    fn fill_preset(spec: &ModelSpec, fill: Fill) -> Option<ModelSpec> {
        Some(ModelSpec {
            project: spec.project.as_ref().and_then(|text| fill(text).pop()),
            ..spec.clone()
        })
    }

    fn rule_count(spec: &ModelSpec) -> usize {
        spec.api.map_or(0, |api| api.routes().len())
    }

    fn routes(
        rules: &Arc<ModelRules>,
        _parameters: &Parameters,
    ) -> Result<Routes<RouteRule>, ValueError> {
        let (Some(api), Some(base)) = (rules.spec.api, rules.spec.base_path()) else {
            return Err(ValueError::new("the API is not named", "add `api`"));
        };
        let group = |name: String, route, routes| RouteGroup {
            name,
            rule: RouteRule {
                rules: rules.clone(),
                api,
                route,
            },
            routes,
        };

        let mut open = Vec::new();
        for route in api.routes() {
            let path = format!("{base}{}", route.path);
            let mut routes = vec![ProtocolRoute {
                query: AllowedQuery::Names(
                    api.query_names().iter().map(ToString::to_string).collect(),
                ),
                ..ProtocolRoute::new(format!("POST {path}"), Some(&REQUEST))
            }];
            if route.has_websocket() {
                routes.push(ProtocolRoute {
                    judges_messages: true,
                    ..ProtocolRoute::new(format!("GET {path}"), None)
                });
            }
            open.push(group(format!("model {path}"), Some(route), routes));
        }
        let listings = api.listing_paths().iter();
        let listings = listings.map(|path| ProtocolRoute::new(format!("GET {base}{path}"), None));
        open.push(group("model list".into(), None, listings.collect()));

        let governed = (api.routes().iter().map(|route| &route.path))
            .chain(api.closed_paths())
            .chain(api.listing_paths())
            .flat_map(|path| endpoint_patterns(&format!("{base}{path}")));
        Ok(Routes {
            governed: governed.collect(),
            closed_code: ErrorCode::ModelRouteNotAllowed,
            caution: Some(OFF_THE_ROUTES),
            open,
        })
    }

    fn read_body(
        rule: &RouteRule,
        target: &Target,
        body: &[u8],
    ) -> Result<ModelRequest, UnreadableBody> {
        let route = rule.route.ok_or("this route takes no body")?;
        let path_model = route.model_in(target.path());
        ModelRequest::read(rule.api, route.operation, path_model.as_deref(), body)
    }

    /// A service has one `model` key, so its rules differ only in their routes.
    fn judge(rules: &[&RouteRule], body: &ModelRequest) -> Result<Conditions, ProxyError> {
        let reads_it_the_same = |rule: &&&RouteRule| {
            rule.route
                .is_some_and(|route| route.operation == body.operation)
        };
        let rule = rules.iter().find(reads_it_the_same);
        rule.ok_or(ErrorCode::ModelRouteNotAllowed)?
            .rules
            .judge(&body.asks)?;
        Ok(Conditions::default())
    }

    fn requirement(rule: &RouteRule, _format: &BodyFormat) -> String {
        let spec = &rule.rules.spec;
        let models = match &spec.models {
            Some(models) => format!("a model in [{}]", models.join(", ")),
            None => "any model".into(),
        };
        let tools: Vec<&str> = spec.provider_tools.keys().map(String::as_str).collect();
        let tools = if tools.is_empty() {
            "no provider tool".into()
        } else {
            format!("no provider tool but {}", tools.join(", "))
        };
        format!("it uses {models}, {tools}, and no unknown field")
    }

    fn removes_header(rules: &Arc<ModelRules>, name: &HeaderName) -> bool {
        rules.spec.project.is_some() && project::may_be_named_in(name)
    }

    fn metered_call(body: &ModelRequest) -> Option<&MeteredCall> {
        body.metered.as_ref()
    }

    fn to_record(body: &ModelRequest) -> Option<Value> {
        Some(json!({"model": body.for_record()}))
    }

    fn from_record(about: &Value) -> Option<ModelRequest> {
        ModelRequest::deserialize(about.get("model")?).ok()
    }

    fn refusal_format(rules: &Arc<ModelRules>) -> Option<RefusalFormat> {
        rules.spec.api.map(errors::refusal_format)
    }

    fn hint(refused: &RefusedRequest) -> Option<String> {
        let service = refused.service;
        let hint = match refused.code {
            ErrorCode::ModelNotAllowed => format!("add it to `models` of {service}"),
            ErrorCode::RequestNotAllowed if refused.detail == OFF_THE_ROUTES => format!(
                "if it is a model call under another prefix, set `model.basePath` of {service}. An \
                 `allow` rule would let it pass unjudged and uncounted"
            ),
            ErrorCode::ProviderToolNotAllowed if refused.detail.contains("confined") => {
                "have the client set the tool's `allowed_domains`".into()
            }
            ErrorCode::ProviderToolNotAllowed => format!(
                "turn the feature off in the client. Opening it in `providerTools` of {service} \
                 would let the provider carry the run's data out"
            ),
            ErrorCode::UnknownModelField if refused.detail.starts_with("the field") => format!(
                "if the provider's documentation shows that it is harmless, add it to \
                 `model.extraFields` of {service}"
            ),
            _ => return None,
        };
        Some(hint)
    }
}
