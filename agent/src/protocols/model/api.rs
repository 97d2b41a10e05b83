//! The model APIs that Postern reads, and the routes of each.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::shapes::{ANTHROPIC, Format, GEMINI, OPENAI};

/// The API that a host speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    Anthropic,
    Openai,
    Gemini,
    Bedrock,
    Vertex,
    Azure,
    Codeassist,
}

/// What a request asks of a model, which says how its body is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Operation {
    Messages,
    CountMessages,
    Responses,
    CountResponses,
    Chat,
    Embeddings,
    Moderations,
    GenerateContent,
    CountContent,
    EmbedContent,
    GenerateWrappedContent,
    CountWrappedContent,
}

/// A route that takes content. Its method is POST.
pub struct ApiRoute {
    /// Below the API's base path. A `*` stands for the model's name.
    pub path: &'static str,
    pub operation: Operation,
}

const fn route(path: &'static str, operation: Operation) -> ApiRoute {
    ApiRoute { path, operation }
}

const ANTHROPIC_ROUTES: &[ApiRoute] = &[
    route("/messages", Operation::Messages),
    route("/messages/count_tokens", Operation::CountMessages),
];

const OPENAI_ROUTES: &[ApiRoute] = &[
    route("/chat/completions", Operation::Chat),
    route("/embeddings", Operation::Embeddings),
    route("/moderations", Operation::Moderations),
    route("/responses", Operation::Responses),
    route("/responses/compact", Operation::Responses),
    route("/responses/input_tokens", Operation::CountResponses),
];

const GEMINI_ROUTES: &[ApiRoute] = &[
    route("/models/*:batchEmbedContents", Operation::EmbedContent),
    route("/models/*:countTokens", Operation::CountContent),
    route("/models/*:embedContent", Operation::EmbedContent),
    route("/models/*:generateContent", Operation::GenerateContent),
    route(
        "/models/*:streamGenerateContent",
        Operation::GenerateContent,
    ),
];

/// A model's ARN has an encoded slash, which only a pattern that has one matches.
const BEDROCK_ROUTES: &[ApiRoute] = &[
    route("/model/*/invoke", Operation::Messages),
    route("/model/*/invoke-with-response-stream", Operation::Messages),
    route("/model/*%2F*/invoke", Operation::Messages),
    route(
        "/model/*%2F*/invoke-with-response-stream",
        Operation::Messages,
    ),
];

/// The first route that matches is the one that counts.
const VERTEX_ROUTES: &[ApiRoute] = &[
    route("/endpoints/openapi/chat/completions", Operation::Chat),
    route(
        "/publishers/anthropic/models/count-tokens:rawPredict",
        Operation::CountMessages,
    ),
    route(
        "/publishers/anthropic/models/*:rawPredict",
        Operation::Messages,
    ),
    route(
        "/publishers/anthropic/models/*:streamRawPredict",
        Operation::Messages,
    ),
    route(
        "/publishers/google/models/*:countTokens",
        Operation::CountContent,
    ),
    route(
        "/publishers/google/models/*:generateContent",
        Operation::GenerateContent,
    ),
    route(
        "/publishers/google/models/*:streamGenerateContent",
        Operation::GenerateContent,
    ),
];

const AZURE_ROUTES: &[ApiRoute] = &[
    route("/deployments/*/chat/completions", Operation::Chat),
    route("/deployments/*/embeddings", Operation::Embeddings),
    route("/responses", Operation::Responses),
    route("/v1/chat/completions", Operation::Chat),
    route("/v1/embeddings", Operation::Embeddings),
    route("/v1/responses", Operation::Responses),
    route("/v1/responses/compact", Operation::Responses),
];

/// Gemini Code Assist, which serves Gemini CLI under a Google login. It wraps Gemini's format.
const CODE_ASSIST_ROUTES: &[ApiRoute] = &[
    route("/v1internal:countTokens", Operation::CountWrappedContent),
    route(
        "/v1internal:generateContent",
        Operation::GenerateWrappedContent,
    ),
    route(
        "/v1internal:streamGenerateContent",
        Operation::GenerateWrappedContent,
    ),
];

