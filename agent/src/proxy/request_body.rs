//! A request's body on its way out: counted, and otherwise untouched.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, StatusCode, header::EXPECT, request::Parts};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::sync::Notify;

use super::{exchange::Exchange, headers, wire::LINGER};
use crate::{limits::Direction, refusal::Refusal, tasks::Tasks};

/// For an origin that ignores `Expect`. curl waits as long.
const CONTINUE_DEADLINE: Duration = Duration::from_secs(1);

/// A body as it comes from the client.
pub struct Upload {
    /// `None` once there is no more of it.
    body: Option<Incoming>,
    /// For HTTP/2, where a body that is dropped resets its stream. Some clients then discard the response,
    /// so the rest is read for a while.
    linger_in: Option<Tasks>,
}

impl Upload {
    pub fn new(body: Incoming, linger_in: Option<Tasks>) -> Self {
        Self { body: Some(body), linger_in }
    }

    pub fn declared_length(&self) -> u64 {
        self.body.as_ref().map_or(0, |body| body.size_hint().lower())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some((mut body, tasks)) =
            self.body.take().filter(|body| !body.is_end_stream()).zip(self.linger_in.take())
        {
            let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
            tasks.spawn(async { tokio::time::timeout(LINGER, discard).await });
        }
    }
}

pub struct RequestBody {
    upload: Upload,
    exchange: Arc<Exchange>,
    gate: Option<BoxFuture<'static, ()>>,
}

impl RequestBody {
    pub fn new(upload: Upload, exchange: Arc<Exchange>) -> Self {
        Self { upload, exchange, gate: None }
    }

    pub fn empty(exchange: Arc<Exchange>) -> Self {
        Self::new(Upload { body: None, linger_in: None }, exchange)
    }

    /// hyper tells a client to continue when its body is first read, so that waits for the origin's word.
    pub fn await_continue(&mut self, head: Parts) -> Parts {
        if !head.headers.contains_key(EXPECT) {
            return head;
        }
        let (mut request, told) = (Request::from_parts(head, ()), Arc::new(Notify::new()));
        let tell = told.clone();
        hyper::ext::on_informational(&mut request, move |interim| {
            if interim.status() == StatusCode::CONTINUE {
                tell.notify_one();
            }
        });
        self.gate =
            Some(Box::pin(
                async move { drop(tokio::time::timeout(CONTINUE_DEADLINE, told.notified()).await) },
            ));
        request.into_parts().0
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = Refusal;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Refusal>>> {
        let Self { upload: Upload { body: Some(client), .. }, exchange, gate } = self.get_mut() else {
            return Poll::Ready(None);
        };
        if let Some(waiting) = gate {
            ready!(waiting.as_mut().poll(context));
            *gate = None;
        }
        Poll::Ready(ready!(Pin::new(client).poll_frame(context)).map(|frame| {
            let mut frame = frame.map_err(|_| {
                exchange.client_left();
                Refusal::Cancelled
            })?;
            if let Some(chunk) = frame.data_mut() {
                exchange.admit(Direction::Sent, chunk)?;
            } else if let Some(trailers) = frame.trailers_mut() {
                headers::strip_outbound(trailers, exchange.permit.service());
                exchange.admit(Direction::Sent, &mut vec![0; headers::size(trailers)].into())?;
            }
            Ok(frame)
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.upload.body.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.upload.body.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint)
    }
}
