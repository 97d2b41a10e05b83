//! One recorded request, WebSocket or tunnel, from its decision to its outcome.

use std::{
    collections::HashMap,
    net::IpAddr,
    sync::{Arc, OnceLock, Weak},
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::StatusCode;
use parking_lot::Mutex;
use tracing::{Span, debug};

use super::{
    asked::Asked,
    context::RunContext,
    metering::{CallEnd, Meter},
    range::RangeRequest,
    records,
    snapshot::PolicySnapshot,
};
use crate::{
    audit::{Record, RecordKind, RecordedPermit},
    error::{ErrorCode, ProxyError, Refusal},
    limits::{ConnectionId, Direction, StreamLimits},
    memory::Reservation,
    protocols::CallProgress,
    redact::Needles,
    tasks::{TaskHandle, Tasks},
    upstream::MIN_STREAM_BYTES,
};

/// Once one side has finished, a silent other side is not waited for long.
const HALF_CLOSED_IDLE: Duration = Duration::from_secs(120);

/// One run's exchanges that have not ended, by the id of their record.
#[derive(Default)]
pub struct OpenExchanges(Mutex<HashMap<u64, Weak<Exchange>>>);

/// A request on its way, which counts its bytes. Its outcome is recorded when it is dropped, so no
/// cancellation can lose that record.
pub struct Exchange {
    pub run: Arc<RunContext>,
    /// The policy under which this request was allowed.
    pub snapshot: Arc<PolicySnapshot>,
    pub permit: RecordedPermit,
    pub started_at: Instant,
    /// Set as the request leaves, if its response will be searched.
    pub asked: OnceLock<Asked>,
    /// Whether it is a model call, whose response is read for its usage.
    pub is_metered: bool,
    open_exchanges: Arc<OpenExchanges>,
    /// The request's span, as the exchange outlives the future that began it.
    span: Span,
    progress: Mutex<Progress>,
}

/// What has happened to an exchange so far.
struct Progress {
    stage: Stage,
    /// The service's limits, which a new policy may replace.
    limits: StreamLimits,
    /// The task that serves the client's side.
    client_task: Option<TaskHandle>,
    last_active_at: Instant,
    /// The size of the request's head, which is sent once `has_connected`.
    head_bytes: u64,
    has_connected: bool,
    sent_bytes: u64,
    received_bytes: u64,
    address: Option<IpAddr>,
    connection: Option<ConnectionId>,
    /// Pays for the head, and for the smallest buffers with which the stream can move.
    reservation: Option<Reservation>,
    status: Option<u16>,
    meter: Option<Box<Meter>>,
    /// Whether an origin may have received the request, and has not rejected it.
    may_be_billed: bool,
    /// Something unusual about an exchange that did not fail, for its outcome.
    note: Option<&'static str>,
    /// The origin's receipt, for its outcome.
    about: Option<Box<serde_json::Value>>,
    /// The time that Postern itself took.
    own_time: Option<Duration>,
    masked: u64,
    /// The first reason for which it was stopped. Later ones are its effects.
    error: Option<ProxyError>,
    outcome_is_recorded: bool,
    outcome_id: Option<u64>,
}

/// How far an exchange has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    AwaitingResponse,
    Streaming,
    HalfClosed,
    Complete,
}

impl OpenExchanges {
    pub fn open(
        self: &Arc<Self>,
        run: Arc<RunContext>,
        snapshot: Arc<PolicySnapshot>,
        permit: RecordedPermit,
        meter: Option<Box<Meter>>,
        started_at: Instant,
    ) -> Arc<Exchange> {
        let is_metered = meter.is_some();
        let progress = Progress {
            stage: Stage::AwaitingResponse,
            limits: permit.service().limits,
            client_task: Tasks::current(),
            last_active_at: started_at,
            head_bytes: 0,
            has_connected: false,
            sent_bytes: 0,
            received_bytes: 0,
            address: None,
            connection: None,
            reservation: None,
            status: None,
            meter,
            may_be_billed: false,
            note: None,
            about: None,
            own_time: None,
            masked: 0,
            error: None,
            outcome_is_recorded: false,
            outcome_id: None,
        };
        let exchange = Arc::new(Exchange {
            run,
            snapshot,
            permit,
            started_at,
            asked: OnceLock::new(),
            is_metered,
            open_exchanges: self.clone(),
            span: Span::current(),
            progress: Mutex::new(progress),
        });
        self.0
            .lock()
            .insert(exchange.permit.id(), Arc::downgrade(&exchange));
        exchange
    }

