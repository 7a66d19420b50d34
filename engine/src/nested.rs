//! Adds and drops the fields of records that lie within a column.

use serde::{Deserialize, Serialize};

use super::sql::Step;
use super::types::{Field, Fields, Type, fold};
use crate::Error;

/// A record's field that `ALTER TABLE` added. Fields have no ids, so this is what keeps an older
/// row's value from coming back under a name that was dropped and added again. It is stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct AddedField {
    /// The column's id.
    pub column: u32,
    /// As [`folded_path`] gives it.
    pub path: Vec<String>,
    /// The first schema version that has it.
    pub version: u32,
}

/// The names of the fields that lead from a column to its field `name`, in lower case.
pub(super) fn folded_path(steps: &[Step], name: &str) -> Vec<String> {
    let fields = steps.iter().filter_map(|step| match step {
        Step::Field(name) => Some(name.as_str()),
        Step::Elements | Step::Values => None,
    });
    fields.chain([name]).map(fold).collect()
}

/// Has `edit` change the fields of the record that `steps` lead to in `ty`, which a failure spoils.
/// Nothing is copied, since one statement can make thousands of edits to a very large type.
pub(super) fn edit_record(
    ty: &mut Type,
    steps: &[Step],
    edit: impl FnOnce(&mut Vec<Field>) -> Result<(), Error>,
) -> Result<(), Error> {
    match (ty, steps) {
        (Type::Record(fields), []) => {
            let mut list = fields.take();
            edit(&mut list)?;
            **fields = Fields::new(list)?;
            Ok(())
        }
        (Type::Record(fields), [Step::Field(name), rest @ ..]) => {
            let index = fields
                .find(name)
                .ok_or_else(|| Error::invalid(format!("there is no field {name:?} on the way")))?;
            edit_record(fields.type_mut(index), rest, edit)
        }
        (Type::Array(element), [Step::Elements, rest @ ..])
        | (Type::Map(element), [Step::Values, rest @ ..]) => edit_record(element, rest, edit),
        _ => Err(Error::invalid(
            "the path does not lead to a RECORD; write .name to go into a RECORD, [] into an ARRAY \
             and .values() into a MAP",
        )),
    }
}