impl Api {
    /// `None` for Vertex. Its path names a project, and another's project could log the prompts.
    pub fn default_base_path(self) -> Option<&'static str> {
        match self {
            Self::Anthropic | Self::Openai => Some("/v1"),
            Self::Gemini => Some("/v1beta"),
            Self::Bedrock | Self::Codeassist => Some(""),
            Self::Azure => Some("/openai"),
            Self::Vertex => None,
        }
    }

    pub fn routes(self) -> &'static [ApiRoute] {
        match self {
            Self::Anthropic => ANTHROPIC_ROUTES,
            Self::Openai => OPENAI_ROUTES,
            Self::Gemini => GEMINI_ROUTES,
            Self::Bedrock => BEDROCK_ROUTES,
            Self::Vertex => VERTEX_ROUTES,
            Self::Azure => AZURE_ROUTES,
            Self::Codeassist => CODE_ASSIST_ROUTES,
        }
    }

    /// The paths, besides those of its routes, at and below which no `allow` rule has a say. They
    /// take model requests in forms that cannot be judged.
    pub fn closed_paths(self) -> &'static [&'static str] {
        match self {
            Self::Anthropic => &["/complete"],
            Self::Openai => &["/alpha", "/batches", "/completions", "/realtime"],
            Self::Gemini => &["/cachedContents", "/interactions", "/models/*:*"],
            Self::Bedrock => &["/async-invoke", "/model"],
            Self::Vertex => &["/batchPredictionJobs", "/cachedContents", "/publishers"],
            Self::Azure => &["/batches", "/deployments", "/v1/batches", "/v1/realtime"],
            Self::Codeassist => &["/v1internal:completeCode", "/v1internal:generateC*"],
        }
    }

    /// The paths that list the models, for a GET.
    pub fn listing_paths(self) -> &'static [&'static str] {
        match self {
            Self::Anthropic | Self::Openai | Self::Gemini => &["/models", "/models/*"],
            Self::Azure => &["/models", "/v1/models"],
            Self::Bedrock | Self::Vertex | Self::Codeassist => &[],
        }
    }

    /// The query parameters that its SDKs send with a call. Google's `alt` has other values, under
    /// which the usage could not be read.
    pub fn query_names(self) -> &'static [&'static str] {
        match self {
            Self::Anthropic => &["beta"],
            Self::Gemini | Self::Vertex | Self::Codeassist => &["alt=json", "alt=sse", "beta"],
            Self::Azure | Self::Openai => &["api-version"],
            Self::Bedrock => &[],
        }
    }

    /// The provider's prefix in LiteLLM's price file.
    pub fn price_prefix(self) -> &'static str {
        match self {
            Self::Anthropic => "anthropic",
            Self::Openai => "openai",
            Self::Gemini | Self::Codeassist => "gemini",
            Self::Bedrock => "bedrock",
            Self::Vertex => "vertex_ai",
            Self::Azure => "azure",
        }
    }

    /// Whether closing a stream is known to stop the model, and the bill.
    pub fn stops_when_cut(self) -> bool {
        matches!(self, Self::Anthropic | Self::Openai | Self::Azure)
    }
}

impl Operation {
    /// Its format, and the name of its body's shape there.
    pub fn shape(self) -> (&'static Format, &'static str) {
        match self {
            Self::Messages | Self::CountMessages => (&ANTHROPIC, "request"),
            Self::Responses | Self::CountResponses => (&OPENAI, "responses"),
            Self::Chat => (&OPENAI, "chat"),
            Self::Embeddings => (&OPENAI, "embeddings"),
            Self::Moderations => (&OPENAI, "moderations"),
            Self::GenerateContent | Self::CountContent => (&GEMINI, "request"),
            Self::EmbedContent => (&GEMINI, "embeddings"),
            Self::GenerateWrappedContent | Self::CountWrappedContent => (&GEMINI, "wrapper"),
        }
    }

    pub fn is_free(self) -> bool {
        matches!(
            self,
            Self::CountMessages
                | Self::CountResponses
                | Self::CountContent
                | Self::CountWrappedContent
                | Self::Moderations
        )
    }

    pub fn is_embedding(self) -> bool {
        matches!(self, Self::Embeddings | Self::EmbedContent)
    }
}

impl ApiRoute {
    /// The model that a request's path names, where the path matches this route.
    pub fn model_in(&self, path: &str) -> Option<String> {
        let mut segments = self.path.rsplit('/').zip(path.rsplit('/'));
        let (pattern, segment) = segments.find(|(pattern, _)| pattern.contains('*'))?;
        let (_, suffix) = pattern.rsplit_once('*')?;
        let encoded = segment.strip_suffix(suffix)?;
        let model = percent_encoding::percent_decode_str(encoded).decode_utf8_lossy();
        Some(model.into_owned())
    }

    /// Whether a WebSocket at the same path takes the same requests.
    pub fn has_websocket(&self) -> bool {
        self.path.ends_with("/responses")
    }
}
