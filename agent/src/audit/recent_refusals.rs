//! A run's latest refusals, kept in memory for `postern allow` and for the run itself.

use std::{collections::VecDeque, net::IpAddr};

use http::Method;

use super::record::{Record, RecordKind};
use crate::{
    address::Authority,
    error::ErrorCode,
    policy::{Allowance, BoundPolicy, NotAllowable, Transport, Wanted},
    rules::{RequestLine, Target},
};

/// How many different refusals are kept. Each holds at most a few KiB.
const MAX_KEPT: usize = 50;

/// The latest different refusals of one run, the oldest first.
#[derive(Default)]
pub struct RecentRefusals(VecDeque<RecentRefusal>);

/// One refusal, with its repeats.
#[derive(Clone)]
pub struct RecentRefusal {
    /// The id of its first audit record. A log never uses an id twice, so a number that a person
    /// has read cannot come to mean another request.
    pub number: u64,
    pub count: u64,
    pub code: ErrorCode,
    pub attempt: Attempt,
}

/// What the run tried. It holds nothing that the run did not itself say.
#[derive(Clone, PartialEq, Eq)]
pub struct Attempt {
    event: RecordKind,
    protocol: Option<String>,
    method: Option<String>,
    host: Option<String>,
    /// The destination of a packet that the kernel dropped.
    address: Option<IpAddr>,
    port: Option<u16>,
    path: Option<String>,
    tool: Option<String>,
}

impl RecentRefusals {
    /// `id` is that of the record, or `None` if the log only counted it in a flood.
    pub(super) fn add(&mut self, record: &Record, id: Option<u64>) {
        let Some(code) = record.code else {
            return;
        };
        let attempt = Attempt::of(record);
        let is_same = |kept: &RecentRefusal| kept.code == code && kept.attempt == attempt;
        let position = self.0.iter().position(is_same);
        if let Some(mut kept) = position.and_then(|position| self.0.remove(position)) {
            kept.count = kept.count.saturating_add(record.event_count());
            self.0.push_back(kept);
        } else if let Some(number) = id {
            if self.0.len() == MAX_KEPT {
                self.0.pop_front();
            }
            self.0.push_back(RecentRefusal {
                number,
                count: record.event_count(),
                code,
                attempt,
            });
        }
    }

    pub(super) fn to_vec(&self) -> Vec<RecentRefusal> {
        self.0.iter().cloned().collect()
    }
}

impl RecentRefusal {
    /// The rule that `postern allow` would add to `policy`.
    pub fn allowance(&self, policy: &BoundPolicy) -> Result<Allowance, NotAllowable> {
        match self.code {
            ErrorCode::AddressRefused => Err(NotAllowable::Address),
            ErrorCode::HostNotAllowed
            | ErrorCode::PortNotAllowed
            | ErrorCode::RequestNotAllowed
                if self.attempt.event != RecordKind::Tool =>
            {
                Allowance::plan(policy, self.attempt.wanted(policy)?)
            }
            _ => Err(NotAllowable::OtherCause),
        }
    }
}

impl Attempt {
    fn of(record: &Record) -> Self {
        // In any other record, the address is one that Postern resolved.
        let address = record.address.filter(|_| record.event == RecordKind::Drop);
        Self {
            event: record.event,
            protocol: record.protocol.as_deref().map(Into::into),
            method: record.method.as_deref().map(Into::into),
            host: record.host.as_deref().map(Into::into),
            address,
            port: record.port,
            path: record.path.as_deref().map(Into::into),
            tool: record.tool.as_deref().map(Into::into),
        }
    }

    /// Such as `GET example.com:443/items`, or `the name example.com`. Safe for a terminal.
    pub fn subject(&self) -> String {
        self.to_record().subject_in_words()
    }

    fn to_record(&self) -> Record<'_> {
        Record {
            protocol: self.protocol.as_deref().map(Into::into),
            method: self.method.as_deref().map(Into::into),
            host: self.host.as_deref().map(Into::into),
            address: self.address,
            port: self.port,
            path: self.path.as_deref().map(Into::into),
            tool: self.tool.as_deref().map(Into::into),
            ..Record::new(self.event)
        }
    }

    fn wanted(&self, policy: &BoundPolicy) -> Result<Wanted, NotAllowable> {
        let host = self.host.as_deref().ok_or(NotAllowable::NoExactRule)?;
        let host = host.parse().map_err(|_| NotAllowable::NoExactRule)?;
        let method = self.method.as_deref().filter(|method| *method != "CONNECT");
        match (method, self.port) {
            (Some(method), Some(port)) => {
                let line = self.request_line(method, Authority { host, port }, policy);
                line.map(Wanted::Request).ok_or(NotAllowable::NoExactRule)
            }
            (_, None | Some(443)) => Ok(Wanted::Host(host)),
            (None, Some(_)) => Err(NotAllowable::NotHttp),
        }
    }

    /// `None` if the log does not have the request as the run sent it.
    fn request_line(
        &self,
        method: &str,
        authority: Authority,
        policy: &BoundPolicy,
    ) -> Option<RequestLine> {
        let method: Method = method.parse().ok()?;
        let record = self.to_record();
        let target = Target::from_client(&method, record.path_as_sent().ok()?, None).ok()?;
        let tls = match policy.transport(&authority) {
            Ok(transport) => transport != Transport::Http,
            Err(_) => self.protocol.as_deref() != Some("cleartext"),
        };
        Some(RequestLine {
            tls,
            authority,
            method,
            target,
        })
    }
}
