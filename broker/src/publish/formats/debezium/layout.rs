//! The fields of a record's key, and of its rows.

use erstwhile_engine::{Field, Schema, Type};

use super::connect::ConnectSchema;
use super::shape::{Fault, Member, Out, Shape, members};

/// Debezium's name for the table in the key of a topic that tables share.
const TABLE_FIELD: &str = "__dbz__physicalTableIdentifier";
/// A Connect struct has a fixed set of fields, so this one holds a JSON collection's others.
const OTHERS_FIELD: &str = "__fields";

pub(super) struct Layout {
    columns: Vec<Column>,
    tail: Tail,
    schemas: Vec<ConnectSchema>,
    /// Whether what is stored can go out as it is.
    is_verbatim: bool,
}

struct Column {
    name: String,
    label: String,
    shape: Shape,
}

/// What follows the columns.
enum Tail {
    /// A JSON collection's other fields, if there are any, as they are stored.
    Others,
    /// Those fields as an object in a string, under this label.
    PackedOthers(String),
    /// This whole member.
    Constant(String),
}

impl Layout {
    /// With a `table`, the key names it.
    pub fn of_key(schema: &Schema, table: Option<&str>, with_schema: bool) -> Result<Self, Fault> {
        let mut layout = Self::empty();
        for &index in schema.key_indexes() {
            let field = schema.columns().get(index).ok_or(Fault::Damaged)?;
            layout.push(field, ConnectSchema::of_field(field), with_schema)?;
        }
        if let Some(table) = table {
            let label = layout.push_tail(TABLE_FIELD, &Type::String)?;
            layout.tail = Tail::Constant(label + &serde_json::to_string(table)?);
        }
        Ok(layout)
    }

    /// Of rows that hold the key and `names`, or else every column.
    pub fn of_row(
        schema: &Schema,
        names: Option<&[String]>,
        with_schema: bool,
    ) -> Result<Self, Fault> {
        let chosen: Option<Vec<_>> =
            names.map(|names| names.iter().filter_map(|name| schema.find(name)).collect());
        let mut layout = Self::empty();
        for (index, field) in schema.columns().iter().enumerate() {
            if schema.key_indexes().contains(&index) {
                layout.push(field, ConnectSchema::of_field(field), with_schema)?;
            } else if chosen.as_ref().is_none_or(|chosen| chosen.contains(&index)) {
                // Even if it is NOT NULL, because a delete with no image has only the key.
                layout.push(field, ConnectSchema::of_field(field).optional(), with_schema)?;
            }
        }
        if with_schema && schema.is_collection() {
            layout.tail = Tail::PackedOthers(layout.push_tail(OTHERS_FIELD, &Type::Json)?);
        }
        Ok(layout)
    }

    fn empty() -> Self {
        Self { columns: Vec::new(), tail: Tail::Others, schemas: Vec::new(), is_verbatim: true }
    }

    fn push(
        &mut self,
        field: &Field,
        schema: ConnectSchema,
        with_schema: bool,
    ) -> Result<(), Fault> {
        let shape = Shape::of_column(field, with_schema);
        self.is_verbatim &= shape == Shape::Same;
        self.columns.push(Column { name: field.name.clone(), label: label(&field.name)?, shape });
        self.schemas.push(schema);
        Ok(())
    }

    /// Declares a field of ours, under a name that no column has, and returns its label.
    fn push_tail(&mut self, name: &str, ty: &Type) -> Result<String, Fault> {
        let mut name = name.to_owned();
        while self.columns.iter().any(|column| column.name.eq_ignore_ascii_case(&name)) {
            name.push('_');
        }
        self.is_verbatim = false;
        self.schemas.push(ConnectSchema::of(ty).at(&name));
        label(&name)
    }

    pub fn schema(&self) -> ConnectSchema {
        ConnectSchema::structure(self.schemas.iter().cloned())
    }

    /// The schema with each column optional in which an odd value may come out as null, if there is
    /// such a column.
    pub fn schema_for_odd_values(&self) -> Option<ConnectSchema> {
        let is_odd = |column: &Column| matches!(column.shape, Shape::OrOdd(_));
        let fields = self.schemas.iter().cloned().enumerate().map(|(index, schema)| {
            if self.columns.get(index).is_some_and(is_odd) { schema.optional() } else { schema }
        });
        self.columns.iter().any(is_odd).then(|| ConnectSchema::structure(fields))
    }

    /// Appends a stored object that has these columns, in this order; or null.
    pub fn write(&self, stored: Option<&[u8]>, out: &mut Vec<u8>) -> Result<(), Fault> {
        let Some(stored) = stored.filter(|_| !self.is_verbatim) else {
            out.extend_from_slice(stored.unwrap_or(b"null"));
            return Ok(());
        };
        let members = members(text(stored)?)?;
        let (values, others) =
            members.split_at_checked(self.columns.len()).ok_or(Fault::Damaged)?;
        if self.columns.iter().zip(values).any(|(column, (name, _))| column.name != *name) {
            return Err(Fault::Damaged);
        }
        self.write_values(values.iter().map(|member| member.1), Some(others), out)
    }

    /// Appends a row that is null outside its key.
    pub fn write_key_only(&self, key: &[u8], out: &mut Vec<u8>) -> Result<(), Fault> {
        let key = members(text(key)?)?;
        let value = |column: &Column| {
            key.iter().find(|(name, _)| column.name == *name).map_or("null", |member| member.1)
        };
        self.write_values(self.columns.iter().map(value), None, out)
    }

    fn write_values<'a>(
        &self,
        values: impl Iterator<Item = &'a str>,
        others: Option<&[Member<'_>]>,
        out: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        let out = &mut Out::new(out);
        out.text("{");
        for (column, value) in self.columns.iter().zip(values) {
            column.shape.write(value, out.separate().text(&column.label))?;
        }
        match (&self.tail, others) {
            (Tail::Others, others) => write_members(others.unwrap_or_default(), out)?,
            (Tail::PackedOthers(label), None) => _ = out.separate().text(label).text("null"),
            (Tail::PackedOthers(label), Some(others)) => {
                let mut object = vec![b'{'];
                write_members(others, &mut Out::new(&mut object))?;
                object.push(b'}');
                out.separate().text(label).string(text(&object)?)?;
            }
            (Tail::Constant(member), _) => _ = out.separate().text(member),
        }
        out.text("}");
        Ok(())
    }
}

/// Whether a member of the object is null.
pub(super) fn has_null(object: &[u8]) -> Result<bool, Fault> {
    Ok(members(text(object)?)?.iter().any(|(_, value)| *value == "null"))
}

fn write_members(members: &[Member<'_>], out: &mut Out<'_>) -> Result<(), Fault> {
    for (name, value) in members {
        out.separate().string(name)?.text(":").text(value);
    }
    Ok(())
}

fn label(name: &str) -> Result<String, Fault> {
    Ok(serde_json::to_string(name)? + ":")
}

fn text(bytes: &[u8]) -> Result<&str, Fault> {
    str::from_utf8(bytes).map_err(|_| Fault::Damaged)
}
