//! Content encodings.

use std::io::Write;

use flate2::{
    Compression,
    write::{DeflateEncoder, GzEncoder, ZlibEncoder},
};
use proptest::prelude::*;

use super::{for_all, split};
use crate::{
    memory::{MemoryAccount, MemoryLimits},
    redact::{
        Dialect, GrpcInflater,
        decoder::Decoder,
        error::ScanError::{self, Unreadable},
    },
};

/// Each format, and its name in `Content-Encoding`.
pub const FORMATS: [(&str, &str); 5] = [
    ("gzip", "gzip"),
    ("zlib", "deflate"),
    ("raw", "deflate"),
    ("br", "br"),
    ("zstd", "zstd"),
];

/// Finishes its stream when dropped.
pub fn encoder<'a>(format: &str, sink: impl Write + 'a) -> Box<dyn Write + 'a> {
    match format {
        "gzip" => Box::new(GzEncoder::new(sink, Compression::fast())),
        "zlib" => Box::new(ZlibEncoder::new(sink, Compression::fast())),
        "raw" => Box::new(DeflateEncoder::new(sink, Compression::fast())),
        "br" => Box::new(brotli::CompressorWriter::new(sink, 4096, 1, 22)),
        _ => Box::new(zstd::Encoder::new(sink, 1).unwrap().auto_finish()),
    }
}

pub fn compress(format: &str, plain: &[u8]) -> Vec<u8> {
    let mut wire = Vec::new();
    encoder(format, &mut wire).write_all(plain).unwrap();
    wire
}

fn decoder_for(encodings: &str) -> Result<Option<Decoder>, ScanError> {
    Decoder::for_encodings(encodings, &MemoryAccount::default())
}

/// Decodes what it can of `wire`, and returns that with the decoder.
pub fn feed(encodings: &str, wire: &[u8], size: usize) -> Result<(Vec<u8>, Decoder), ScanError> {
    let mut plain = Vec::new();
    let mut decoder = decoder_for(encodings)?.unwrap();
    for chunk in split(wire, &[size]) {
        decoder.push(chunk);
        while let Some(piece) = decoder.pull()? {
            assert!((1..=32 * 1024).contains(&piece.len()));
            plain.extend_from_slice(&piece);
        }
    }
    Ok((plain, decoder))
}

fn decode(encodings: &str, wire: &[u8], size: usize) -> Result<Vec<u8>, ScanError> {
    let (plain, decoder) = feed(encodings, wire, size)?;
    decoder.finish().map(|()| plain)
}

pub fn sample() -> Vec<u8> {
    (0..9000)
        .flat_map(|index| format!("line {}\n", index % 700).into_bytes())
        .collect()
}

#[test]
fn the_header_is_read_strictly() {
    for (value, verdict) in [
        ("", Ok(false)),
        ("Identity, ", Ok(false)),
        ("aws-chunked", Ok(false)),
        ("gzip,aws-chunked", Ok(true)),
        ("X-GZIP", Ok(true)),
        ("br ,identity,\tzstd", Ok(true)),
        ("gzip, gzip, gzip", Err(Unreadable)),
        ("compress", Err(Unreadable)),
        ("dcb, gzip", Err(Unreadable)),
        ("gzip;q=1", Err(Unreadable)),
    ] {
        assert_eq!(
            decoder_for(value).map(|decoder| decoder.is_some()),
            verdict,
            "{value}"
        );
    }
}

#[test]
fn each_format_decodes_alone_and_stacked() {
    let plain = sample();
    for (format, name) in FORMATS {
        let wire = compress(format, &plain);
        for size in [1, 1 << 20] {
            assert!(decode(name, &wire, size).as_ref() == Ok(&plain), "{format}");
        }
        for (outer, outer_name) in FORMATS {
            let stacked = decode(
                &format!("{name}, {outer_name}"),
                &compress(outer, &wire),
                100,
            );
            assert!(stacked.as_ref() == Ok(&plain), "{format} in {outer}");
        }
    }
}

#[test]
fn only_gzip_and_zstd_may_be_concatenated() {
    for (format, name) in FORMATS {
        let wire = [
            compress(format, b"one "),
            compress(format, b""),
            compress(format, b"two"),
        ]
        .concat();
        let expected = matches!(format, "gzip" | "zstd").then(|| b"one two".to_vec());
        for size in [1, 1000] {
            assert_eq!(decode(name, &wire, size).ok(), expected, "{format}");
        }
    }
}

#[test]
fn a_truncated_or_overlong_stream_is_an_error() {
    for (format, name) in FORMATS {
        let wire = compress(format, b"some text, some text");
        assert_eq!(decode(name, b"", 1), Ok(Vec::new()));
        for end in 1..wire.len() {
            assert_eq!(
                decode(name, &wire[..end], 7),
                Err(Unreadable),
                "{format} cut at {end}"
            );
        }
        assert_eq!(
            decode(name, &[&wire, &b"plain text"[..]].concat(), 7),
            Err(Unreadable),
            "{format}"
        );
    }
}

#[test]
fn what_is_flushed_comes_out_at_once() {
    for (format, name) in FORMATS {
        for plain in [b"data: event\n\n".to_vec(), sample()] {
            let mut wire = Vec::new();
            let mut encoder = encoder(format, &mut wire);
            encoder
                .write_all(&plain)
                .and_then(|()| encoder.flush())
                .unwrap();
            // Dropping it would end the stream.
            std::mem::forget(encoder);
            assert!(feed(name, &wire, 1 << 20).unwrap().0 == plain, "{format}");
        }
    }
}

