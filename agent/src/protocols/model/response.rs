//! The parts of a model's response, or of one event of it, that tell what the call has used.
//!
//! The providers' field names do not clash, so one type reads them all. It reads only fixed places,
//! and so never takes what the model wrote for the provider's count.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::lists::ShortList;
use crate::{limits::Tokens, protocols::metering::ReportedUsage};

/// A whole response, or one event of a stream.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ResponseMessage<'a> {
    #[serde(borrow, rename = "type")]
    kind: Option<Cow<'a, str>>,
    #[serde(borrow)]
    status: Option<&'a RawValue>,
    usage: Option<Usage>,
    /// An object in Anthropic's `message_start`, and text in an error.
    #[serde(borrow)]
    message: Option<&'a RawValue>,
    #[serde(borrow)]
    response: Option<InnerResponse<'a>>,
    /// Text in Responses, and an object in Anthropic's events.
    #[serde(borrow)]
    delta: Option<&'a RawValue>,
    #[serde(borrow)]
    choices: Option<ShortList<Choice<'a>>>,
    #[serde(borrow)]
    candidates: Option<ShortList<Candidate<'a>>>,
    #[serde(rename = "usageMetadata")]
    usage_metadata: Option<GeminiUsage>,
}

/// A response within an event of OpenAI's, or in the wrapper of Gemini Code Assist.
#[derive(Deserialize)]
struct InnerResponse<'a> {
    usage: Option<Usage>,
    #[serde(borrow)]
    candidates: Option<ShortList<Candidate<'a>>>,
    #[serde(rename = "usageMetadata")]
    usage_metadata: Option<GeminiUsage>,
}

/// The message within Anthropic's `message_start`.
#[derive(Deserialize)]
struct HasUsage {
    usage: Option<Usage>,
}

/// One of a chat completion's answers.
#[derive(Deserialize)]
struct Choice<'a> {
    #[serde(borrow)]
    delta: Option<Delta<'a>>,
    #[serde(borrow)]
    finish_reason: Option<&'a RawValue>,
}

/// What one event adds to an answer.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Delta<'a> {
    #[serde(borrow, alias = "content", alias = "partial_json", alias = "thinking")]
    text: Option<&'a RawValue>,
    #[serde(borrow)]
    reasoning_content: Option<&'a RawValue>,
    #[serde(borrow)]
    tool_calls: Option<&'a RawValue>,
}

/// One of Gemini's answers.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Candidate<'a> {
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    #[serde(borrow)]
    finish_reason: Option<&'a RawValue>,
}

/// Anthropic's and OpenAI's counts.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Usage {
    /// OpenAI counts cached tokens in this, and Anthropic does not.
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    input_tokens_details: Option<InputDetails>,

    cache_read_input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
    cache_creation: Option<CacheCreation>,
    /// Each time that Anthropic ran a model. The other fields leave some of them out.
    iterations: Option<ShortList<Box<RawValue>>>,

    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    total_tokens: Option<u64>,
    prompt_tokens_details: Option<InputDetails>,
}

/// The cached part of OpenAI's input.
#[derive(Clone, Copy, Default, Deserialize)]
struct InputDetails {
    cached_tokens: Option<u64>,
    cache_write_tokens: Option<u64>,
}

/// Anthropic's cache writes, by how long they are kept.
#[derive(Deserialize)]
struct CacheCreation {
    ephemeral_1h_input_tokens: Option<u64>,
}

/// Gemini's counts. The prompt's count includes the cached tokens.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GeminiUsage {
    prompt_token_count: u64,
    cached_content_token_count: u64,
    tool_use_prompt_token_count: u64,
    candidates_token_count: u64,
    thoughts_token_count: u64,
}

