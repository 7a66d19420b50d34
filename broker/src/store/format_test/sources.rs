//! The records of a source, caught between two parts of a transaction.

use erstwhile_engine::Type;
use erstwhile_schemas::{
    SourceHistory, SourceKind, SourceSettings, SourceState, SourceTable, Time,
};
use serde_json::value::to_raw_value;

use super::*;
use crate::sources::sink::{Change, Mapping, Put, Shape, Sink};
use crate::store::{
    Applying, Checkpoint, Replicated, SourceRecord, StagedChange, StagedPut, TxInfo,
};
use crate::writer::Delivery;

const FORMAT_1_SOURCES: &str = include_str!("../format_1_sources.txt");
const SOURCE: u64 = 9;
const THEIR_TIME: Time = Time::from_unix_micros(1_767_225_000_000_000);

fn settings() -> SourceSettings {
    let table = SourceTable::new("shop.bags").to("Bag").history(SourceHistory::Target).key(["id"]);
    let mut settings = SourceSettings::new(SourceKind::Scan, "mysql://me@db/shop").table(table);
    (settings.secret, settings.every) = (Some("shop".to_owned()), Some(Span::from_seconds(30)));
    settings
}

fn their_row(position: u64) -> RowId {
    RowId { epoch: 0x99, position }
}

/// A delete of the row 1; and then a move of the row 2 to 3, which keeps its tag.
fn stage_two_parts(test: &TestBroker) {
    let [one, two, three] = [1, 2, 3].map(|id| [0x80, 0, 0, 0, 0, 0, 0, id]);
    let put = StagedPut {
        schema_version: 1,
        key_json: r#"{"id":3}"#,
        json: r#"{"id":3,"tag":null}"#,
        old_key: Some(&two),
        keep: vec![2],
        replicated: Some(Replicated {
            row_id: their_row(3),
            expires_at: Some(THEIR_TIME),
            stamp: None,
        }),
    };
    for (chunk, key, put) in [(0, &one, None), (1, &three, Some(put))] {
        let mut bytes = Vec::new();
        StagedChange { table: 1, key, put, has_expired: false }.encode(&mut bytes);
        test.store().stage(SOURCE, chunk, &bytes).unwrap();
    }
}

#[test]
fn a_source_is_written_as_format_1() {
    let test = empty_broker();
    let mut record = SourceRecord::new("shop".to_owned(), SOURCE, settings());
    record.paused = true;
    test.store().save_source(&record).unwrap();
    test.runtime.block_on(async {
        let mut sink = Sink::open(test.broker.clone(), SOURCE, "shop").await.unwrap();
        let columns = vec![("id".to_owned(), Type::Long), ("tag".to_owned(), Type::String)];
        let shape = Shape { columns, key: vec!["id".to_owned()] };
        let bag = sink.shape(&Mapping::from(&settings().tables[0]), &shape).await.unwrap();
        sink.begin(TxInfo { cause: Some(Cause::Scan), ..TxInfo::default() });
        let replica = Put::replica(r#"{"id":2,"tag":"b"}"#, their_row(2), Some(THEIR_TIME));
        for put in [Put::of(r#"{"id":1,"tag":"a"}"#), replica] {
            sink.push(&bag, Change::Put(put)).await.unwrap();
        }
        sink.commit(&"first", Some(THEIR_TIME)).await.unwrap();
        sink.flush().await.unwrap();

        stage_two_parts(&test);
        let (source_committed_at, cause) = (Some(THEIR_TIME), Some(Cause::Resync));
        let info = TxInfo { source_committed_at, cause, ..TxInfo::default() };
        let progress = to_raw_value("second").ok();
        let checkpoint = Checkpoint { progress, complete_through: None, compared: vec![1] };
        let applying = Applying { info, checkpoint, chunk: 0, offset: 0, chunks: 2 };
        let first = Delivery::Part(Some(Box::new(applying)));
        test.broker.writer.deliver(SOURCE, &"shop".into(), first).await.unwrap();
    });
    let written = dump(&test.broker.config.data_dir);
    assert!(written == FORMAT_1_SOURCES, "the store now holds:\n{written}");
}

#[test]
fn a_source_of_format_1_opens_whole_and_finishes_its_transaction() {
    let test = broker_from(FORMAT_1_SOURCES);
    let status = test.broker.sources.get("shop").unwrap().status(test.store());
    assert_eq!((status.settings, status.state), (settings(), SourceState::Paused));
    assert_eq!(status.complete_through, Some(THEIR_TIME));
    assert_eq!(test.row("Bag", 2).unwrap().source_expiry, Some(THEIR_TIME));
    assert_eq!(test.try_sql("DROP TABLE Bag").err().unwrap().code, ErrorCode::Conflict);

    let sink = test.runtime.block_on(Sink::open(test.broker.clone(), SOURCE, "shop")).unwrap();
    assert_eq!(sink.progress::<String>(), Ok(Some("second".to_owned())));
    let outline = |event: &Value| {
        let (after, partial) = (&event["after"], &event["tx"]["partial"]);
        json!([after, event["cause"], partial, event["source_committed_at"]])
    };
    let expected = json!([
        [{"id": 1, "tag": "a"}, "scan", null, null],
        [{"id": 2, "tag": "b"}, "scan", null, null],
        [null, "resync", true, THEIR_TIME],
        [null, "resync", true, THEIR_TIME],
        [{"id": 3, "tag": "b"}, "resync", true, THEIR_TIME],
    ]);
    assert_eq!(test.events().iter().map(outline).collect::<Value>(), expected);
    assert_eq!(test.row("Bag", 3).unwrap().row_id, their_row(3));
    assert!(test.store().catalog().named("Bag").unwrap().tracking.is_some());
}