#[test]
fn a_bomb_is_decoded_only_as_far_as_it_is_pulled() {
    let gibibytes = compress("zstd", &compress("zstd", &vec![0; 1 << 20]).repeat(1 << 14));
    let mut decoder = decoder_for("zstd, zstd").unwrap().unwrap();
    decoder.push(gibibytes.into());
    assert_eq!(decoder.pull().unwrap().unwrap().len(), 32 * 1024);
}

#[test]
fn a_bomb_that_decodes_to_nothing_is_an_error() {
    let empty_blocks = b"\0\0\0\xff\xff".repeat(100_000);
    assert_eq!(
        feed("deflate, zstd", &compress("zstd", &empty_blocks), 1000).err(),
        Some(Unreadable)
    );
}

#[test]
fn a_large_window_is_an_error() {
    for (window_log, is_allowed) in [(23, true), (24, false)] {
        let empty_frame = [0x28, 0xb5, 0x2f, 0xfd, 0, (window_log - 10) << 3, 1, 0, 0];
        assert_eq!(decode("zstd", &empty_frame, 1).is_ok(), is_allowed);
    }
    let params = brotli::enc::BrotliEncoderParams {
        large_window: true,
        lgwin: 25,
        quality: 2,
        ..Default::default()
    };
    let mut wire = Vec::new();
    brotli::BrotliCompress(&mut &b"text"[..], &mut wire, &params).unwrap();
    assert_eq!(decode("br", &wire, 100), Err(Unreadable));
}

#[test]
fn an_error_is_final() {
    let mut decoder = decoder_for("gzip").unwrap().unwrap();
    decoder.push("not gzip".into());
    assert_eq!(decoder.pull(), Err(Unreadable));
    decoder.push(compress("gzip", b"text").into());
    assert_eq!(
        (decoder.pull(), decoder.finish()),
        (Err(Unreadable), Err(Unreadable))
    );
}

#[test]
fn no_damage_panics_a_decoder() {
    let wires = FORMATS.map(|(format, name)| (name, compress(format, &sample()[..500])));
    for_all(
        300,
        (0..wires.len(), any::<usize>(), any::<u8>(), 1..100_usize),
        |(format, at, byte, size)| {
            let (name, mut wire) = wires[format].clone();
            let at = at % wire.len();
            wire[at] = byte;
            let _ = decode(name, &wire, size);
        },
    );
}

#[test]
fn stacked_encodings_may_be_of_any_length_and_somewhat_wasteful() {
    // A stored block of two bytes takes seven.
    let wasteful = [
        &b"\0\x02\0\xfd\xffab".repeat(120_000)[..],
        b"\x01\0\0\xff\xff",
    ]
    .concat();
    assert_eq!(
        decode("deflate, zstd", &compress("zstd", &wasteful), 1000).map(|body| body.len()),
        Ok(240_000)
    );
    let padded = [
        &b"\0\x01\0\xfe\xffa".repeat(400_000)[..],
        b"\x01\0\0\xff\xff",
    ]
    .concat();
    assert_eq!(
        decode("deflate, zstd", &compress("zstd", &padded), 1000),
        Err(Unreadable)
    );
}

#[test]
fn chunks_may_be_queued_before_any_is_pulled() {
    let mut decoder = decoder_for("gzip").unwrap().unwrap();
    split(&compress("gzip", b"a"), &[5])
        .into_iter()
        .for_each(|chunk| decoder.push(chunk));
    assert_eq!(decoder.pull(), Ok(Some("a".into())));
}

#[test]
fn a_body_is_whole_only_if_each_of_its_layers_is() {
    let inner = compress("zstd", &sample());
    let wire = compress("gzip", &inner[..inner.len() - 1]);
    assert_eq!(decode("zstd, gzip", &wire, 1000), Err(Unreadable));
}

/// Inflates a gRPC body that has one message, whose prefix is `flags` and `length`.
fn inflate_grpc(
    flags: u8,
    length: usize,
    payload: &[u8],
    memory: &MemoryAccount,
) -> Result<usize, ScanError> {
    let mut inflater = GrpcInflater::for_encoding("gzip", Dialect::Grpc, memory)?.unwrap();
    inflater.push(&[&[flags][..], &(length as u32).to_be_bytes(), payload].concat());
    let mut bytes = 0;
    while let Some(piece) = inflater.pull()? {
        bytes += piece.len();
    }
    inflater.finish().map(|()| bytes)
}

#[test]
fn a_grpc_message_must_be_whole_and_fit_in_its_runs_memory() {
    let memory = MemoryAccount::default();
    let wire = compress("gzip", &vec![0; 1 << 20]);
    assert_eq!(
        inflate_grpc(1, wire.len(), &wire, &memory),
        Ok(5 + (1 << 20))
    );
    let cut = &wire[..wire.len() - 1];
    assert_eq!(inflate_grpc(1, cut.len(), cut, &memory), Err(Unreadable));
    assert_eq!(inflate_grpc(0, 9, b"short", &memory), Err(Unreadable));

    let _held = memory
        .reserve(MemoryLimits::DEFAULT_PER_RUN_BYTES - (1 << 19))
        .unwrap();
    let inflated = inflate_grpc(1, wire.len(), &wire, &memory);
    assert!(matches!(inflated, Err(ScanError::NeedsMemory(_))));
}
