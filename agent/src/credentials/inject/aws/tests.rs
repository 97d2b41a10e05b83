//! The expected signatures are AWS's: from the examples in the Amazon S3 API Reference, and from
//! the Signature Version 4 test suite of the AWS Common Runtime (Apache-2.0).

use super::*;

const S3_KEY: &str = r#"{
    "AccessKeyId": "AKIAIOSFODNN7EXAMPLE",
    "SecretAccessKey": "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"
}"#;
const SUITE_KEY: &str = "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY";

fn signer(service: &str, secret: &str) -> Signer {
    let region = "us-east-1".into();
    let access_key_id = Some("AKIDEXAMPLE".into());
    let settings = SigV4 {
        service: service.into(),
        region,
        access_key_id,
        allow_copy: false,
    };
    Signer::new(settings.into(), &Secret::new(secret.as_bytes()).unwrap()).unwrap()
}

/// `METHOD TARGET`, and a header on each further line.
fn head(text: &str) -> Parts {
    let mut lines = text.lines().map(str::trim);
    let (method, target) = lines.next().unwrap().split_once(' ').unwrap();
    let request = http::Request::builder().method(method).uri(target);
    let request = lines
        .map(|line| line.split_once(": ").unwrap())
        .fold(request, |request, (name, value)| {
            request.header(name, value)
        });
    request.body(()).unwrap().into_parts().0
}

fn signed(signer: &Signer, host: &'static str, request: &str) -> (String, Option<ChunkSigner>) {
    let time = if signer.is_s3() {
        "2013-05-24T00:00:00Z"
    } else {
        "2015-08-30T12:36:00Z"
    };
    let client = "\nauthorization: inert
        x-amz-date: 20000101T000000Z
        x-amz-security-token: planted
        host: elsewhere";
    let mut head = head(&[request, client].concat());
    let time = humantime::parse_rfc3339(time).unwrap();
    let payload = signer.prepare(&mut head, false).unwrap().unwrap();
    let chunks = signer
        .sign_at(&mut head, &HeaderValue::from_static(host), &payload, time)
        .unwrap();
    (
        head.headers["authorization"]
            .to_str()
            .unwrap()
            .split_once("Signature=")
            .unwrap()
            .1
            .into(),
        chunks,
    )
}

#[test]
fn s3_requests_are_signed_as_in_the_published_examples() {
    for (request, signature) in [
        (
            "GET /test.txt\nrange: bytes=0-9",
            "f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41",
        ),
        (
            "PUT /test$file.text
            date: Fri, 24 May 2013 00:00:00 GMT
            x-amz-storage-class: REDUCED_REDUNDANCY
            x-amz-content-sha256: 44ce7dd67c959e0d3524ffac1771dfbba87d2b6b4b4e99e42034a8b803f8b072",
            "98ad721746da40c64f1a55b78f14c238d841ea1380cd77a1b5971af0ece108bd",
        ),
        (
            "GET /?lifecycle",
            "fea454ca298b7da1c68078a5d1bdbfbbe0d65c699e0f91ac7a200a0136783543",
        ),
        (
            "GET /?max-keys=2&prefix=J",
            "34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7",
        ),
    ] {
        assert_eq!(
            signed(
                &signer("s3", S3_KEY),
                "examplebucket.s3.amazonaws.com",
                request
            )
            .0,
            signature,
            "{request}"
        );
    }
}

