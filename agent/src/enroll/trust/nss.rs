//! The certificate database of NSS, which is all that Chromium reads on Linux.
//!
//! It is an SQLite file with one table of PKCS #11 objects. The two rows that Postern needs fit on
//! one page, so the file is written here and SQLite is not linked into the daemon.

use anyhow::{Result, ensure};
use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use x509_cert::{
    Certificate,
    der::{Decode, Encode},
};

const PAGE_BYTES: usize = 4096;
const FILE_HEADER_BYTES: usize = 100;

// A column's name is `a` and the number of a PKCS #11 attribute in hex.
const CLASS: &str = "a0";
const IS_TOKEN: &str = "a1";
const IS_PRIVATE: &str = "a2";
const LABEL: &str = "a3";
const VALUE: &str = "a11";
const CERTIFICATE_TYPE: &str = "a80";
const ISSUER: &str = "a81";
const SERIAL_NUMBER: &str = "a82";
const SUBJECT: &str = "a101";
const ID: &str = "a102";
const TRUST_SERVER_AUTH: &str = "ace536358";
const CERTIFICATE_SHA1: &str = "ace5363b4";
const COLUMNS: [&str; 12] = [
    CLASS,
    IS_TOKEN,
    IS_PRIVATE,
    LABEL,
    VALUE,
    CERTIFICATE_TYPE,
    ISSUER,
    SERIAL_NUMBER,
    SUBJECT,
    ID,
    TRUST_SERVER_AUTH,
    CERTIFICATE_SHA1,
];

const CKO_CERTIFICATE: [u8; 4] = 1_u32.to_be_bytes();
const CKO_NSS_TRUST: [u8; 4] = 0xce53_4353_u32.to_be_bytes();
const CKC_X_509: [u8; 4] = 0_u32.to_be_bytes();
const CKT_NSS_TRUSTED_DELEGATOR: [u8; 4] = 0xce53_4352_u32.to_be_bytes();

