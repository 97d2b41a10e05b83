//! HTTP plumbing: connections, headers, bodies and error responses.

mod body_filter;
mod client_body;
mod escaping;
mod h1_stream;
mod h2_stream;
pub mod headers;
mod refusal;
mod request_body;
mod response;
mod response_body;
mod response_decoder;
mod response_reading;
mod smuggling;
mod socket;
mod upload;
pub mod websocket;

pub use client_body::{CLIENT_WINDOW_BYTES, ClientBody};
pub use escaping::{Escaper, EscapingReader, H1Escaper, H2Escaper};
pub use h1_stream::{H1RequestGuard, H1Signals, H1Stream};
pub use h2_stream::{H2RequestCount, H2Stream};
pub use refusal::{REFUSALS_URL, error_response};
pub use request_body::RequestBody;
pub use response::{RawResponse, WebSocketResponse};
pub use response_body::{ResponseBody, ResponseReader};
pub use response_reading::{ask_for_readable_response, keep_only_known_headers};
pub use smuggling::SmugglingDetector;
pub use socket::{ClientSocket, GracefulClose, Io};
pub use upload::Upload;
