//! Values and layouts. Whole records are judged by Connect's own classes, in the integration tests.

use erstwhile_engine::{Schema, Type};
use erstwhile_schemas::ImageMode;
use serde_json::{Value, json};

use super::connect::legal_name;
use super::layout::Layout;
use super::shape::{Fault, Out, Shape};
use super::{DebeziumEncoder, Encoder};
use crate::feed::{Item, Reader, Renderer, Selection};
use crate::store::Point;
use crate::testing::TestBroker;

fn written(ty: &Type, with_schema: bool, json: &str) -> Result<String, Fault> {
    let mut bytes = Vec::new();
    Shape::of(ty, with_schema).write(json, &mut Out::new(&mut bytes))?;
    Ok(String::from_utf8(bytes).unwrap())
}

fn schema(definition: &str) -> Schema {
    let broker = TestBroker::new();
    broker.sql(&format!("CREATE TABLE laid_out {definition}"));
    broker.store().catalog().named("laid_out").unwrap().schema().clone()
}

fn laid_out(layout: &Layout, stored: &str) -> String {
    let mut bytes = Vec::new();
    layout.write(Some(stored.as_bytes()), &mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

#[test]
fn plain_decimals_keep_their_scale_and_lose_their_exponent() {
    for (stored, plain) in [
        ("7.90", "7.90"),
        ("-0.01", "-0.01"),
        ("-0.00", "0.00"),
        ("0e5", "0"),
        ("100", "100"),
        ("1.5E+3", "1500"),
        ("1.50e1", "15.0"),
        ("-12e-2", "-0.12"),
        ("0.012e-3", "0.000012"),
    ] {
        assert_eq!(written(&Type::Number, false, stored).unwrap(), plain);
    }
}

#[test]
fn scaled_decimals_are_the_shortest_twos_complement() {
    for (stored, scale, value) in
        [("0", 0, "AA=="), ("1.27", 2, "fw=="), ("1.28", 2, "AIA="), ("-128e3", -3, "gA==")]
    {
        let expected = format!(r#"{{"scale":{scale},"value":"{value}"}}"#);
        assert_eq!(written(&Type::Number, true, stored).unwrap(), expected);
    }
}

#[test]
fn exponents_cannot_make_a_row_grow_without_bound() {
    let (numbers, stored) = (Type::Array(Box::new(Type::Number)), vec!["1e9999"; 1000].join(","));
    assert_eq!(written(&numbers, false, &format!("[{stored}]")), Err(Fault::TooManyZeros));
}

#[test]
fn a_value_of_another_type_is_a_fault_and_not_a_panic() {
    for ty in [Type::Number, Type::Date, Type::Timestamp(3), Type::Map(Box::new(Type::Date))] {
        for with_schema in [false, true] {
            if Shape::of(&ty, with_schema) != Shape::Same {
                assert_eq!(written(&ty, with_schema, r#""é.é""#), Err(Fault::Damaged));
            }
        }
    }
}

#[test]
fn schema_names_are_legal_in_avro() {
    assert_eq!(legal_name("my-app.2026..ns:t.child"), "my_app._2026._.ns_t.child");
}

/// A change to these bytes would move every key to another partition.
#[test]
fn key_schema_is_pinned() {
    let schema = schema("(v STRING, n NUMBER, id LONG, PRIMARY KEY (id, n))");
    let layout = Layout::of_key(&schema, Some("t"), true).unwrap();
    assert_eq!(
        serde_json::to_string(&layout.schema().named("t.Key")).unwrap(),
        concat!(
            r#"{"type":"struct","fields":[{"type":"int64","optional":false,"field":"id"},"#,
            r#"{"type":"struct","fields":[{"type":"int32","optional":false,"field":"scale"},"#,
            r#"{"type":"bytes","optional":false,"field":"value"}],"optional":false,"#,
            r#""name":"io.debezium.data.VariableScaleDecimal","version":1,"field":"n"},"#,
            r#"{"type":"string","optional":false,"field":"__dbz__physicalTableIdentifier"}],"#,
            r#""optional":false,"name":"t.Key"}"#
        )
    );
    assert_eq!(
        laid_out(&layout, r#"{"id":7,"n":1}"#),
        r#"{"id":7,"n":{"scale":0,"value":"AQ=="},"__dbz__physicalTableIdentifier":"t"}"#
    );
}

#[test]
fn a_collections_other_fields_are_packed_only_under_a_schema() {
    let schema = schema("(__fields NUMBER, PRIMARY KEY (__fields)) AS JSON COLLECTION");
    let stored = r#"{"__fields":1,"a\"b":[1e3],"c":null}"#;
    assert_eq!(laid_out(&Layout::of_row(&schema, None, false).unwrap(), stored), stored);
    assert_eq!(
        laid_out(&Layout::of_row(&schema, None, true).unwrap(), stored),
        r#"{"__fields":{"scale":0,"value":"AQ=="},"__fields_":"{\"a\\\"b\":[1e3],\"c\":null}"}"#
    );
}

#[test]
fn odd_values_keep_their_columns_type() {
    let cases = [
        ("NUMBER", "NaN", "null", "null"),
        ("NUMBER", "-Infinity", "null", "null"),
        ("DATE", "2026-01-01", "20454", r#""2026-01-01""#),
        ("DATE", "infinity", "2146033979", r#""infinity""#),
        ("DATE", "0000-00-00", "null", "null"),
        ("DATE", "2026-02-30", "null", "null"),
        ("DATE", "0044-03-15 BC", "-735160", r#""-0043-03-15""#),
        ("DATE", "0001-02-29 BC", "-719469", r#""0000-02-29""#),
        ("DATE", "12345-01-02", "3789392", r#""+12345-01-02""#),
        ("TIMESTAMP(3)", "-infinity", "-9223372036832400000", r#""-infinity""#),
        ("TIMESTAMP(6)", "infinity", "9223372036825200000", r#""infinity""#),
        ("TIMESTAMP(0)", "0000-00-00 00:00:00", "null", "null"),
        (
            "TIMESTAMP(3)",
            "0044-03-15 00:00:01.5+00 BC",
            "-63517823998500",
            r#""-0043-03-15T00:00:01.5Z""#,
        ),
        ("TIMESTAMP(6)", "294276-12-31 23:59:59", "null", r#""+294276-12-31T23:59:59Z""#),
    ];
    let broker = TestBroker::new();
    for (index, (ty, stored, wrapped, plain)) in cases.into_iter().enumerate() {
        let name = format!("t{index}");
        broker.sql(&format!(
            "CREATE TABLE {name} (id LONG, v {ty} SOURCE TYPE 'x', PRIMARY KEY (id))"
        ));
        let table = broker.store().catalog().named(&name).unwrap().clone();
        for (with_schema, expected) in [(true, wrapped), (false, plain)] {
            let layout = Layout::of_row(table.schema(), None, with_schema).unwrap();
            let row = laid_out(&layout, &format!(r#"{{"id":1,"v":"{stored}"}}"#));
            assert_eq!(row, format!(r#"{{"id":1,"v":{expected}}}"#), "{ty} {stored}");
        }
    }
}

#[test]
fn only_a_key_that_comes_out_null_has_an_optional_field() {
    let test = TestBroker::new();
    test.sql("CREATE TABLE t (day DATE SOURCE TYPE 'date', PRIMARY KEY (day))");
    test.put("t", [json!({"day": "1970-01-02"}), json!({"day": "0000-00-00"})]);
    let mut encoder = DebeziumEncoder::new(true, "s", false, Renderer::default());
    let mut reader = Reader::new(Selection::everything(ImageMode::Off), Point::after(1));
    let mut keys = Vec::new();
    let read = reader.read(test.store(), test.store().head().position, |item| {
        let (Item::Change(change), mut bytes) = (item, Vec::new()) else { return Ok(()) };
        encoder.write_key(&change, "t", &mut bytes)?;
        let key: Value = serde_json::from_slice(&bytes).unwrap();
        keys.push(json!([key["schema"]["fields"][0]["optional"], key["payload"]["day"]]));
        Ok::<_, erstwhile_schemas::Problem>(())
    });
    assert_eq!((read, keys), (Ok(()), vec![json!([false, 1]), json!([true, null])]));
}