    pub fn count(&self) -> usize {
        self.0.lock().len()
    }

    pub fn all(&self) -> Vec<Arc<Exchange>> {
        self.0.lock().values().filter_map(Weak::upgrade).collect()
    }
}

impl Exchange {
    /// The secrets to mask in the response. `None` on a service without a credential.
    pub fn needles(&self) -> Option<&Arc<Needles>> {
        let has_credential = self.permit.service().has_credential();
        has_credential.then(|| self.snapshot.keyring.needles())
    }

    pub fn range_request(&self) -> Option<&RangeRequest> {
        self.asked.get()?.range.as_deref()
    }

    pub fn limits(&self) -> StreamLimits {
        self.progress.lock().limits
    }

    /// Makes the calling task the one that serves the client. Gives false if the exchange was
    /// aborted meanwhile.
    pub fn take_over(&self) -> bool {
        let mut progress = self.progress.lock();
        progress.client_task = Tasks::current();
        progress.error.is_none()
    }

    /// Waits until the run has memory for one more stream, whose head has `head_bytes`.
    pub async fn reserve_memory(&self, head_bytes: u64) -> Result<(), ProxyError> {
        let bytes = MIN_STREAM_BYTES + head_bytes as usize;
        let reservation = self.run.memory.reserve_or_wait(bytes).await?;
        let mut progress = self.progress.lock();
        progress.reservation = Some(reservation);
        progress.head_bytes = head_bytes;
        Ok(())
    }

    /// A tunnel has an address, and no connection that others could share. Fails if the address was
    /// denied while the exchange had none, and nothing may then be written to it.
    pub fn set_connection(
        &self,
        address: Option<IpAddr>,
        connection: Option<ConnectionId>,
    ) -> Result<(), ProxyError> {
        debug!(address = address.map(tracing::field::display), "connected");
        self.progress.lock().address = address;
        self.check_still_allowed()?;

        let mut progress = self.progress.lock();
        progress.connection = connection;
        progress.has_connected = true;
        progress.may_be_billed = true;
        Ok(())
    }

    pub fn address(&self) -> Option<IpAddr> {
        self.progress.lock().address
    }

    /// Shows a model call's meter the next bytes of its response.
    pub fn meter_body(&self, chunk: &[u8]) {
        if self.is_metered
            && let Some(meter) = &mut self.progress.lock().meter
        {
            meter.reader.push_body(chunk);
        }
    }

    /// Shows a model call's meter the next message of its WebSocket.
    pub fn meter_message(&self, message: &[u8]) -> CallProgress {
        let mut progress = self.progress.lock();
        progress.last_active_at = Instant::now();
        let call_progress = match &mut progress.meter {
            Some(meter) => meter.reader.push_message(message),
            None => CallProgress::Ended,
        };
        progress.may_be_billed &= call_progress != CallProgress::Rejected;
        call_progress
    }

    /// Notes that the request will be sent again, so what fails next is not this connection's fault.
    pub fn leave_connection(&self) {
        self.progress.lock().connection = None;
    }

    pub fn set_note(&self, note: &'static str) {
        self.progress.lock().note = Some(note);
    }

    pub fn set_about(&self, about: serde_json::Value) {
        self.progress.lock().about = Some(Box::new(about));
    }

    pub fn set_status(&self, status: StatusCode, own_time: Duration) {
        let mut progress = self.progress.lock();
        progress.status = Some(status.as_u16());
        progress.may_be_billed &= status.is_success();
        progress.own_time = Some(own_time);
        progress.last_active_at = Instant::now();
    }

