//! Which records `postern audit show` prints.

use std::time::SystemTime;

use clap::Args;

use crate::{
    audit::{Decision, Entry, RecordKind},
    limits,
    text::Name,
};

/// The flags that choose which records are shown. A record has to match all that are given.
#[derive(Args)]
pub struct Filter {
    /// Only what was refused
    #[arg(long)]
    refused: bool,
    /// Only this kind of record: request, outcome, dns, drop, redaction, operator…
    #[arg(long, value_parser = parse_kind)]
    event: Vec<RecordKind>,
    /// Only this service
    #[arg(long)]
    service: Option<Name>,
    /// Only this host
    #[arg(long)]
    host: Option<String>,
    /// Only since this time (2030-01-31T12:00:00Z), or since this long ago (10m)
    #[arg(long, value_parser = parse_since)]
    since: Option<SystemTime>,
}

fn parse_kind(text: &str) -> serde_json::Result<RecordKind> {
    serde_json::from_value(text.to_lowercase().into())
}

fn parse_since(text: &str) -> Result<SystemTime, &'static str> {
    if let Ok(time) = humantime::parse_rfc3339_weak(text) {
        return Ok(time);
    }
    match limits::parse_duration(text) {
        Ok(duration) => Ok(SystemTime::now() - duration),
        Err(_) => Err("write a time in UTC, or a duration such as 10m"),
    }
}

impl Filter {
    pub fn matches(&self, entry: &Entry) -> bool {
        let record = &entry.record;
        if self.refused && record.decision != Some(Decision::Refused) {
            return false;
        }
        if !self.event.is_empty() && !self.event.contains(&record.event) {
            return false;
        }
        if self.service.is_some() && self.service != record.service {
            return false;
        }
        if let Some(wanted) = &self.host {
            let host = record.host.as_deref();
            if !host.is_some_and(|host| host.eq_ignore_ascii_case(wanted)) {
                return false;
            }
        }
        match self.since {
            Some(since) => humantime::parse_rfc3339(&entry.time).is_ok_and(|time| time >= since),
            None => true,
        }
    }
}
