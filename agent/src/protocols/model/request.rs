//! A model request once it has been read, and what it may cost.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    api::{Api, Operation},
    contents::{ANY_MODEL, Asks, Contents, ToolUse},
    project,
    usage::new_usage_reader,
    walk,
};
use crate::protocols::{body_format::UnreadableBody, metering::MeteredCall};

/// Fewer than most text has, so that an estimate errs on the high side.
const BYTES_PER_TOKEN: u64 = 3;
/// About what the largest image costs.
const TOKENS_PER_FILE: u64 = 1600;
/// No tokenizer makes more than a token of a byte. This is for what a provider adds to a prompt,
/// such as its own description of a client's tool.
const MAX_ADDED_TOKENS: u64 = 8192;
const MAX_RECORD_BYTES: usize = 4096;

/// All that a decision and a budget need of a model request.
#[derive(Serialize, Deserialize)]
pub struct ModelRequest {
    pub operation: Operation,
    #[serde(flatten)]
    pub asks: Asks,
    /// `None` for a call that is free, and for one that was read back from a log.
    #[serde(skip)]
    pub metered: Option<MeteredCall>,
}

impl ModelRequest {
    /// The largest request that Anthropic takes.
    pub const MAX_BYTES: usize = 32 << 20;

    /// `path_model` is the model that the request's path names, if it names one.
    pub fn read(
        api: Api,
        operation: Operation,
        path_model: Option<&str>,
        body: &[u8],
    ) -> Result<Self, UnreadableBody> {
        let json = str::from_utf8(body).map_err(|_| "it is not UTF-8")?;
        let (format, shape) = operation.shape();
        let root = format.named(shape).ok_or("its format is unknown")?;
        let mut contents = walk::read(format, root, json)?;
        list_models(&mut contents, api, operation, path_model)?;
        if api == Api::Codeassist {
            project::check_unambiguous(&contents.asks, operation)?;
        }
        if contents
            .asks
            .models
            .iter()
            .any(|model| searches_the_web(model))
        {
            contents.is_open_ended = true;
            contents.add_tool(ToolUse::new("web_search", None))?;
        }
        let is_metered = !operation.is_free();
        Ok(Self {
            operation,
            metered: is_metered.then(|| metered_call(&contents, api, operation, body.len() as u64)),
            asks: contents.asks,
        })
    }

    /// What a record says of it. Of asks that are too many, that is too little to replay.
    pub fn for_record(&self) -> Value {
        let whole = json!(self);
        if whole.to_string().len() <= MAX_RECORD_BYTES {
            return whole;
        }
        json!({"models": self.asks.models.first().as_slice()})
    }
}

/// Puts every model that may serve the call into its asks, with the main one first.
fn list_models(
    contents: &mut Contents,
    api: Api,
    operation: Operation,
    path_model: Option<&str>,
) -> Result<(), UnreadableBody> {
    let has_prefix = matches!(api, Api::Gemini | Api::Codeassist);
    let in_body = std::mem::take(&mut contents.asks.models);
    for model in path_model
        .into_iter()
        .chain(in_body.iter().map(String::as_str))
    {
        let short_name = model.strip_prefix("models/").filter(|_| has_prefix);
        contents.add_model(short_name.unwrap_or(model))?;
    }
    if contents.asks.models.is_empty() && !operation.is_free() {
        contents.add_model(ANY_MODEL)?;
    }
    if contents.uses_tool("image_generation") && contents.other_models.is_empty() {
        contents.add_model(ANY_MODEL)?;
    }
    for model in std::mem::take(&mut contents.other_models) {
        contents.add_model(&model)?;
    }
    Ok(())
}

/// Some models search with no tool: OpenAI's `-search-` and `-deep-research` models, Perplexity's
/// Sonar, Groq's Compound, and OpenRouter's `:online` variants.
fn searches_the_web(model: &str) -> bool {
    let model = model.to_ascii_lowercase();
    let mut words = model.split(['-', '/', ':', '.', '@', '_']);
    words.any(|word| {
        matches!(
            word,
            "search" | "research" | "sonar" | "compound" | "online"
        )
    })
}

fn metered_call(contents: &Contents, api: Api, operation: Operation, bytes: u64) -> MeteredCall {
    let text_bytes = bytes.saturating_sub(contents.image_bytes);
    let is_all_text = contents.files == 0 && !contents.has_stored_input;
    let max_output = if operation.is_embedding() {
        Some(0)
    } else {
        contents.max_output.filter(|limit| *limit != u64::MAX)
    };
    let mut price_options = contents.price_options.clone();
    // Gemini's image models answer with images unless the request asks for text alone.
    let is_gemini = matches!(
        operation,
        Operation::GenerateContent | Operation::GenerateWrappedContent
    );
    if is_gemini && !price_options.contains("text") {
        price_options.insert("image".into());
    }
    MeteredCall {
        provider: api.price_prefix(),
        models: contents.asks.models.clone(),
        price_options: price_options.into_iter().collect(),
        estimated_input: text_bytes.div_ceil(BYTES_PER_TOKEN) + contents.files * TOKENS_PER_FILE,
        max_input: is_all_text.then_some(bytes + MAX_ADDED_TOKENS),
        max_output,
        choices: contents.choices.unwrap_or(1).max(1),
        // A field that the policy admits by name may raise any limit.
        is_open_ended: contents.is_open_ended || !contents.asks.unknown_fields.is_empty(),
        has_stored_input: contents.has_stored_input,
        stops_when_cut: contents.is_streamed
            && api.stops_when_cut()
            && !contents.uses_tool("background"),
        new_reader: new_usage_reader,
    }
}
