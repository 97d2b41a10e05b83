//! A response's body on its way back: read from the origin as fast as its filter and its reader
//! take it.

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode, header::CONTENT_LENGTH, response::Parts};
use hyper::body::{Body, Frame};

use super::{
    body_filter::{BodyFilter, Step},
    h1_stream::H1RequestGuard,
    headers,
    request_body::RequestBody,
    response_reading::ResponseReading,
};
use crate::{
    error::{ErrorCode, ProxyError},
    limits::Direction,
    memory::OutOfMemory,
    proxy::{
        exchange::{Exchange, Stage},
        receipts::ReceiptReader,
    },
    upstream::OriginBody,
};

/// After so many steps of a filter, each of up to 32 KiB, the run's other tasks get a turn.
const STEPS_PER_TURN: u8 = 32;

/// A wait for room in the run's memory account.
type MemoryWait = Pin<Box<dyn Future<Output = Result<(), OutOfMemory>> + Send + Sync>>;

/// Who reads a response.
pub enum ResponseReader {
    /// The run, over HTTP/1.
    Http1Client(H1RequestGuard),
    Http2Client,
    /// Postern itself, so the body is decoded even where there is nothing to mask.
    Postern,
    /// No one: it was fetched only to be searched.
    Discard,
}

/// The body that is passed on from an origin.
pub struct ResponseBody {
    origin: OriginBody<RequestBody>,
    exchange: Arc<Exchange>,
    reader: ResponseReader,
    filter: BodyFilter,
    reading: Option<Box<ResponseReading>>,
    receipt: Option<Box<ReceiptReader>>,
    memory_wait: Option<MemoryWait>,
    steps_this_turn: u8,
    /// What has passed every check.
    ready: VecDeque<Bytes>,
    /// How much of a length that the client was promised has yet to be handed over.
    promised_bytes: Option<u64>,
    state: State,
}

/// How far the origin's body has been read.
enum State {
    Reading,
    Ended {
        trailers: Option<HeaderMap>,
    },
    /// What is ready still goes out. What the filter holds back never does.
    Failed {
        is_flushed: bool,
    },
}

impl ResponseBody {
    /// Refuses a body that is known to be too large or unreadable, and makes `head` describe what
    /// is passed on.
    pub fn new(
        head: &mut Parts,
        origin: OriginBody<RequestBody>,
        exchange: Arc<Exchange>,
        reader: ResponseReader,
    ) -> Result<Self, ProxyError> {
        let is_head_request = exchange
            .permit
            .request()
            .is_some_and(|(method, _)| method == Method::HEAD);
        let has_body = !is_head_request
            && head.status != StatusCode::NO_CONTENT
            && head.status != StatusCode::NOT_MODIFIED;
        let declared_bytes = if has_body {
            origin.size_hint().exact()
        } else {
            None
        };
        headers::tidy_framing(&mut head.headers, head.status, declared_bytes)?;
        let filter = if has_body && declared_bytes != Some(0) {
            let rules = exchange.permit.response_rules();
            let hides_fields = rules.is_some_and(|rules| !rules.hidden.is_empty());
            let must_decode =
                matches!(reader, ResponseReader::Postern) || exchange.is_metered || hides_fields;
            BodyFilter::new(head, &exchange, declared_bytes.is_some(), must_decode)?
        } else {
            BodyFilter::none(&exchange)
        };

        let counted_bytes = filter.counted_bytes(declared_bytes.unwrap_or(0));
        if counted_bytes > exchange.limits().cap(Direction::Received) {
            return Err(ErrorCode::ResponseTooLarge.into());
        }
        let run = &exchange.run;
        run.limiter
            .check_budget(&run.limits(), Direction::Received, counted_bytes)?;

        let reading = ResponseReading::start(head, &exchange)?;
        let keeps_length = !reading
            .as_ref()
            .is_some_and(|reading| reading.changes_length());
        exchange.set_stage(Stage::Streaming);
        let mut body = Self {
            promised_bytes: filter.output_bytes(declared_bytes).filter(|_| keeps_length),
            reading,
            receipt: ReceiptReader::start(head.status, &exchange),
            origin,
            exchange,
            reader,
            filter,
            memory_wait: None,
            steps_this_turn: 0,
            ready: VecDeque::new(),
            state: State::Reading,
        };
        if !has_body || body.origin.is_end_stream() {
            body.finish(Bytes::new(), None)?;
        }
        Ok(body)
    }

