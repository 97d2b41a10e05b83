//! The usage that is read from a response.

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{
    memory::MemoryAccount,
    protocols::{CallProgress, ReportedUsage, model::new_usage_reader},
};

/// The result must not depend on how the body is split.
fn read(body: &[u8]) -> ReportedUsage {
    let [whole, dribbled] = [usize::MAX, 1].map(|size| {
        let mut reader = new_usage_reader(&MemoryAccount::default());
        body.chunks(size).for_each(|chunk| reader.push_body(chunk));
        reader.finish()
    });
    assert_eq!(whole, dribbled);
    whole
}

/// Input, cache reads, cache writes and output, if the count is final.
fn final_count(body: impl AsRef<[u8]>) -> Option<[u64; 4]> {
    let usage = read(body.as_ref());
    let tokens = usage.tokens.filter(|_| usage.is_final)?;
    Some([
        tokens.input,
        tokens.cache_read,
        tokens.cache_write,
        tokens.output,
    ])
}

fn events(events: &[&str]) -> String {
    let lines = events
        .iter()
        .map(|event| format!("event: e\r\ndata: {event}\r\n\r\n"));
    lines.collect()
}

const MESSAGE_START: &str = r#"{"type": "message_start", "message": {"usage": {"input_tokens": 5, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 3, "output_tokens": 1}}}"#;
const MESSAGE_DELTA: &str = r#"{"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 9}}"#;
const TEXT_DELTA: &str =
    r#"{"type": "content_block_delta", "delta": {"type": "text_delta", "text": "hello"}}"#;
const COMPLETED: &str = r#"{"type": "response.completed", "response": {"usage": {"input_tokens": 28, "input_tokens_details": {"cached_tokens": 20}, "output_tokens": 9}}}"#;

#[test]
#[rustfmt::skip]
fn each_providers_count_is_read_with_its_cached_tokens() {
    let gemini = r#"{"candidates": [{"finishReason": "STOP"}], "usageMetadata": {"promptTokenCount": 28, "cachedContentTokenCount": 20, "candidatesTokenCount": 4, "thoughtsTokenCount": 5}}"#;
    let chat = r#"{"choices": [], "usage": {"prompt_tokens": 28, "completion_tokens": 9, "prompt_tokens_details": {"cached_tokens": 20}}}"#;
    let chat_end = r#"{"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": null}"#;
    for body in [
        events(&[COMPLETED]),
        events(&[chat_end, chat, "[DONE]"]),
        events(&[gemini]),
        events(&[&format!(r#"{{"response": {gemini}, "traceId": "t"}}"#)]),
        format!("[{{}},\n{gemini}]"),
        format!("\n {chat}"),
    ] {
        assert_eq!(final_count(&body), Some([28, 20, 0, 9]), "{body}");
    }
    assert_eq!(final_count(events(&[MESSAGE_START, TEXT_DELTA, MESSAGE_DELTA])), Some([28, 20, 3, 9]));
    let compacted = r#"{"usage": {"input_tokens": 5, "output_tokens": 1, "iterations": [{"input_tokens": 900, "output_tokens": 30}, {"input_tokens": 5, "output_tokens": 1}]}}"#;
    assert_eq!(final_count(compacted), Some([905, 0, 0, 31]));
}

#[test]
fn bedrocks_events_are_unwrapped() {
    let mut body = Vec::new();
    for event in [MESSAGE_START, MESSAGE_DELTA] {
        let payload = format!(r#"{{"bytes": "{}"}}"#, BASE64_STANDARD.encode(event));
        body.extend((payload.len() as u32 + 19).to_be_bytes());
        body.extend(3_u32.to_be_bytes());
        body.extend(format!("crc.hdr{payload}crc.").bytes());
    }
    assert_eq!(final_count(body), Some([28, 20, 3, 9]));
    assert_eq!(final_count([0; 40]), None);
}

#[test]
#[rustfmt::skip]
fn a_count_that_the_model_wrote_or_that_is_not_the_last_is_not_final() {
    for body in [
        events(&[MESSAGE_START, TEXT_DELTA]),
        events(&[MESSAGE_START, r#"{"type": "error", "error": {}}"#]),
        events(&[r#"{"choices": [{"delta": {"content": "a"}}], "usage": {"prompt_tokens": 1}}"#]),
        r#"{"content": [{"input": {"usage": {"input_tokens": 0, "output_tokens": 0}}}]}"#.into(),
        r#"{"status": "queued", "usage": {"input_tokens": 0, "output_tokens": 0}}"#.into(),
        r#"{"usage": {"input_tokens": 1, "output_tokens": 1}"#.into(),
    ] {
        assert_eq!(final_count(&body), None, "{body}");
    }
    assert_eq!(read(events(&[MESSAGE_START, TEXT_DELTA]).as_bytes()).text_bytes, 5);
}

#[test]
fn on_a_websocket_a_call_ends_only_by_its_own_events() {
    let progress = |messages: &[&str]| {
        let mut reader = new_usage_reader(&MemoryAccount::default());
        let each = messages
            .iter()
            .map(|message| reader.push_message(message.as_bytes()));
        *each.collect::<Vec<_>>().last().unwrap()
    };
    let created = r#"{"type": "response.created", "response": {"usage": null}}"#;
    let error = r#"{"type": "error", "status": 400, "message": "no"}"#;
    assert_eq!(progress(&[COMPLETED]), CallProgress::Running);
    assert_eq!(progress(&[created, COMPLETED]), CallProgress::Ended);
    assert_eq!(progress(&[error]), CallProgress::Rejected);
    assert_eq!(progress(&[created, error]), CallProgress::Ended);
}