impl ResponseMessage<'_> {
    pub fn starts_response(&self) -> bool {
        self.kind() == "response.created"
    }

    pub fn ends_response(&self) -> bool {
        matches!(
            self.kind(),
            "response.completed" | "response.failed" | "response.incomplete"
        )
    }

    pub fn is_error(&self) -> bool {
        self.kind() == "error"
    }

    pub fn is_unfinished(&self) -> bool {
        let status = self.status.map(RawValue::get);
        matches!(status, Some(r#""queued""# | r#""in_progress""#))
    }

    /// Counts are totals so far, and a later event may leave out one that has not changed.
    pub fn add_to(&self, reported: &mut ReportedUsage) {
        reported.text_bytes += self.text_bytes() as u64;
        let has_finished = self.finishes_answer();
        reported.is_answer_complete |= has_finished;
        let Some(tokens) = self.tokens() else { return };
        let earlier = reported.tokens.unwrap_or_default();
        reported.tokens = Some(Tokens {
            input: tokens.input.max(earlier.input),
            cache_read: tokens.cache_read.max(earlier.cache_read),
            cache_write: tokens.cache_write.max(earlier.cache_write),
            hourly_cache_write: tokens.hourly_cache_write.max(earlier.hourly_cache_write),
            output: tokens.output.max(earlier.output),
        });
        // A chat's usage comes in an event of its own, after the last text.
        reported.is_final = has_finished || (reported.is_answer_complete && self.text_bytes() == 0);
    }

    fn kind(&self) -> &str {
        self.kind.as_deref().unwrap_or_default()
    }

    fn candidates(&self) -> impl Iterator<Item = &Candidate<'_>> {
        let inner = self.response.iter().flat_map(|inner| &inner.candidates);
        self.candidates.iter().chain(inner).flatten()
    }

    fn finishes_answer(&self) -> bool {
        let mut choices = self.choices.iter().flatten();
        let mut candidates = self.candidates();
        self.kind() == "message_delta"
            || self.ends_response()
            || choices.any(|choice| choice.finish_reason.is_some())
            || candidates.any(|candidate| candidate.finish_reason.is_some())
    }

    fn tokens(&self) -> Option<Tokens> {
        if let Some(usage) = &self.usage_metadata {
            return usage.tokens();
        }
        if let Some(usage) = &self.usage {
            return usage.tokens();
        }
        if let Some(response) = &self.response {
            return match &response.usage_metadata {
                Some(usage) => usage.tokens(),
                None => response.usage.as_ref()?.tokens(),
            };
        }
        let message: HasUsage = serde_json::from_str(self.message?.get()).ok()?;
        message.usage?.tokens()
    }

    fn text_bytes(&self) -> usize {
        let own = self.delta.map_or(0, |raw| match Delta::deserialize(raw) {
            Ok(delta) => delta.text_bytes(),
            Err(_) => inner_len(raw),
        });
        let choices = self.choices.iter().flatten();
        let choices = choices.filter_map(|choice| choice.delta.as_ref());
        let candidates = self.candidates().filter_map(|candidate| candidate.content);
        own + choices.map(Delta::text_bytes).sum::<usize>()
            + candidates.map(inner_len).sum::<usize>()
    }
}

impl Delta<'_> {
    fn text_bytes(&self) -> usize {
        let parts = [self.text, self.reasoning_content, self.tool_calls];
        parts.into_iter().flatten().map(inner_len).sum()
    }
}

/// The length of a value without its quotes or brackets.
fn inner_len(raw: &RawValue) -> usize {
    raw.get().len().saturating_sub(2)
}

impl Usage {
    fn tokens(&self) -> Option<Tokens> {
        if let Some(prompt_tokens) = self.prompt_tokens {
            // Some compatible servers count reasoning only in the total.
            let beyond_prompt = self.total_tokens.unwrap_or(0).saturating_sub(prompt_tokens);
            let output = self.completion_tokens.unwrap_or(0).max(beyond_prompt);
            return Some(openai_tokens(
                prompt_tokens,
                self.prompt_tokens_details,
                output,
            ));
        }
        if self.input_tokens_details.is_some() {
            let output = self.output_tokens?;
            return Some(openai_tokens(
                self.input_tokens?,
                self.input_tokens_details,
                output,
            ));
        }
        let iterations = self
            .iterations
            .iter()
            .flatten()
            .filter_map(|raw| Self::deserialize(&**raw).ok()?.anthropic_tokens());
        let total = iterations.reduce(|sum, more| Tokens {
            input: sum.input.saturating_add(more.input),
            cache_read: sum.cache_read.saturating_add(more.cache_read),
            cache_write: sum.cache_write.saturating_add(more.cache_write),
            hourly_cache_write: sum
                .hourly_cache_write
                .saturating_add(more.hourly_cache_write),
            output: sum.output.saturating_add(more.output),
        });
        total.or_else(|| self.anthropic_tokens())
    }

    fn anthropic_tokens(&self) -> Option<Tokens> {
        let cache_read = self.cache_read_input_tokens.unwrap_or(0);
        let cache_write = self.cache_creation_input_tokens.unwrap_or(0);
        let hourly = self.cache_creation.as_ref();
        let uncached = self.input_tokens.unwrap_or(0);
        Some(Tokens {
            input: uncached
                .saturating_add(cache_read)
                .saturating_add(cache_write),
            cache_read,
            cache_write,
            hourly_cache_write: hourly
                .and_then(|it| it.ephemeral_1h_input_tokens)
                .unwrap_or(0),
            output: self.output_tokens?,
        })
    }
}

fn openai_tokens(input: u64, details: Option<InputDetails>, output: u64) -> Tokens {
    let details = details.unwrap_or_default();
    Tokens {
        input,
        cache_read: details.cached_tokens.unwrap_or(0),
        cache_write: details.cache_write_tokens.unwrap_or(0),
        hourly_cache_write: 0,
        output,
    }
}

impl GeminiUsage {
    /// `None` for Vertex's early events, whose metadata has no counts.
    fn tokens(&self) -> Option<Tokens> {
        (self.prompt_token_count > 0).then_some(Tokens {
            input: self
                .prompt_token_count
                .saturating_add(self.tool_use_prompt_token_count),
            cache_read: self.cached_content_token_count,
            output: self
                .candidates_token_count
                .saturating_add(self.thoughts_token_count),
            ..Tokens::default()
        })
    }
}