    /// Moves one piece along, in the filter or from the origin.
    fn poll_advance(&mut self, context: &mut Context<'_>) -> Poll<Result<(), ProxyError>> {
        if let Some(wait) = &mut self.memory_wait {
            let waited = ready!(wait.as_mut().poll(context));
            self.memory_wait = None;
            waited?;
        }
        if self.steps_this_turn == STEPS_PER_TURN {
            self.steps_this_turn = 0;
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        let has_origin_ended = self.origin.is_end_stream();
        match self
            .filter
            .step(&self.exchange, has_origin_ended, &mut self.ready)?
        {
            Step::Worked => self.steps_this_turn += 1,
            Step::NeedsMemory(bytes) => {
                let memory = self.exchange.run.memory.clone();
                let wait = async move { memory.reserve_or_wait(bytes).await.map(drop) };
                self.memory_wait = Some(Box::pin(wait));
            }
            // What the step released must not wait for the origin.
            Step::NeedsInput if !self.ready.is_empty() => {}
            Step::NeedsInput => return self.poll_origin(context),
        }
        Poll::Ready(Ok(()))
    }

    fn poll_origin(&mut self, context: &mut Context<'_>) -> Poll<Result<(), ProxyError>> {
        let advanced = match ready!(Pin::new(&mut self.origin).poll_frame(context)) {
            None => self.finish(Bytes::new(), None),
            Some(Err(error)) => Err(error),
            Some(Ok(frame)) => match frame.into_data() {
                Ok(chunk) => self.take_chunk(chunk),
                Err(frame) => self.finish(Bytes::new(), frame.into_trailers().ok()),
            },
        };
        Poll::Ready(advanced)
    }

    fn take_chunk(&mut self, chunk: Bytes) -> Result<(), ProxyError> {
        if self.origin.is_end_stream() && self.filter.takes_last_chunk() {
            return self.finish(chunk, None);
        }
        self.filter.push(&self.exchange, chunk, &mut self.ready)
    }

    /// What may be passed on of a chunk that has passed the filter.
    fn read(&mut self, chunk: Bytes) -> Result<Bytes, ProxyError> {
        self.exchange.meter_body(&chunk);
        if let Some(receipt) = &mut self.receipt {
            receipt.push(&chunk);
        }
        match &mut self.reading {
            Some(reading) => reading.push(chunk, &self.exchange),
            None => Ok(chunk),
        }
    }

    fn fail(&mut self, error: ProxyError) {
        self.exchange.set_error(error);
        // A client that has stopped reading must not keep the filter's memory.
        self.filter = BodyFilter::none(&self.exchange);
        self.state = State::Failed { is_flushed: false };
    }

    fn finish(
        &mut self,
        last_chunk: Bytes,
        mut trailers: Option<HeaderMap>,
    ) -> Result<(), ProxyError> {
        self.filter.finish(
            &self.exchange,
            last_chunk,
            trailers.as_mut(),
            &mut self.ready,
        )?;
        if let Some(trailers) = &mut trailers {
            // It has no meaning there, and HTTP/2 clients refuse it.
            trailers.remove(CONTENT_LENGTH);
            headers::filter_inbound(trailers, &self.exchange);
        }
        if self.origin.lacked_close_notify() && self.promised_bytes.is_none() {
            self.exchange
                .set_note("the origin closed without TLS's close_notify");
        }
        self.state = State::Ended { trailers };
        Ok(())
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = ErrorCode;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, ErrorCode>>> {
        let this = self.get_mut();
        loop {
            if let ResponseReader::Http1Client(guard) = &this.reader
                && let Some(chunk) = this.ready.front()
            {
                ready!(guard.poll_room_for(chunk.len(), this.origin.batch_bytes()));
            }
            if let Some(chunk) = this.ready.pop_front() {
                if let Some(promised) = &mut this.promised_bytes {
                    *promised = promised.saturating_sub(chunk.len() as u64);
                }
                match this.read(chunk) {
                    Ok(chunk) if chunk.is_empty() => continue,
                    Ok(chunk) => return Poll::Ready(Some(Ok(Frame::data(chunk)))),
                    Err(error) => {
                        this.ready.clear();
                        this.fail(error);
                    }
                }
            }
            match &mut this.state {
                State::Reading => {
                    if let Err(error) = ready!(this.poll_advance(context)) {
                        this.fail(error);
                    }
                }
                State::Ended { trailers } => {
                    return Poll::Ready(
                        trailers
                            .take()
                            .map(|trailers| Ok(Frame::trailers(trailers))),
                    );
                }
                // An error at once would make hyper discard what it has not yet written, even the
                // head.
                State::Failed { is_flushed } => {
                    if let ResponseReader::Http1Client(guard) = &this.reader {
                        guard.abort();
                        return Poll::Pending;
                    }
                    if *is_flushed {
                        return Poll::Ready(Some(Err(ErrorCode::Cancelled)));
                    }
                    *is_flushed = true;
                    context.waker().wake_by_ref();
                    return Poll::Pending;
                }
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.ready.is_empty() && matches!(self.state, State::Ended { trailers: None })
    }
}

impl Drop for ResponseBody {
    fn drop(&mut self) {
        if let Some(receipt) = self.receipt.take() {
            receipt.finish(&self.exchange);
        }
        // hyper stops reading once it has the promised length.
        if self.is_end_stream() || self.promised_bytes == Some(0) {
            self.exchange.set_stage(Stage::Complete);
        }
    }
}