    pub fn set_stage(&self, stage: Stage) {
        if stage == Stage::Streaming {
            self.run
                .limiter
                .breaker
                .record_response(self.permit.authority());
        }
        self.progress.lock().stage = stage;
    }

    /// Notes secrets that were masked. `place` is for the log, as in "in a header".
    pub fn count_masks(&self, count: u64, place: &'static str) {
        if count == 0 {
            return;
        }
        let mut progress = self.progress.lock();
        // The first is recorded at once, as the stream may last for hours. The outcome has the
        // total.
        if progress.masked == 0 {
            debug!(parent: &self.span, "masked a secret {place}");
            let record = Record {
                detail: Some(place.into()),
                ..self.linked_record(RecordKind::Redaction)
            };
            self.run.audit.record(&record);
        }
        progress.masked += count;
    }

    /// Counts bytes as they arrive. Past a cap or a budget, `chunk` is shortened to what still
    /// fits.
    pub fn count_bytes(&self, direction: Direction, chunk: &mut Bytes) -> Result<(), ErrorCode> {
        let mut progress = self.progress.lock();
        let offered = chunk.len() as u64;
        let cap = progress.limits.cap(direction);
        let within_cap = offered.min(cap.saturating_sub(*progress.bytes(direction)));
        let budget = self.run.limits().budget(direction);
        let granted = match &progress.error {
            Some(error) => Err(error.code),
            None => self.run.limiter.usage.spend(direction, within_cap, budget),
        };

        chunk.truncate(granted.unwrap_or(0) as usize);
        *progress.bytes(direction) += chunk.len() as u64;
        progress.last_active_at = Instant::now();
        let code = match granted {
            Ok(granted) if granted == offered => return Ok(()),
            Ok(granted) if granted == within_cap => direction.too_large(),
            Ok(_) => direction.budget_spent(),
            Err(code) => code,
        };
        progress.error.get_or_insert(code.into());
        Err(code)
    }

    /// When the origin's time to answer runs out. It counts from the last byte sent.
    pub fn response_deadline(&self) -> Instant {
        let progress = self.progress.lock();
        progress.last_active_at + progress.limits.response_timeout()
    }

    pub fn has_idled_out(&self) -> bool {
        let progress = self.progress.lock();
        let timeout = match progress.stage {
            Stage::AwaitingResponse => return false,
            Stage::Streaming => progress.limits.idle_timeout(),
            Stage::HalfClosed | Stage::Complete => {
                progress.limits.idle_timeout().min(HALF_CLOSED_IDLE)
            }
        };
        progress.last_active_at.elapsed() > timeout
    }

    /// Fails if the run's policy has been replaced by one that does not let the exchange go on.
    pub fn check_still_allowed(&self) -> Result<(), ProxyError> {
        if self.run.is_current(&self.snapshot) || self.renew(&self.run.snapshot()) {
            return Ok(());
        }
        Err(ErrorCode::ScopeNarrowed.into())
    }

    /// Whether a new policy lets the exchange go on. If so, it goes on under the new limits.
    pub fn renew(&self, snapshot: &PolicySnapshot) -> bool {
        let Some(service) = snapshot.service_for_stream(&self.permit, &self.snapshot) else {
            return false;
        };
        let mut progress = self.progress.lock();
        progress.limits = service.limits;

        let node = &snapshot.dialler.settings.addresses;
        let is_reachable = |address| service.route.may_stay_at(address, node);
        progress.address.is_none_or(is_reachable)
    }

    /// Notes why the exchange ends, for its outcome.
    pub fn set_error(&self, error: ProxyError) {
        self.progress.lock().error.get_or_insert(error);
    }

    /// Notes that the client broke off its request. Once the origin has answered, that is no error.
    pub fn client_left(&self) {
        let mut progress = self.progress.lock();
        if progress.status.is_none() {
            progress.error.get_or_insert(ErrorCode::Cancelled.into());
        }
    }

