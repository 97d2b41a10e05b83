//! Reading whether an origin accepted a push or opened a pull request, for the audit log.
//!
//! Git and GraphQL answer with status 200 either way. The reader sees a copy of the response after
//! it is masked, and never changes it or holds it up. No other request has a reader.

mod pull_request;
mod push;

use std::io::Read;

use flate2::read::GzDecoder;
use http::{Method, StatusCode};

use super::{exchange::Exchange, records};
use crate::{audit::Receipt, memory::Reservation, protocols};

/// No more of a response is read. A pull request's is about 20 KiB.
const MAX_RESPONSE_BYTES: usize = 256 << 10;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

/// The reader of one response that may hold a receipt.
pub struct ReceiptReader {
    kind: Kind,
    /// The start of the body.
    body: Vec<u8>,
    reservation: Reservation,
    is_full: bool,
}

/// What the request asked for.
#[derive(Clone, Copy)]
enum Kind {
    Push,
    RestPullRequest,
    GraphqlPullRequest,
    MergeRequest,
}

impl ReceiptReader {
    /// `None` for nearly every response.
    pub fn start(status: StatusCode, exchange: &Exchange) -> Option<Box<Self>> {
        let (method, target) = exchange.permit.request()?;
        if method != Method::POST {
            return None;
        }
        let path = target.path();
        let kind = match status {
            StatusCode::OK if path.ends_with("/git-receive-pack") => Kind::Push,
            StatusCode::OK if path.ends_with("/graphql") => {
                let about = protocols::about(target, exchange.permit.body())?;
                pull_request::is_in_mutation(&about).then_some(Kind::GraphqlPullRequest)?
            }
            StatusCode::CREATED if path.ends_with("/pulls") => Kind::RestPullRequest,
            StatusCode::CREATED if path.ends_with("/merge_requests") => Kind::MergeRequest,
            _ => return None,
        };
        Some(Box::new(Self {
            kind,
            body: Vec::new(),
            reservation: exchange.run.memory.reservation(),
            is_full: false,
        }))
    }

    pub fn push(&mut self, chunk: &[u8]) {
        let length = self.body.len() + chunk.len();
        self.is_full =
            self.is_full || length > MAX_RESPONSE_BYTES || self.reservation.resize(length).is_err();
        if !self.is_full {
            self.body.extend_from_slice(chunk);
        }
    }

    /// Gives the receipt, if the response has one, to the exchange for its outcome.
    pub fn finish(self, exchange: &Exchange) {
        let authority = exchange.permit.authority();
        let host = authority.host.text();
        let body = inflate_if_gzip(self.body);
        let receipt = match self.kind {
            Kind::Push => push::read_report(&body).map(Receipt::Push),
            Kind::RestPullRequest => {
                let opened = pull_request::from_rest(&body, "html_url", &host);
                Some(Receipt::PullRequest(opened))
            }
            Kind::GraphqlPullRequest => {
                pull_request::from_graphql(&body, &host).map(Receipt::PullRequest)
            }
            Kind::MergeRequest => {
                let opened = pull_request::from_rest(&body, "web_url", &host);
                Some(Receipt::MergeRequest(opened))
            }
        };
        if let Some(receipt) = receipt
            && let Ok(mut about) = serde_json::to_value(receipt)
            && records::mask_strings(&exchange.snapshot, authority, &mut about).is_some()
        {
            exchange.set_about(about);
        }
    }
}

/// Neither a report nor JSON can start as gzip does.
fn inflate_if_gzip(body: Vec<u8>) -> Vec<u8> {
    if !body.starts_with(GZIP_MAGIC) {
        return body;
    }
    let mut inflated = Vec::new();
    // What comes before an error is still worth reading.
    let _ = GzDecoder::new(body.as_slice())
        .take(MAX_RESPONSE_BYTES as u64)
        .read_to_end(&mut inflated);
    inflated
}
