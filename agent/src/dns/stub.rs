//! A run's DNS server. A name that the policy has gets a stand-in address, and any other gets
//! NXDOMAIN. No query is ever sent on.

use std::{io, net::IpAddr, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use hickory_proto::{
    op::{Message, MessageType, OpCode, Query, ResponseCode},
    rr::{self, RData, rdata::PTR},
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::UdpSocket,
    time::timeout,
};

use super::{
    datagram,
    names::Names,
    question::{AllowedNames, Question},
};
use crate::{
    address::{DnsName, Host},
    audit::{AuditLog, Decision, Record, RecordKind},
    error::ErrorCode,
    links::LinkTable,
    policy::BoundPolicy,
};

const TTL_SECONDS: u32 = 300;
/// A question with every usual option is under 400 bytes.
const MAX_QUERY_BYTES: usize = 1232;
const TCP_IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// The DNS server of one run.
pub struct DnsStub {
    pub names: Names,
    pub policy: ArcSwap<BoundPolicy>,
    pub links: Arc<LinkTable>,
    /// From the run's own `resolv.conf`, as it was when the workload last started.
    pub search_domains: ArcSwap<Vec<String>>,
    /// Whether any name that could be public gets an address, as it does under `postern learn`.
    pub answers_any_public_name: bool,
    pub audit: Arc<AuditLog>,
}

impl DnsStub {
    pub async fn serve_udp(self: Arc<Self>, socket: UdpSocket) {
        let mut buffer = [0; MAX_QUERY_BYTES];
        loop {
            // An error here is about one datagram, and the client asks again.
            if let Ok((length, path)) = datagram::receive(&socket, &mut buffer).await
                && let Some(reply) = self.reply_to(&buffer[..length])
            {
                let _ = datagram::reply(&socket, &reply, &path).await;
            }
        }
    }

    pub async fn serve_tcp(
        &self,
        mut stream: impl AsyncRead + AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let mut buffer = [0; MAX_QUERY_BYTES];
        let mut answer_one = async || {
            let length = stream.read_u16().await?;
            let query = buffer
                .get_mut(..length.into())
                .ok_or(io::ErrorKind::InvalidData)?;
            stream.read_exact(query).await?;
            let reply = self.reply_to(query).ok_or(io::ErrorKind::InvalidData)?;
            let length_prefix = (reply.len() as u16).to_be_bytes();
            stream
                .write_all(&[&length_prefix[..], &reply].concat())
                .await
        };
        loop {
            timeout(TCP_IDLE_TIMEOUT, answer_one()).await??;
        }
    }

    fn reply_to(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let query = match Message::from_vec(bytes) {
            Ok(message) if message.metadata.message_type == MessageType::Query => message,
            _ => {
                self.record_malformed();
                return None;
            }
        };
        let mut reply = Message::response(query.metadata.id, query.metadata.op_code);
        reply.metadata.recursion_desired = query.metadata.recursion_desired;
        reply.metadata.recursion_available = true;

        let (OpCode::Query, [question]) = (query.metadata.op_code, query.queries.as_slice()) else {
            self.record_malformed();
            reply.metadata.response_code = ResponseCode::FormErr;
            return reply.to_vec().ok();
        };
        reply.add_query(question.clone());
        match self.look_up(question) {
            Ok(Some(data)) => {
                reply.add_answer(rr::Record::from_rdata(
                    question.name.clone(),
                    TTL_SECONDS,
                    data,
                ));
            }
            Ok(None) => {}
            Err(code) => reply.metadata.response_code = code,
        }
        reply.to_vec().ok()
    }

    fn record_malformed(&self) {
        self.audit
            .record(&Record::new(RecordKind::Dns).with_error(ErrorCode::Malformed));
    }

    /// `None` for a name that is allowed, and has no record of the type.
    fn look_up(&self, query: &Query) -> Result<Option<RData>, ResponseCode> {
        let name = query.name.to_ascii().to_ascii_lowercase();
        let name = name.strip_suffix('.').unwrap_or(&name);
        let policy = self.policy.load();
        let search_domains = self.search_domains.load();
        let allowed = AllowedNames {
            policy: &policy,
            links: &self.links,
            search_domains: &search_domains,
            allows_any_public_name: self.answers_any_public_name,
        };
        let record = Record {
            host: Some(name.into()),
            ..Record::new(RecordKind::Dns)
        };
        let wrong_type = || Record {
            detail: Some(query.query_type.to_string().into()),
            ..record.clone().with_error(ErrorCode::RecordTypeRefused)
        };

        match allowed.classify(query, name) {
            Question::Address(name) => self.address_of(&name, record).map(Some),
            Question::Ipv6Address => Ok(None),
            Question::Reverse(address) => {
                if let Some(answer) = self.name_of(address) {
                    return Ok(Some(answer));
                }
                if self.is_known_address(&policy, address) {
                    self.record_as_routine(wrong_type());
                } else {
                    self.audit.record(&wrong_type());
                }
                Err(ResponseCode::NXDomain)
            }
            Question::Optional => {
                self.record_as_routine(wrong_type());
                Ok(None)
            }
            Question::Unsupported => {
                self.audit.record(&wrong_type());
                Err(ResponseCode::Refused)
            }
            Question::Search => {
                self.record_as_routine(record.with_error(ErrorCode::HostNotAllowed));
                Err(ResponseCode::NXDomain)
            }
            Question::NotAllowed => {
                let record = record.with_error(ErrorCode::HostNotAllowed);
                self.audit.record(&record);
                Err(ResponseCode::NXDomain)
            }
        }
    }

    /// Gives `name` its stand-in address, and completes `record` if the address is new.
    fn address_of(&self, name: &DnsName, mut record: Record) -> Result<RData, ResponseCode> {
        let (address, is_new) = match self.names.address_of(name) {
            Ok(assigned) => assigned,
            Err(code) => {
                self.audit.record(&record.with_error(code));
                return Err(ResponseCode::ServFail);
            }
        };
        if is_new {
            record.decision = Some(Decision::Allowed);
            record.address = Some(address.into());
            self.audit.record(&record);
        }
        Ok(RData::A(address.into()))
    }

    /// The name that a stand-in address was given to. The run has that name already.
    fn name_of(&self, address: IpAddr) -> Option<RData> {
        let name = self.names.name_at(address)?;
        let absolute_name = rr::Name::from_ascii(format!("{}.", name.as_str())).ok()?;
        Some(RData::PTR(PTR(absolute_name)))
    }

    /// Whether a client has reason to know `address`, and may ask for its name in passing.
    fn is_known_address(&self, policy: &BoundPolicy, address: IpAddr) -> bool {
        let is_stand_in = matches!(address, IpAddr::V4(v4) if self.names.range().contains(v4));
        is_stand_in || address.is_loopback() || policy.has_host(&Host::Ip(address))
    }

    /// Records a refusal that is no cause for alarm.
    fn record_as_routine(&self, mut record: Record) {
        record.decision = Some(Decision::Ignored);
        self.audit.record(&record);
    }
}
