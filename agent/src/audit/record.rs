//! What a line of the log says.

use std::{borrow::Cow, fmt, net::IpAddr, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{
    address::Authority,
    error::ErrorCode,
    policy::{Credential, Service, spec::PERSONAL},
    text::{Name, Printable, SECRET_MASK},
};

/// How much is recorded of any text that a run chose.
const MAX_TEXT_BYTES: usize = 2048;
/// The `protocol` in the records of a connection to a published port.
pub const PUBLISHED_PROTOCOL: &str = "published";

/// What a record is about: the value of its `event`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RecordKind {
    /// The first record of a log.
    Start,
    /// A decision on a request or a tunnel.
    #[default]
    Request,
    /// How an allowed request ended.
    Outcome,
    /// A secret was masked in a response.
    Redaction,
    /// A client's own credential header was removed, for the first time on a service.
    Stripped,
    /// Postern's own call to a token endpoint or to Vault, and how it ended.
    Credential,
    /// A decision on a tool's call or result, or on another MCP message.
    Tool,
    /// A call that waits for a person, and what came of it.
    Approval,
    /// Text in a result that seems aimed at the model.
    Finding,
    /// A connection that carried no request.
    Connection,
    /// A query to the DNS stub.
    Dns,
    /// Traffic that the kernel stopped.
    Drop,
    /// A connection to one of the run's open ports.
    Inbound,
    /// Traffic of a pod that is observed, and not protected.
    Observed,
    /// An operator's action.
    Operator,
    /// A new process went on with the log.
    Restore,
    /// Part of the lock was found removed.
    Lock,
    /// The run's container started or stopped.
    Container,
    /// The run ended.
    End,
    /// A signature over all earlier records.
    Checkpoint,
    /// The last checkpoint, which nothing may follow.
    Seal,
}

impl RecordKind {
    pub fn is_signed(self) -> bool {
        matches!(
            self,
            Self::Start | Self::Restore | Self::Checkpoint | Self::Seal
        )
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Start => "start",
            Self::Request => "request",
            Self::Outcome => "outcome",
            Self::Redaction => "redaction",
            Self::Stripped => "stripped",
            Self::Credential => "credential",
            Self::Tool => "tool",
            Self::Approval => "approval",
            Self::Finding => "finding",
            Self::Connection => "connection",
            Self::Dns => "dns",
            Self::Drop => "drop",
            Self::Inbound => "inbound",
            Self::Observed => "observed",
            Self::Operator => "operator",
            Self::Restore => "restore",
            Self::Lock => "lock",
            Self::Container => "container",
            Self::End => "end",
            Self::Checkpoint => "checkpoint",
            Self::Seal => "seal",
        }
    }
}

/// What became of something that a run tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Allowed,
    Refused,
    /// Nobody said no, but it did not get through.
    Failed,
    /// Refused, and no cause for alarm.
    Ignored,
}

impl Decision {
    /// Tells a refusal by Postern from a failure on the way to the origin.
    pub fn for_error(code: ErrorCode) -> Self {
        match code {
            ErrorCode::Cancelled => Self::Failed,
            // These have a gateway error's status, but it was Postern that withheld the response.
            ErrorCode::UnreadableResponse | ErrorCode::ResultWithheld => Self::Refused,
            _ if matches!(code.status().as_u16(), 502 | 504) => Self::Failed,
            _ => Self::Refused,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Allowed => "allowed",
            Self::Refused => "refused",
            Self::Failed => "failed",
            Self::Ignored => "ignored",
        }
    }
}

/// One event, as it is given to the log. `docs/audit.md` describes each field.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record<'a> {
    pub event: RecordKind,
    /// The id of the record that allowed the request to which this event belongs.
    pub request: Option<u64>,
    pub decision: Option<Decision>,
    pub code: Option<ErrorCode>,
    /// True for a refusal that the policy's `quiet` key expects.
    pub quiet: Option<bool>,
    pub service: Option<Name>,
    pub rule: Option<Cow<'a, str>>,
    pub method: Option<Cow<'a, str>>,
    pub host: Option<Cow<'a, str>>,
    pub port: Option<u16>,
    pub path: Option<Cow<'a, str>>,
    pub protocol: Option<Cow<'a, str>>,
    /// The name of the tool, or of the MCP prompt or resource.
    pub tool: Option<Cow<'a, str>>,
    /// How the credential was injected, such as `bearer`.
    pub auth: Option<Cow<'a, str>>,
    pub credential: Option<Name>,
    /// The credentials that went with the first, on a service that has several.
    pub other_credentials: Option<Box<[Name]>>,
    pub address: Option<IpAddr>,
    pub status: Option<u16>,
    pub sent_bytes: Option<u64>,
    /// The request line and the HTTP headers, as the run's budget counts them.
    pub sent_head_bytes: Option<u64>,
    pub received_bytes: Option<u64>,
    pub duration_ms: Option<u64>,
    /// The time that Postern itself took.
    pub added_us: Option<u64>,
    /// How many secrets were masked.
    pub masked: Option<u64>,
    /// Boxed, as few records have one.
    pub usage: Option<Box<ModelUsage>>,
    pub operator: Option<Name>,
    /// The Kubernetes user for whom the operator `kubernetes` acted.
    pub user: Option<Cow<'a, str>>,
    pub action: Option<Cow<'a, str>>,
    pub target: Option<Cow<'a, str>>,
    pub detail: Option<Cow<'a, str>>,
    pub about: Option<serde_json::Value>,
    /// The id of an earlier record, whose repeats this record counts.
    pub repeats: Option<u64>,
    /// How many events this record stands for, if not one.
    pub count: Option<u64>,
}

