//! One run's drops, between the kernel's ring buffer and the run's audit log.

use std::{borrow::Cow, mem};

use parking_lot::Mutex;

use crate::{
    audit::{AuditLog, Record, RecordKind, UsageCounters},
    error::ErrorCode,
    lock::{DropReason, Dropped},
};

/// Four seconds of the events that the kernel sends for one run. Past this an event loses its
/// details, and is still counted from the kernel's totals.
const MAX_QUEUED_EVENTS: usize = 256;

/// The drop events of one run that wait to be written. Adding one never waits for the disk.
#[derive(Default)]
pub struct DropQueue {
    events: Mutex<Vec<Dropped>>,
    /// Held while drops are written, so that an event on its way to the log is not also taken for
    /// a drop that sent no event.
    writing: Mutex<()>,
}

impl DropQueue {
    pub fn push(&self, event: Dropped) {
        let mut events = self.events.lock();
        if events.len() < MAX_QUEUED_EVENTS {
            events.push(event);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.events.lock().is_empty()
    }

    /// Writes the queued events.
    pub fn record(&self, audit: &AuditLog, usage: &UsageCounters) {
        self.record_up_to([], audit, usage);
    }

    /// Writes the queued events, and then a count of any more drops that `kernel_totals` has.
    pub fn record_up_to(
        &self,
        kernel_totals: impl IntoIterator<Item = (DropReason, u64)>,
        audit: &AuditLog,
        usage: &UsageCounters,
    ) {
        let _writing = self.writing.lock();
        let events = mem::take(&mut *self.events.lock());
        for event in events {
            usage.count_drop(event.reason);
            audit.record(&Record {
                address: event.address,
                port: event.port,
                protocol: Some(protocol_name(event.protocol)),
                target: event.local_port.map(|port| port.to_string().into()),
                ..drop_record(event.reason)
            });
        }
        for (reason, total) in kernel_totals {
            let missed = usage.catch_up_drops(reason, total);
            if missed > 0 {
                audit.record(&Record {
                    count: Some(missed),
                    ..drop_record(reason)
                });
            }
        }
    }
}

fn drop_record(reason: DropReason) -> Record<'static> {
    let code = match reason {
        DropReason::Datagram => ErrorCode::DatagramBlocked,
        DropReason::SocketType => ErrorCode::SocketBlocked,
        DropReason::Egress => ErrorCode::EgressBlocked,
        DropReason::Ingress => ErrorCode::IngressBlocked,
        DropReason::Closed => ErrorCode::DoorClosed,
    };
    Record::new(RecordKind::Drop).with_error(code)
}

fn protocol_name(number: u8) -> Cow<'static, str> {
    match i32::from(number) {
        libc::IPPROTO_ICMP | libc::IPPROTO_ICMPV6 => "icmp".into(),
        libc::IPPROTO_TCP => "tcp".into(),
        libc::IPPROTO_UDP => "udp".into(),
        other => format!("ip-{other}").into(),
    }
}