#[test]
fn other_requests_are_signed_as_in_the_published_suite() {
    let session = "6e86291e8372ff2a2260956d9b8aae1d763fbf315fa00fa31553b73ebf194267";
    let temporary = format!(r#"{{"SecretAccessKey": "{SUITE_KEY}", "SessionToken": "{session}"}}"#);
    for (secret, request, signature) in [
        (
            SUITE_KEY,
            "GET /?Param2=value2&Param1=value1",
            "b97d918cfa904a5beff61c982a1b6f458b799221646efd99d3219ec94cdf2500",
        ),
        (
            SUITE_KEY,
            "GET //example//",
            "9a624bd73a37c9a373b5312afbebe7a714a789de108f0bdfe846570885f57e84",
        ),
        (
            SUITE_KEY,
            "GET /\nmy-header1: value1\nmy-header2: \"a   b   c\"",
            "acc3ed3afb60bb290fc8d2dd0098b9911fcaa05412b367055dee359757a9c736",
        ),
        (
            SUITE_KEY,
            "POST /
            content-type: application/x-www-form-urlencoded
            content-length: 13
            x-amz-content-sha256: 9095672bbd1f56dfc5b65f3e153adc8731a4a654192329106275f4c7b24d0b6e",
            "d3875051da38690788ef43de4db0d8f280229d82040bfac253562e56c3f20e0b",
        ),
        (
            &temporary,
            "GET /",
            "07ec1639c89043aa0e3e2de82b96708f198cceab042d4a97044c66dd9f74e7f8",
        ),
    ] {
        assert_eq!(
            signed(&signer("service", secret), "example.amazonaws.com", request).0,
            signature,
            "{request}"
        );
    }
}

fn chunked_upload(headers: &str) -> (String, ChunkSigner) {
    let request = format!(
        "PUT /examplebucket/chunkObject.txt
        content-encoding: aws-chunked
        x-amz-decoded-content-length: 66560
        x-amz-storage-class: REDUCED_REDUNDANCY
        {headers}"
    );
    let (seed, chunks) = signed(&signer("s3", S3_KEY), "s3.amazonaws.com", &request);
    (seed, chunks.unwrap())
}

#[test]
fn chunks_are_signed_as_in_the_published_examples_however_they_arrive() {
    let body = |signatures: &[&str]| {
        let sizes = [65536, 1024].into_iter().zip(signatures);
        let mut body: String = sizes
            .map(|(size, signature)| {
                format!(
                    "{size:x};chunk-signature={signature}\r\n{}\r\n",
                    "a".repeat(size)
                )
            })
            .collect();
        body += &format!("0;chunk-signature={}\r\n", signatures[2]);
        if let Some(last) = signatures.get(3) {
            body +=
                &format!("x-amz-checksum-crc32c:sOO8/Q==\r\nx-amz-trailer-signature:{last}\r\n");
        }
        body + "\r\n"
    };
    for (headers, seed, signatures) in [
        (
            "x-amz-content-sha256: STREAMING-AWS4-HMAC-SHA256-PAYLOAD\ncontent-length: 66824",
            "4f232c4386841ef735655705268965c44a0e4690baa4adea153f7db9fa80a0a9",
            &[
                "ad80c730a21e5b8d04586a2213dd63b9a0e99e0e2307b0ade35a65485a288648",
                "0055627c9e194cb4542bae2aa5492e3c1575bbb81b612b7d234b86a503ef5497",
                "b6c6ea8a5354eaf15b3cb7646744f4275b71ea724fed81ceb9323e279d449df9",
            ][..],
        ),
        (
            "x-amz-content-sha256: STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER
            x-amz-trailer: x-amz-checksum-crc32c",
            "106e2a8a18243abcf37539882f36619c00e2dfc72633413f02d3b74544bfeb8e",
            &[
                "b474d8862b1487a5145d686f57f013e54db672cee1c953b3010fb58501ef5aa2",
                "1c1344b170168f8e65b41376b44b20fe354e373826ccbbe2c1d40a8cae51e5c7",
                "2ca2aba2005185cf7159c6277faf83795951dd77a3a99e6e65d5c9f85863f992",
                "d81f82fc3505edab99d459891051a732e8730629a2e4a59689829ca17fe2e435",
            ],
        ),
    ] {
        let sent = body(&vec![&*"0".repeat(64); signatures.len()]);
        for piece in [1, 7, 4096, sent.len()] {
            let (found, mut chunks) = chunked_upload(headers);
            let out: Vec<u8> = sent
                .as_bytes()
                .chunks(piece)
                .flat_map(|bytes| chunks.push(bytes).unwrap())
                .collect();
            assert!(
                found == seed && out == body(signatures).as_bytes(),
                "{headers}, by {piece}"
            );
        }
    }
}

#[test]
fn malformed_chunks_are_refused() {
    let signature = format!(";chunk-signature={}\r\n", "0".repeat(64));
    for body in [
        "5\r\nhello\r\n".to_owned(),
        "5;chunk-signature=00\r\nhello\r\n".to_owned(),
        format!("+5{signature}hello\r\n"),
        format!("5{signature}hello!!"),
        format!("200001{signature}"),
        format!("{}{signature}", "f".repeat(17)),
        "0".repeat(512),
        format!("0{signature}x-amz-trailer-signature:00\r\n"),
        format!(
            "0{signature}x-amz-trailer-signature:{}\r\nlate:1\r\n",
            "0".repeat(64)
        ),
    ] {
        let (_, mut chunks) =
            chunked_upload("x-amz-content-sha256: STREAMING-AWS4-HMAC-SHA256-PAYLOAD");
        assert!(chunks.push(body.as_bytes()).is_err(), "{body}");
    }
}

#[test]
fn what_cannot_be_signed_is_refused() {
    let long = format!("GET /?{}", "(".repeat(30_000));
    for (request, why) in [
        ("GET /a?X-Amz-Signature=0", "presigned"),
        ("GET /a?b=c&x-amz-credential=0", "presigned"),
        ("GET /a?AWSAccessKeyId=0", "presigned"),
        ("PUT /a\nx-amz-copy-source: other/key", "allowCopy"),
        ("PUT /a?x-amz-copy-source=other", "allowCopy"),
        (
            "PUT /a\nx-amz-content-sha256: STREAMING-AWS4-HMAC-SHA256-EVENTS",
            "not supported",
        ),
        (
            "PUT /a
            x-amz-content-sha256: UNSIGNED-PAYLOAD
            x-amz-content-sha256: UNSIGNED-PAYLOAD",
            "not supported",
        ),
        (&long, "16 KiB"),
    ] {
        let refusal = signer("s3", S3_KEY)
            .prepare(&mut head(request), true)
            .unwrap_err();
        assert!(refusal.0.contains(why), "{why}: {refusal}");
    }
    signed(
        &signer("service", SUITE_KEY),
        "a.test",
        &long[..MAX_TARGET_BYTES],
    );
}

#[test]
fn a_copy_is_signed_if_the_credential_allows_it() {
    let settings = SigV4 {
        service: "s3".into(),
        region: "us-east-1".into(),
        access_key_id: None,
        allow_copy: true,
    };
    let signer = Signer::new(settings.into(), &Secret::new(S3_KEY.as_bytes()).unwrap()).unwrap();
    let mut copy = head("PUT /a\nx-amz-copy-source: other/key");
    assert!(signer.prepare(&mut copy, false).is_ok());
}

#[test]
fn the_payload_is_stood_for_as_each_service_takes_it() {
    for (service, has_body, payload) in [
        ("s3", false, Some(Signer::hash(b""))),
        ("s3", true, Some(UNSIGNED_PAYLOAD.into())),
        ("lambda", true, None),
    ] {
        assert_eq!(
            signer(service, SUITE_KEY).prepare(&mut head("PUT /"), has_body),
            Ok(payload)
        );
    }
    let prepares = |request: &str| {
        signer("s3", SUITE_KEY)
            .prepare(&mut head(request), true)
            .is_ok()
    };
    assert!(prepares("PUT /\nx-amz-content-sha256: UNSIGNED-PAYLOAD"));
    assert!(!prepares("PUT /\nx-amz-content-sha256: abc"));
    let not_hexadecimal = format!("PUT /\nx-amz-content-sha256: {}", "z".repeat(64));
    assert!(!prepares(&not_hexadecimal));
    assert_eq!(
        [0, 1].map(|over| prepares(&format!(
            "GET /a?{}",
            "b".repeat(MAX_TARGET_BYTES - 2 + over)
        ))),
        [true, false]
    );
}

#[test]
fn a_signature_follows_the_origins_clock_and_leaves_out_only_an_empty_length() {
    let signer = signer("service", SUITE_KEY);
    assert!(signer.spellings() == [Secret::new(SUITE_KEY.as_bytes()).unwrap()]);
    let ahead = |hours| SystemTime::now() + std::time::Duration::from_hours(hours);
    signer.set_clock(
        &head(&format!(
            "GET /\ndate: {}",
            httpdate::fmt_http_date(ahead(12))
        ))
        .headers,
    );
    let earliest = humantime::format_rfc3339_seconds(ahead(11))
        .to_string()
        .replace(['-', ':'], "");
    for (length, signed) in [(0, "host;x-a;"), (1, "content-length;host;x-a;")] {
        let mut head = head(&format!("PUT /\ncontent-length: {length}\nx-a: 0"));
        signer
            .sign(
                &mut head,
                &HeaderValue::from_static("a.test"),
                UNSIGNED_PAYLOAD,
            )
            .unwrap();
        let authorization = head.headers["authorization"].to_str().unwrap();
        assert!(
            authorization.contains(&format!("={signed}")),
            "{authorization}"
        );
        assert!(head.headers["x-amz-date"] > earliest);
    }
}