/// What one model call was charged.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ModelUsage {
    pub model: String,
    pub input_tokens: u64,
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
    pub output_tokens: u64,
    /// In US dollars. `None` if the model has no price.
    pub cost: Option<f64>,
    /// Whether the figures are Postern's estimate, as the provider's did not arrive.
    pub estimated: bool,
}

impl<'a> Record<'a> {
    pub fn new(event: RecordKind) -> Self {
        Self {
            event,
            ..Self::default()
        }
    }

    /// Sets the code, and the decision that goes with that code.
    pub fn with_error(self, code: ErrorCode) -> Self {
        Self {
            decision: Some(Decision::for_error(code)),
            code: Some(code),
            ..self
        }
    }

    pub fn with_authority(self, authority: &'a Authority) -> Self {
        Self {
            host: Some(authority.host.text()),
            port: Some(authority.port),
            ..self
        }
    }

    /// The host and the port, if the record has both.
    pub fn authority(&self) -> Option<Authority> {
        Some(Authority {
            host: self.host.as_ref()?.parse().ok()?,
            port: self.port?,
        })
    }

    pub fn with_service(self, service: &Service) -> Self {
        Self {
            service: Some(service.name.clone()),
            ..self
        }
    }

    /// Names the credentials, and says how the first was injected.
    pub fn with_credentials<'c>(
        self,
        mut credentials: impl Iterator<Item = &'c Arc<Credential>>,
    ) -> Self {
        let first = credentials.next();
        let others: Box<[Name]> = credentials.map(|other| other.name.clone()).collect();
        Self {
            auth: Some(first.map_or("none", |first| first.injection.kind()).into()),
            credential: first.map(|first| first.name.clone()),
            other_credentials: (!others.is_empty()).then_some(others),
            ..self
        }
    }

    pub fn credentials(&self) -> impl Iterator<Item = &str> {
        let others = self.other_credentials.iter().flatten();
        self.credential.iter().chain(others).map(Name::as_str)
    }

    /// How many events the record stands for.
    pub fn event_count(&self) -> u64 {
        self.count.unwrap_or(1)
    }

    pub fn is_refusal(&self) -> bool {
        self.decision == Some(Decision::Refused)
    }

    /// The decision under which a search finds the record. An outcome with no decision of its own
    /// is that of an allowed request, and has its bytes.
    pub fn searchable_decision(&self) -> Option<Decision> {
        let of_outcome = (self.event == RecordKind::Outcome).then_some(Decision::Allowed);
        self.decision.or(of_outcome)
    }

    /// The decision and the code of a refusal or a failure that a person should hear about.
    pub fn problem(&self) -> Option<(Decision, ErrorCode)> {
        let decision = self.decision?;
        let code = self.code?;
        // A browser goes on knocking while the run's server restarts, and until the run is gone.
        let is_routine_for_a_server = self.protocol.as_deref() == Some(PUBLISHED_PROTOCOL)
            && matches!(
                code,
                ErrorCode::ConnectFailed
                    | ErrorCode::IdleTimeout
                    | ErrorCode::RunEnded
                    | ErrorCode::ShuttingDown
            );
        let is_routine = self.quiet == Some(true)
            || decision == Decision::Ignored
            || code == ErrorCode::Cancelled
            || is_routine_for_a_server;
        (!is_routine).then_some((decision, code))
    }

    /// The request's path, if the log has it exactly as the run sent it. The error says why not.
    pub fn path_as_sent(&self) -> Result<&str, &'static str> {
        let path = self.path.as_deref().ok_or("its path was not logged")?;
        // No secret is shorter than this mask, so every masked secret contains it.
        if path.contains(PERSONAL) || path.contains(SECRET_MASK) {
            return Err("part of its path was masked");
        }
        if path.ends_with('…') {
            return Err("its path was too long to log whole");
        }
        Ok(path)
    }

    /// Shortens text that a run chose.
    pub fn truncate_text(text: Cow<'a, str>) -> Cow<'a, str> {
        if text.len() <= MAX_TEXT_BYTES {
            return text;
        }
        format!("{}…", &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]).into()
    }

    /// What was asked for, such as `GET api.example.com:443/v1`. Safe for a terminal.
    pub fn subject(&self) -> String {
        let location = self.location();
        let words = [
            self.method.as_deref().or(self.protocol.as_deref()),
            Some(&location),
            self.action.as_deref(),
            self.tool.as_deref(),
            self.target.as_deref(),
        ];
        let words: Vec<&str> = words
            .into_iter()
            .flatten()
            .filter(|word| !word.is_empty())
            .collect();
        Printable(&words.join(" ")).to_string()
    }

    /// The subject as a sentence has it, where a bare name could be taken for a request.
    pub fn subject_in_words(&self) -> String {
        let subject = self.subject();
        if subject.is_empty() {
            format!("{} traffic", self.event.name())
        } else if self.event == RecordKind::Dns {
            format!("the name {subject}")
        } else {
            subject
        }
    }

    /// As much of `host:port/path` as the record has. The address stands in for a missing host.
    fn location(&self) -> String {
        let mut location = match (&self.host, self.address) {
            (Some(host), _) => host.to_string(),
            (None, Some(IpAddr::V4(address))) => address.to_string(),
            (None, Some(IpAddr::V6(address))) => format!("[{address}]"),
            (None, None) => String::new(),
        };
        if let Some(port) = self.port {
            location.push_str(&format!(":{port}"));
        }
        if let Some(path) = &self.path {
            location.push_str(path);
        }
        location
    }

    /// The fields that [`Self::subject`] leaves out, as `name=value`. Safe for a terminal.
    pub fn other_fields(&self) -> String {
        fn field(name: &str, value: Option<impl fmt::Display>) -> Option<String> {
            value.map(|value| format!("{name}={value}"))
        }
        let in_quotes = |text: &Option<Cow<str>>| text.as_ref().map(|text| format!("\"{text}\""));
        // Without a host, the subject already shows the address.
        let address = if self.host.is_some() {
            self.address
        } else {
            None
        };
        let usage = self.usage.as_deref();
        let fields = [
            field("request", self.request),
            field("code", self.code.map(ErrorCode::code)),
            field("quiet", self.quiet),
            field("service", self.service.as_ref()),
            field("rule", in_quotes(&self.rule)),
            field("auth", self.auth.as_ref()),
            field("address", address),
            field("status", self.status),
            field("sent", self.sent_bytes),
            field("sentHead", self.sent_head_bytes),
            field("received", self.received_bytes),
            field("ms", self.duration_ms),
            field("masked", self.masked),
            field("model", usage.map(|usage| format!("\"{}\"", usage.model))),
            field("inputTokens", usage.map(|usage| usage.input_tokens)),
            field("outputTokens", usage.map(|usage| usage.output_tokens)),
            field("cost", usage.and_then(|usage| usage.cost)),
            field(
                "estimated",
                usage.and_then(|usage| usage.estimated.then_some(true)),
            ),
            field("operator", self.operator.as_ref()),
            field("user", in_quotes(&self.user)),
            field("count", self.count),
            field("detail", in_quotes(&self.detail)),
        ];
        let present: Vec<String> = fields.into_iter().flatten().collect();
        Printable(&present.join(" ")).to_string()
    }
}

/// The name by which a log knows its run: `WORKSPACE/ID`, or `ID` in the default workspace.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct LogName(String);

impl LogName {
    pub fn new(workspace: &Name, id: &Name) -> Self {
        if *workspace == Name::default_workspace() {
            Self(id.to_string())
        } else {
            Self(format!("{workspace}/{id}"))
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The name without its workspace.
    pub fn run_id(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or(&self.0)
    }
}

impl fmt::Display for LogName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

/// A line of a log as it is read back: a record, and what the log added to it.
#[derive(Clone, Debug, Deserialize)]
pub struct Entry {
    /// The version of the log's format.
    pub v: u32,
    pub id: u64,
    pub time: String,
    pub run: LogName,
    #[serde(flatten)]
    pub record: Record<'static>,
}

impl fmt::Display for Entry {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let record = &self.record;
        let event = record.event.name();
        let decision = record.decision.map_or("", Decision::name);
        let details = format!("{}  {}", record.subject(), record.other_fields());
        let columns = format!("{event:<10} {decision:<7}  {}", details.trim());
        let time = Printable(&self.time);
        write!(out, "{:>5}  {time}  {}", self.id, columns.trim_end())
    }
}
