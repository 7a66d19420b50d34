//! A table's columns on both sides: the names and types that they get here, and its rows as JSON.

use std::collections::HashSet;

use erstwhile_engine::Type;

use super::values::{self, Form, Scalar};
use crate::sources::Link;
use crate::sources::sink::Shape;

pub struct Layout {
    pub columns: Vec<Column>,
    /// As places in `columns`.
    pub key: Vec<usize>,
}

pub struct Column {
    /// Ours. It is the source's, unless an earlier column's differs from that only in case.
    pub name: String,
    pub form: Form,
    pub is_key: bool,
    ty: Type,
    is_wide: bool,
    /// `"name":`.
    label: Vec<u8>,
}

impl Layout {
    /// From the source's names. A column that is wide in our table `to` stays so. It is `None` if a
    /// column of the key is missing.
    pub fn new(
        link: &Link,
        to: &str,
        names: &[&str],
        forms: &[Form],
        key: &[String],
    ) -> Option<Self> {
        let place = |wanted: &String| names.iter().position(|name| name == wanted);
        let key = key.iter().map(place).collect::<Option<Vec<_>>>()?;
        let catalog = link.broker().store.catalog();
        let ours = catalog.find(to).map(|table| table.schema());
        let column = |(place, (name, form)): (usize, (String, &Form))| {
            let mut column = Column::new(name, *form, key.contains(&place));
            let ty = ours.and_then(|ours| Some(&ours.columns()[ours.find(&column.name)?].ty));
            if ty.is_some() && ty == column.wide_type().as_ref() {
                column.widen();
            }
            column
        };
        let columns = distinct(names).into_iter().zip(forms).enumerate().map(column).collect();
        Some(Self { columns, key })
    }

    pub fn shape(&self) -> Shape {
        let columns = self.columns.iter().map(|column| (column.name.clone(), column.ty.clone()));
        let key = self.key.iter().map(|&place| self.columns[place].name.clone());
        Shape { columns: columns.collect(), key: key.collect() }
    }
}

impl Column {
    fn new(name: String, form: Form, is_key: bool) -> Self {
        let is_too_rich = is_key && !form.usual_type().is_scalar();
        let form = if is_too_rich { Form::Scalar(Scalar::Text) } else { form };
        let mut label = Vec::new();
        values::string(&mut label, &name);
        label.push(b':');
        Self { name, form, is_key, ty: form.usual_type(), is_wide: false, label }
    }

    fn wide_type(&self) -> Option<Type> {
        self.form.wide_type().map(|ty| if self.is_key { Type::String } else { ty })
    }

    /// Whether some value of the source's type would not fit.
    pub fn is_narrow(&self) -> bool {
        !self.is_wide && self.form.wide_type().is_some()
    }

    /// Gives it the type that holds every value.
    pub fn widen(&mut self) {
        if self.is_key && self.form == Form::Scalar(Scalar::Number) {
            self.form = Form::Scalar(Scalar::Text);
            self.ty = Type::String;
        } else if let Some(ty) = self.wide_type() {
            self.ty = ty;
        }
        self.is_wide = true;
    }

    /// Adds a member to the object in `out`, which is empty at first and lacks its `}`. Tells
    /// whether the value fits the column.
    pub fn write(&self, out: &mut Vec<u8>, value: Option<&str>) -> bool {
        out.push(if out.is_empty() { b'{' } else { b',' });
        out.extend_from_slice(&self.label);
        let Some(text) = value else {
            out.extend_from_slice(b"null");
            return true;
        };
        self.form.write(out, text) || self.is_wide
    }
}

/// Our names compare without case, so the later of `id` and `ID` becomes `ID_2`.
fn distinct(names: &[&str]) -> Vec<String> {
    let mut taken: HashSet<_> = names.iter().map(|name| name.to_lowercase()).collect();
    let mut seen = HashSet::new();
    let mut ours = Vec::with_capacity(names.len());
    for name in names {
        let mut numbered = (2..).map(|number| format!("{name}_{number}"));
        let renamed = (!seen.insert(name.to_lowercase()))
            .then(|| numbered.find(|other| taken.insert(other.to_lowercase())));
        ours.push(renamed.flatten().unwrap_or_else(|| (*name).to_owned()));
    }
    ours
}