/// A value in a row of an SQLite table.
enum Field<'a> {
    Null,
    Integer(u8),
    Text(&'a str),
    Blob(&'a [u8]),
}

/// A `cert9.db` that trusts one CA for TLS servers. `ca` is its certificate in DER.
pub fn database(ca: &[u8]) -> Result<Vec<u8>> {
    let fields = Certificate::from_der(ca)?.tbs_certificate;
    let subject = fields.subject.to_der()?;
    let issuer = fields.issuer.to_der()?;
    let serial_number = fields.serial_number.to_der()?;
    let fingerprint = digest(&SHA1_FOR_LEGACY_USE_ONLY, ca);

    let common: [(&str, &[u8]); 5] = [
        (IS_TOKEN, &[1]),
        (IS_PRIVATE, &[0]),
        (LABEL, b"Postern"),
        (ISSUER, &issuer),
        (SERIAL_NUMBER, &serial_number),
    ];
    let certificate: [(&str, &[u8]); 5] = [
        (CLASS, &CKO_CERTIFICATE),
        (CERTIFICATE_TYPE, &CKC_X_509),
        (VALUE, ca),
        (SUBJECT, &subject),
        (ID, fingerprint.as_ref()),
    ];
    let trust: [(&str, &[u8]); 3] = [
        (CLASS, &CKO_NSS_TRUST),
        (TRUST_SERVER_AUTH, &CKT_NSS_TRUSTED_DELEGATOR),
        (CERTIFICATE_SHA1, fingerprint.as_ref()),
    ];
    let objects = [
        object_record(1, &[&common[..], &certificate].concat()),
        object_record(2, &[&common[..], &trust].concat()),
    ];

    let statement = format!("CREATE TABLE nssPublic (id, {})", COLUMNS.join(", "));
    let table_page = 2;
    let schema = record(&[
        Field::Text("table"),
        Field::Text("nssPublic"),
        Field::Text("nssPublic"),
        Field::Integer(table_page),
        Field::Text(&statement),
    ]);
    Ok([page(&file_header(), &[schema])?, page(&[], &objects)?].concat())
}

fn object_record(id: u8, attributes: &[(&str, &[u8])]) -> Vec<u8> {
    let mut fields = vec![Field::Integer(id)];
    for column in COLUMNS {
        let attribute = attributes.iter().find(|(name, _)| *name == column);
        fields.push(attribute.map_or(Field::Null, |(_, value)| Field::Blob(value)));
    }
    record(&fields)
}

/// A row in SQLite's record format: a header with each field's type, and then the values.
fn record(fields: &[Field]) -> Vec<u8> {
    let mut types = Vec::new();
    let mut values = Vec::new();
    for field in fields {
        let (serial_type, value) = match field {
            Field::Null => (0, &[][..]),
            Field::Integer(number) => (1, std::slice::from_ref(number)),
            Field::Blob(bytes) => (12 + 2 * bytes.len(), *bytes),
            Field::Text(text) => (13 + 2 * text.len(), text.as_bytes()),
        };
        types.extend(varint(serial_type));
        values.extend_from_slice(value);
    }
    // The header counts its own length, which is one byte for so few fields.
    [varint(types.len() + 1), types, values].concat()
}

/// Seven bits to a byte, the most significant first.
fn varint(number: usize) -> Vec<u8> {
    let mut bytes = vec![(number & 0x7f) as u8];
    let mut rest = number >> 7;
    while rest > 0 {
        bytes.insert(0, (rest & 0x7f) as u8 | 0x80);
        rest >>= 7;
    }
    bytes
}

/// A leaf page of a table: `prefix`, a header, the offset of each row, and at its end the rows.
fn page(prefix: &[u8], records: &[Vec<u8>]) -> Result<Vec<u8>> {
    const TABLE_LEAF: u8 = 13;
    let mut cells = Vec::new();
    let mut offsets = Vec::new();
    for (index, record) in records.iter().enumerate() {
        let row_id = index + 1;
        cells = [&varint(record.len()), &varint(row_id), record, &cells]
            .map(Vec::as_slice)
            .concat();
        ensure!(
            cells.len() < PAGE_BYTES / 2,
            "the CA's certificate is too large"
        );
        offsets.extend(((PAGE_BYTES - cells.len()) as u16).to_be_bytes());
    }
    let cells_start = PAGE_BYTES - cells.len();

    let mut page = prefix.to_vec();
    let no_free_block = [0, 0];
    let no_fragments = 0;
    page.push(TABLE_LEAF);
    page.extend(no_free_block);
    page.extend((records.len() as u16).to_be_bytes());
    page.extend((cells_start as u16).to_be_bytes());
    page.push(no_fragments);
    page.extend(offsets);
    page.resize(cells_start, 0);
    page.extend(cells);
    Ok(page)
}

/// The fields that are left at zero may be zero. SQLite then counts the pages by the file's size.
fn file_header() -> [u8; FILE_HEADER_BYTES] {
    const FORMAT_VERSIONS: [u8; 2] = [1, 1];
    const FIXED_PAYLOAD_FRACTIONS: [u8; 3] = [64, 32, 32];
    const SCHEMA_FORMAT: u32 = 4;
    const UTF_8: u32 = 1;
    let mut header = [0; FILE_HEADER_BYTES];
    header[..16].copy_from_slice(b"SQLite format 3\0");
    header[16..18].copy_from_slice(&(PAGE_BYTES as u16).to_be_bytes());
    header[18..20].copy_from_slice(&FORMAT_VERSIONS);
    header[21..24].copy_from_slice(&FIXED_PAYLOAD_FRACTIONS);
    header[44..48].copy_from_slice(&SCHEMA_FORMAT.to_be_bytes());
    header[56..60].copy_from_slice(&UTF_8.to_be_bytes());
    header
}