    /// Ends the exchange from outside, by dropping the task that serves its client.
    pub fn abort(&self, code: ErrorCode) {
        let mut progress = self.progress.lock();
        progress.error.get_or_insert(code.into());
        if let Some(task) = &progress.client_task {
            task.abort();
        }
    }

    /// Ends the exchange before any of a response has been passed on, and records its outcome.
    pub fn fail(&self, error: ProxyError) -> Refusal {
        let error = self.progress.lock().error.get_or_insert(error).clone();
        let audit_id = self.record_outcome(|record| self.run.audit.record(record));
        Refusal::new(&error, audit_id)
    }

    /// A record that refers to the request's own.
    fn linked_record(&self, kind: RecordKind) -> Record<'_> {
        let mut record = Record::new(kind)
            .with_service(self.permit.service())
            .with_authority(self.permit.authority());
        record.request = Some(self.permit.id());
        record
    }

    /// Writes the outcome, unless that has been done, and gives the id of its record.
    #[expect(clippy::disallowed_methods, reason = "this writes the record")]
    fn record_outcome(&self, write: impl FnOnce(&Record) -> Option<u64>) -> Option<u64> {
        let mut progress = self.progress.lock();
        if progress.outcome_is_recorded {
            return progress.outcome_id;
        }
        let has_sent_head = progress.has_connected && progress.head_bytes > 0;
        let mut record = Record {
            // Only the decision says how.
            auth: None,
            sent_head_bytes: has_sent_head.then_some(progress.head_bytes),
            address: progress.address,
            status: progress.status,
            sent_bytes: Some(progress.sent_bytes),
            received_bytes: Some(progress.received_bytes),
            duration_ms: Some(self.started_at.elapsed().as_millis() as u64),
            added_us: progress.own_time.map(|time| time.as_micros() as u64),
            masked: (progress.masked > 0).then_some(progress.masked),
            detail: progress.note.map(Into::into),
            about: progress.about.take().map(|about| *about),
            ..self
                .linked_record(RecordKind::Outcome)
                .with_credentials(self.permit.credentials())
        };
        if let Some(meter) = progress.meter.take() {
            let end = if progress.may_be_billed {
                CallEnd::Billed
            } else {
                CallEnd::NotBilled
            };
            let mut usage = meter.settle(end);
            usage.model = records::loggable_text(&self.snapshot, &usage.model).into_owned();
            record.usage = Some(Box::new(usage));
        }
        if let Some(error) = &progress.error {
            record.address = error.address.or(progress.address);
            record.detail = error
                .detail_for_log()
                .map(|detail| Record::truncate_text(detail.into()));
            record = record.with_error(error.code);
            if progress.status.is_none() && progress.stage == Stage::AwaitingResponse {
                self.run.limiter.breaker.record_failure(
                    self.permit.authority(),
                    progress.connection,
                    error.code,
                    Instant::now(),
                );
            }
        } else if progress.stage != Stage::Complete {
            record = record.with_error(ErrorCode::Cancelled);
        }

        let audit_id = write(&record);
        debug!(
            parent: &self.span,
            code = record.code.map(ErrorCode::code),
            sent_bytes = progress.sent_bytes,
            received_bytes = progress.received_bytes,
            audit_id,
            "ended"
        );
        progress.outcome_is_recorded = true;
        progress.outcome_id = audit_id;
        audit_id
    }
}

impl Progress {
    fn bytes(&mut self, direction: Direction) -> &mut u64 {
        match direction {
            Direction::Sent => &mut self.sent_bytes,
            Direction::Received => &mut self.received_bytes,
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let audit = &self.run.audit;
        // The outcomes of a busy run share their writes.
        let is_alone = self.open_exchanges.count() + audit.waiting_requests() == 1;
        self.record_outcome(|record| {
            if is_alone {
                audit.record(record)
            } else {
                audit.record_in_batch(record, &self.run.tasks)
            }
        });
        self.open_exchanges.0.lock().remove(&self.permit.id());
    }
}
