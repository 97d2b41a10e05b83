//! The origin's answer to a push: `report-status`, as `gitprotocol-pack(5)` defines it.

use gix_packetline::{
    PacketLineRef,
    decode::{Stream, streaming},
};

use crate::audit::PushReport;

/// How many refs of each kind a record lists, as the record of the push does.
const MAX_RECORDED_REFS: usize = 100;
/// The band that carries the report. The others carry what the origin's hooks print.
const DATA_BAND: &[u8] = b"\x01";
const REPORT_START: &[u8] = b"unpack ";

/// `None` if the body holds no report.
pub fn read_report(body: &[u8]) -> Option<PushReport> {
    let is_plain = packets(body).next()?.starts_with(REPORT_START);
    if is_plain {
        return read_lines(body);
    }
    let in_band: Vec<&[u8]> = packets(body)
        .filter_map(|packet| packet.strip_prefix(DATA_BAND))
        .collect();
    read_lines(&in_band.concat())
}

fn read_lines(report: &[u8]) -> Option<PushReport> {
    let mut lines = packets(report);
    if !lines.next()?.starts_with(REPORT_START) {
        return None;
    }
    let mut read = PushReport::default();
    for line in lines {
        let line = String::from_utf8_lossy(line);
        let mut words = line.trim_end().split(' ');
        let refs = match words.next() {
            Some("ok") => &mut read.accepted,
            Some("ng") => &mut read.rejected,
            _ => continue,
        };
        if refs.len() < MAX_RECORDED_REFS {
            refs.extend(words.next().map(String::from));
        }
    }
    Some(read)
}

/// The data of each packet line, up to the first that is a flush or is not whole.
fn packets(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let Ok(Stream::Complete {
            line: PacketLineRef::Data(data),
            bytes_consumed,
        }) = streaming(bytes)
        else {
            return None;
        };
        bytes = bytes.get(bytes_consumed..)?;
        Some(data)
    })
}
