//! A log that spans several days, which no test with a real clock can write.

use std::{fs, io, sync::Arc, time::Duration};

use super::{layout, *};
use crate::{
    address::NodeAddresses,
    audit::{
        LogCheck,
        RecordKind::{Checkpoint, Dns, Seal, Start},
        SigningKey,
        export::{Exporter, ProgressFolder},
        search::{Period, Query, Search},
        tests::log_with_times,
    },
    text::Name,
    upstream::DiallerSettings,
};

/// An archive in a folder, which holds the log.
struct Fixture {
    folder: tempfile::TempDir,
    archive: Archive,
    keys: TrustedKeys,
}

impl Fixture {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        let key = SigningKey::open(&path("key"), &path("pub")).unwrap();
        let records = [
            ("2030-01-01T10:00", Start),
            ("2030-01-01T23:58", Checkpoint),
            ("2030-01-01T23:59", Dns),
            ("2030-01-02T00:00", Dns),
            ("2030-01-02T00:01", Checkpoint),
            ("2030-01-05T12:00", Dns),
            ("2030-01-05T12:01", Checkpoint),
            ("2030-01-09T12:00", Seal),
        ];
        fs::create_dir(path("r1")).unwrap();
        fs::write(path("r1/audit.jsonl"), log_with_times(&key, &records)).unwrap();

        let network = DiallerSettings {
            addresses: NodeAddresses::default(),
            dns_servers: Vec::new(),
            dns_deadline: Duration::ZERO,
            extra_roots: Vec::new(),
            proxy: None,
        };
        let settings = ArchiveSettings::at(Location::Folder(path("archive")));
        let writer = ArchiveWriter::open(&settings, network.clone(), key.public(), "a".into());
        let mut exporter = Exporter::new(ProgressFolder::new(folder.path(), "archive", ""));
        let round = exporter.run_round(vec![path("r1/audit.jsonl")], Some(&writer.unwrap()));
        assert_eq!(round.unwrap().failures, 0);
        Self {
            archive: Archive::open(&settings, network).unwrap(),
            keys: TrustedKeys::new([key.public()]),
            folder,
        }
    }

    fn segments(&self) -> Vec<SegmentName> {
        let listing = self.archive.segments_in(&layout::folder(layout::RECORDS));
        let segments = listing.unwrap().segments.into_iter();
        segments.map(|segment| segment.name).collect()
    }

    fn file_of(&self, segment: &SegmentName) -> std::path::PathBuf {
        self.folder
            .path()
            .join("archive")
            .join(segment.path().as_ref())
    }

    /// The verdict on each log of the day, and then the faults of its segments.
    fn findings(&self, date: &str) -> Vec<String> {
        let mut findings = Vec::new();
        let mut note = |check: LogCheck| {
            findings.push(check.verification.to_string());
            findings.extend(faults_of(&check));
            Ok(())
        };
        let period = day(date);
        self.archive
            .verify_all(&period, None, &self.keys, &mut note)
            .unwrap();
        findings
    }
}

fn faults_of(check: &LogCheck) -> Vec<String> {
    let faults = check.segments.iter();
    Vec::from_iter(faults.map(|it| format!("{:?} {}-{}", it.kind, it.first, it.last)))
}

fn day(date: &str) -> Period {
    let at = |time| humantime::parse_rfc3339(&format!("{date}T{time}Z")).ok();
    Period::new(at("00:00:00"), at("23:59:59"))
}

#[test]
fn segments_end_at_signed_records_and_keep_to_their_day_as_far_as_that_allows() {
    let segments = Fixture::new().segments().into_iter();
    let spans = segments.map(|it| format!("{} {}-{}", it.date, it.first_line, it.last_line));
    assert_eq!(
        Vec::from_iter(spans),
        [
            "2030-01-01 1-2",
            "2030-01-01 3-5",
            "2030-01-05 6-7",
            "2030-01-09 8-8"
        ]
    );
}

#[test]
fn a_search_of_one_day_finds_its_records_and_knows_whose_they_are() {
    let fixture = Fixture::new();
    for (date, expected) in [
        ("2030-01-02", &[4][..]),
        ("2030-01-05", &[6]),
        ("2030-01-07", &[]),
    ] {
        let query = Query {
            period: day(date),
            ..Query::default()
        };
        let mut ids = Vec::new();
        let mut visit = |hit: &crate::audit::search::Hit| {
            assert_eq!(hit.run.node.as_deref(), Some("a"));
            ids.push(hit.head.id);
            Ok(())
        };
        fixture
            .archive
            .search(None, &mut Search::new(&query, &mut visit))
            .unwrap();
        assert_eq!(ids, expected, "{date}");
    }
}

