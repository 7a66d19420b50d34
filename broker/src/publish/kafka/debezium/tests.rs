//! Values and layouts. Whole records are judged by Connect's own classes, in the integration tests.

use erstwhile_engine::{Schema, Type};

use super::connect::legal_name;
use super::layout::Layout;
use super::shape::{Fault, Out, Shape};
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
