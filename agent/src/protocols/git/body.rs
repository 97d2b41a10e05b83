//! The two kinds of git request whose bodies are judged: a push, and an LFS batch.

use flate2::{Decompress, FlushDecompress, Status};
use serde::{Deserialize, Serialize};

use super::{
    lfs::LfsBatch,
    push::{Push, PushReader},
};
use crate::{
    error::ProxyError,
    memory::{BudgetedBuffer, MemoryAccount},
    protocols::{
        body_format::{BodyEncoding, BodyFormat, BodyReader, PrefixParser},
        parsed_body::ParsedBody,
    },
};

/// About what an inflater keeps.
const INFLATER_BYTES: usize = 64 << 10;

pub const PUSH: BodyFormat = BodyFormat {
    name: "push",
    content_type: "application/x-git-receive-pack-request",
    max_bytes: Push::MAX_BYTES,
    reader: BodyReader::Prefix(new_push_parser),
};

pub const LFS_BATCH: BodyFormat = BodyFormat {
    name: "lfs",
    content_type: "application/vnd.git-lfs+json",
    max_bytes: LfsBatch::MAX_BYTES,
    reader: BodyReader::Whole(|body| Ok(ParsedBody::new(GitBody::Lfs(LfsBatch::read(body)?)))),
};

/// All that a decision needs of a git request's body. As JSON, it is a record's `about`.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum GitBody {
    Push(Push),
    Lfs(LfsBatch),
}

/// The parser for the commands at the start of a push. The pack follows them, and is not read.
struct PushParser {
    reader: PushReader,
    /// Git compresses a push of more than 1 KiB. The origin gets the bytes as they came.
    inflater: Option<Decompress>,
    /// What has been inflated. It is also charged for the parsed commands.
    inflated: BudgetedBuffer,
    memory: MemoryAccount,
}

fn new_push_parser(
    encoding: BodyEncoding,
    memory: &MemoryAccount,
) -> Result<Box<dyn PrefixParser>, ProxyError> {
    let mut parser = PushParser {
        reader: PushReader::default(),
        inflater: None,
        inflated: memory.buffer(),
        memory: memory.clone(),
    };
    if encoding == BodyEncoding::Gzip {
        parser.inflated.charge(INFLATER_BYTES)?;
        parser.inflater = Some(Decompress::new_gzip(15));
    }
    Ok(Box::new(parser))
}

impl PrefixParser for PushParser {
    fn advance(&mut self, body: &[u8], ended: bool) -> Result<Option<ParsedBody>, ProxyError> {
        let push = match &mut self.inflater {
            Some(inflater) => {
                inflate_commands(inflater, &mut self.inflated, &mut self.reader, body, ended)?
            }
            None => self
                .reader
                .advance(body, ended)
                .map_err(ProxyError::unreadable)?,
        };
        let Some(mut push) = push else {
            return Ok(None);
        };

        // The parsed commands are kept for as long as the pack streams, and take about as much
        // memory as their text did.
        if self.inflater.is_none() {
            self.inflated.charge(body.len())?;
        }
        push.source = std::mem::replace(&mut self.inflated, self.memory.buffer()).freeze();
        Ok(Some(ParsedBody::new(GitBody::Push(push))))
    }
}

/// Inflates `body` no further than `reader` needs.
fn inflate_commands(
    inflater: &mut Decompress,
    inflated: &mut BudgetedBuffer,
    reader: &mut PushReader,
    body: &[u8],
    ended: bool,
) -> Result<Option<Push>, ProxyError> {
    let mut buffer = [0; 8 << 10];
    loop {
        let unread = body.get(inflater.total_in() as usize..).unwrap_or_default();
        let produced_before = inflater.total_out();
        let status = inflater
            .decompress(unread, &mut buffer, FlushDecompress::None)
            .map_err(|_| ProxyError::unreadable("it is not gzip"))?;
        let produced = (inflater.total_out() - produced_before) as usize;
        inflated.extend(&buffer[..produced])?;

        let stream_ended = status == Status::StreamEnd;
        let all_read = inflater.total_in() as usize == body.len();
        let push = reader
            .advance(inflated.as_ref(), stream_ended && ended && all_read)
            .map_err(ProxyError::unreadable)?;
        if push.is_some() {
            return Ok(push);
        }
        if inflated.as_ref().len() > Push::MAX_BYTES {
            return Err(ProxyError::too_large_to_read());
        }
        if stream_ended && !all_read {
            return Err(ProxyError::unreadable("it is gzip in several pieces"));
        }
        if stream_ended || produced == 0 {
            return Ok(None);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::{Compression, write::GzEncoder};

    use super::*;
    use crate::{error::ErrorCode, memory::MemoryLimits, protocols::git::push::tests::wire};

    fn gzip(plain: &[u8]) -> Vec<u8> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(plain).unwrap();
        encoder.finish().unwrap()
    }

    /// Whether the commands are whole.
    fn read_gzip(body: &[u8], ended: bool) -> Result<bool, ProxyError> {
        let mut parser = new_push_parser(BodyEncoding::Gzip, &MemoryAccount::default())?;
        Ok(parser.advance(body, ended)?.is_some())
    }

    #[test]
    fn compressed_commands_are_read_only_from_one_whole_stream() {
        let whole = gzip(&wire("Z A refs/x|."));
        assert!(read_gzip(&whole, true).unwrap());
        assert!(!read_gzip(&whole[..12], false).unwrap());

        let unfinished = gzip(&wire("Z A refs/x"));
        assert!(!read_gzip(&unfinished, false).unwrap());
        assert!(read_gzip(&unfinished, true).is_err());

        let pieces = [unfinished, gzip(&wire("Z A refs/y|."))].concat();
        let error = read_gzip(&pieces, true).unwrap_err();
        assert!(error.cause_for_run().unwrap().contains("several pieces"));
    }

    #[test]
    fn a_push_is_refused_when_its_run_has_no_memory_for_it() {
        let plain = wire("Z A refs/x|.");
        for (encoding, body, room) in [
            (BodyEncoding::Identity, plain.clone(), 0),
            (BodyEncoding::Gzip, gzip(&plain), INFLATER_BYTES - 1),
            (BodyEncoding::Gzip, gzip(&plain), INFLATER_BYTES),
        ] {
            let memory = MemoryAccount::default();
            let _held = memory
                .reserve(MemoryLimits::DEFAULT_PER_RUN_BYTES - room)
                .unwrap();
            let read =
                new_push_parser(encoding, &memory).and_then(|mut it| it.advance(&body, true));
            let code = read.err().map(|error| error.code);
            assert_eq!(
                code,
                Some(ErrorCode::TooManyConnections),
                "with {room} bytes"
            );
        }
    }
}
