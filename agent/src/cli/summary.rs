//! A run's summary in words, for the end of `postern run` and for `postern audit summary`.

use std::io::Read;

use anyhow::{Context, Result};

use super::hints::Hints;
use crate::audit::{
    ChangedFiles, Opened,
    summary::{ModelTotals, Problem, PushResult, PushedRef, RunSummary},
};

/// The most lines for each kind of fact.
const MAX_LINES_OF_A_KIND: usize = 5;
/// Each of these is for the user to read, so more are shown.
const MAX_CHANGED_FILE_LINES: usize = 10;

/// Reads the summary from a log, and adds the hints.
pub fn read_summary(log: impl Read) -> Result<RunSummary> {
    let mut summary = RunSummary::read(log).context("cannot read the log")?;
    if !summary.refusals.is_empty()
        && let Some(hints) = Hints::from_start_record(&summary.start)
    {
        for problem in &mut summary.refusals {
            problem.hint = hints.hint(&problem.first);
        }
    }
    Ok(summary)
}

/// Empty if nothing worth telling happened. The lines hold the run's own text, unescaped.
pub fn summary_lines(summary: &RunSummary) -> Vec<String> {
    let mut lines = Vec::new();
    lines.extend(ending_line(summary.ending.as_deref()));
    let pushes = summary.pushes.iter().map(push_line);
    lines.extend(first_lines(pushes, "pushed ref(s)"));
    for (kind, opened) in [
        ("pull request", &summary.pull_requests),
        ("merge request", &summary.merge_requests),
    ] {
        let all = opened.iter().map(|opened| opened_line(kind, opened));
        lines.extend(first_lines(all, &format!("{kind}(s)")));
    }
    lines.extend(models_line(&summary.models));

    let problems = summary.refusals.iter().map(problem_line);
    lines.extend(first_lines(problems, "kind(s) of refusal"));
    let stripped = summary.stripped.iter().map(|stripped| {
        format!(
            "removed the client's own `{}` header from requests to {}",
            stripped.header, stripped.host
        )
    });
    lines.extend(first_lines(stripped, "removed header(s)"));
    if summary.redactions > 0 {
        let count = summary.redactions;
        lines.push(format!("masked a secret in {count} response(s)"));
    }
    lines.extend(changed_file_lines(&summary.changed_files));
    lines
}

/// The first of `lines`, and a count of the rest.
fn first_lines(lines: impl ExactSizeIterator<Item = String>, kind: &str) -> Vec<String> {
    let omitted = lines.len().saturating_sub(MAX_LINES_OF_A_KIND);
    let mut shown: Vec<String> = lines.take(MAX_LINES_OF_A_KIND).collect();
    if omitted > 0 {
        shown.push(format!(
            "and {omitted} more {kind}: see `postern audit summary --json`"
        ));
    }
    shown
}

fn ending_line(ending: Option<&str>) -> Option<String> {
    match ending? {
        "revoked" => Some("the run was revoked".into()),
        "expired" => Some("the run's time was up before its command ended".into()),
        _ => None,
    }
}

fn push_line(pushed: &PushedRef) -> String {
    let repository = &pushed.repository;
    let name = pushed.name.strip_prefix("refs/heads/");
    let name = name.unwrap_or(&pushed.name);
    let is_deletion = pushed.commit.is_none();
    let change = if is_deletion { "deletion" } else { "push" };
    match pushed.result {
        PushResult::Accepted if is_deletion => format!("deleted {name} from {repository}"),
        PushResult::Accepted => format!("pushed {name} to {repository}"),
        PushResult::Rejected => format!("{repository} rejected a {change} of {name}"),
        PushResult::Unconfirmed => format!("{repository} did not confirm a {change} of {name}"),
    }
}

fn opened_line(kind: &str, opened: &Opened) -> String {
    match &opened.url {
        Some(url) => format!("opened the {kind} {url}"),
        None => format!("opened a {kind}"),
    }
}

fn models_line(models: &ModelTotals) -> Option<String> {
    if models.calls == 0 {
        return None;
    }
    let mut line = format!(
        "{} model call(s): {} tokens in, {} out",
        models.calls, models.input_tokens, models.output_tokens
    );
    if models.unpriced_calls < models.calls {
        line += &format!(", {}", dollars(models.cost));
        if models.unpriced_calls > 0 {
            line += &format!(
                " without {} call(s) of no known price",
                models.unpriced_calls
            );
        }
    }
    if models.estimated_calls > 0 {
        line += &format!(" ({} call(s) estimated)", models.estimated_calls);
    }
    if models.unauthorized_calls > 0 {
        line += &format!(
            ". The provider refused the key or login for {} of them",
            models.unauthorized_calls
        );
    }
    Some(line)
}

fn dollars(amount: f64) -> String {
    if amount > 0.0 && amount < 0.01 {
        return "less than $0.01".into();
    }
    format!("${amount:.2}")
}

fn problem_line(problem: &Problem) -> String {
    let verb = problem.decision.name();
    let mut line = format!("{verb} {} ({})", problem.subject, problem.code.code());
    // A resolver asks for each name several times.
    if problem.count > 1 && !problem.is_about_a_name() {
        line += &format!(", and {} more like it", problem.count - 1);
    }
    match &problem.hint {
        Some(hint) if problem.was_allowed_later => {
            line += &format!(", until `postern allow`. To allow it in every run: {hint}.");
        }
        Some(hint) => line += &format!(". To allow it: {hint}."),
        None => {}
    }
    line
}

fn changed_file_lines(changed: &ChangedFiles) -> Vec<String> {
    let shown = changed.files.iter().take(MAX_CHANGED_FILE_LINES);
    let mut lines: Vec<String> = shown
        .map(|file| {
            format!(
                "changed {} ({}): read it before another tool executes it",
                file.path, file.kind
            )
        })
        .collect();
    let not_shown = changed.files.len() - lines.len();
    let omitted = changed.omitted.saturating_add(not_shown);
    if omitted > 0 {
        lines.push(format!(
            "and changed {omitted} more file(s) that other tools execute"
        ));
    }
    lines
}