#[test]
fn checking_one_day_checks_the_whole_of_its_logs() {
    let fixture = Fixture::new();
    assert_eq!(
        fixture.findings("2030-01-05"),
        ["sealed and intact: 8 records"]
    );
    assert!(fixture.findings("2030-01-07").is_empty());
    fs::remove_file(fixture.file_of(&fixture.segments()[1])).unwrap();
    assert_eq!(fixture.findings("2030-01-05")[1..], ["Missing 3-5"]);
}

#[test]
fn each_kind_of_fault_is_put_down_to_its_own_segment() {
    let recompress = |edit: fn(String) -> String| {
        move |bytes: Vec<u8>| {
            let text = String::from_utf8(zstd::decode_all(bytes.as_slice()).unwrap()).unwrap();
            zstd::encode_all(edit(text).as_bytes(), 1).unwrap()
        }
    };
    type Damage<'a> = &'a dyn Fn(Vec<u8>) -> Vec<u8>;
    let damages: [Damage; 6] = [
        &|_| Vec::new(),
        &|bytes| bytes[..bytes.len() - 1].to_vec(),
        &|bytes| [bytes.clone(), bytes].concat(),
        &recompress(|text| text.replace(r#""a""#, r#""b""#)),
        &recompress(|text| text + "more"),
        &recompress(|text| text.trim_end().to_owned()),
    ];
    let fixture = Fixture::new();
    for segment in fixture.segments() {
        let file = fixture.file_of(&segment);
        let whole = fs::read(&file).unwrap();
        for (index, damage) in damages.iter().enumerate() {
            fs::write(&file, damage(whole.clone())).unwrap();
            let expected = format!("Changed {}-{}", segment.first_line, segment.last_line);
            assert_eq!(
                fixture.findings("2030-01-09")[1..],
                [expected],
                "damage {index}"
            );
        }
        fs::write(&file, whole).unwrap();
    }

    // With its last segment gone, the log would pass for that of a live run, but for the summary.
    fs::remove_file(fixture.file_of(&fixture.segments()[3])).unwrap();
    assert_eq!(fixture.findings("2030-01-09")[1..], ["Missing 8-8"]);
    assert_eq!(fixture.findings("2030-01-05")[1..], ["Missing 8-8"]);
}

#[test]
fn checking_one_run_finds_that_its_last_segment_is_gone() {
    let fixture = Fixture::new();
    fs::remove_file(fixture.file_of(&fixture.segments()[3])).unwrap();
    let run = "r1".parse().unwrap();
    let mut logs = fixture
        .archive
        .find(&Name::default_workspace(), &run)
        .unwrap();
    let check = fixture
        .archive
        .verify(&mut logs[0], &fixture.keys, io::empty());
    assert_eq!(faults_of(&check.unwrap()), ["Missing 8-8"]);
}

#[test]
fn a_search_counts_an_emptied_segment_as_damaged() {
    let fixture = Fixture::new();
    let nothing = zstd::encode_all(&[][..], 1).unwrap();
    fs::write(fixture.file_of(&fixture.segments()[1]), nothing).unwrap();
    let query = Query::default();
    let mut visit = |_: &crate::audit::search::Hit| Ok(());
    let mut search = Search::new(&query, &mut visit);
    fixture.archive.search(None, &mut search).unwrap();
    assert_eq!(search.damaged, 1);
}

#[test]
fn a_log_that_was_uploaded_after_its_key_was_replaced_is_intact() {
    let fixture = Fixture::new();
    for mut segment in fixture.segments() {
        let original = fixture.file_of(&segment);
        Arc::make_mut(&mut segment.log).key_id = "f".repeat(16);
        fs::rename(original, fixture.file_of(&segment)).unwrap();
    }
    fs::remove_dir_all(fixture.folder.path().join("archive/v1/summaries")).unwrap();
    assert_eq!(
        fixture.findings("2030-01-09"),
        ["sealed and intact: 8 records"]
    );
}

#[test]
fn a_log_cannot_stand_under_the_id_of_another() {
    let fixture = Fixture::new();
    for mut segment in fixture.segments() {
        let original = fixture.file_of(&segment);
        Arc::make_mut(&mut segment.log).id = "f".repeat(16);
        fs::copy(original, fixture.file_of(&segment)).unwrap();
    }
    let findings = fixture.findings("2030-01-09");
    assert_eq!(findings[0], "sealed and intact: 8 records");
    assert_eq!(findings[2..], ["Changed 1-2"]);
}
