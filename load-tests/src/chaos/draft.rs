//! A transaction on its way, as the broker is sent it and as the checker is told of it.

use anyhow::Result;
use jiff::SignedDuration;
use serde_json::{Value as Json, json};

use crate::checker::{Condition, Key, Row, Step, Value};

#[derive(Default)]
pub struct Draft {
    pub id: u64,
    pub steps: Vec<Step>,
    pub ops: Vec<Json>,
}

impl Draft {
    pub fn put(
        &mut self,
        key: Key,
        condition: Option<Condition>,
        ttl: Option<SignedDuration>,
    ) -> Result<()> {
        let unique = format!("{}.{}", self.id, self.steps.len());
        let row = json!({"id": key.id, "v": unique, "pad": unique.repeat(self.id as usize % 16)});
        let mut op = json!({"op": "put", "table": key.table, "row": row});
        match condition {
            Some(Condition::Absent) => op["if"] = json!("absent"),
            Some(Condition::Version(version)) => op["if"] = json!({"version": version}),
            None => {}
        }
        if let Some(ttl) = ttl {
            op["ttl"] = json!(ttl.as_secs());
        }
        let value = Some(Value::of(&serde_json::from_value::<Row>(row)?));
        self.steps.push(Step { key, value, condition, ttl });
        self.ops.push(op);
        Ok(())
    }

    pub fn delete(&mut self, key: Key) {
        self.steps.push(Step { key, value: None, condition: None, ttl: None });
        self.ops.push(json!({"op": "delete", "table": key.table, "key": {"id": key.id}}));
    }
}
