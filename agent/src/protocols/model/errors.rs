//! A refusal in each provider's own form, so that an agent shows it to its user.

use http::StatusCode;
use serde_json::{Value, json};

use super::api::Api;
use crate::{
    error::{ErrorBody, Refusal},
    protocols::protocol::RefusalFormat,
};

pub fn refusal_format(api: Api) -> RefusalFormat {
    RefusalFormat {
        body: match api {
            Api::Anthropic => |refusal| error_body(refusal, anthropic(refusal)),
            Api::Openai | Api::Azure => |refusal| error_body(refusal, openai(refusal)),
            Api::Gemini | Api::Vertex | Api::Codeassist => {
                |refusal| error_body(refusal, google(refusal))
            }
            Api::Bedrock => |refusal| error_body(refusal, bedrock(refusal)),
        },
        message: websocket_event,
    }
}

fn error_body(refusal: &Refusal, json: Value) -> ErrorBody {
    ErrorBody {
        status: refusal.code.status(),
        content_type: "application/json",
        bytes: format!("{json}\n").into(),
    }
}

fn message(refusal: &Refusal) -> String {
    format!("Postern ({}): {refusal}", refusal.code.code())
}

fn anthropic(refusal: &Refusal) -> Value {
    let kind = match refusal.code.status() {
        StatusCode::FORBIDDEN => "permission_error",
        StatusCode::PAYLOAD_TOO_LARGE => "request_too_large",
        StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
        status if status.is_server_error() => "api_error",
        _ => "invalid_request_error",
    };
    json!({"type": "error", "error": {"type": kind, "message": message(refusal)}})
}

fn openai(refusal: &Refusal) -> Value {
    let kind = match refusal.code.status() {
        StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
        status if status.is_server_error() => "server_error",
        _ => "invalid_request_error",
    };
    let code = refusal.code.code();
    json!({"error": {"message": message(refusal), "type": kind, "param": null, "code": code}})
}

/// The SDKs read the top-level fields, and Codex reads `status` and `error`.
fn websocket_event(refusal: &Refusal) -> String {
    let mut event = openai(refusal);
    event["type"] = "error".into();
    event["status"] = refusal.code.status().as_u16().into();
    event["code"] = refusal.code.code().into();
    event["message"] = message(refusal).into();
    event.to_string()
}

fn google(refusal: &Refusal) -> Value {
    let status = refusal.code.status();
    let name = match status {
        StatusCode::FORBIDDEN => "PERMISSION_DENIED",
        StatusCode::TOO_MANY_REQUESTS => "RESOURCE_EXHAUSTED",
        _ if status.is_server_error() => "UNAVAILABLE",
        _ => "INVALID_ARGUMENT",
    };
    json!({"error": {"code": status.as_u16(), "message": message(refusal), "status": name}})
}

fn bedrock(refusal: &Refusal) -> Value {
    let kind = match refusal.code.status() {
        StatusCode::FORBIDDEN => "AccessDeniedException",
        StatusCode::TOO_MANY_REQUESTS => "ThrottlingException",
        status if status.is_server_error() => "ServiceUnavailableException",
        _ => "ValidationException",
    };
    json!({"__type": kind, "message": message(refusal)})
}
