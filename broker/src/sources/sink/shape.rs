//! Makes a source's tables, and keeps their columns as the source's are.
//!
//! DDL is committed at once, after the transactions that are committed and before an open one,
//! whose rows are then read in the new columns.

use std::sync::Arc;

use erstwhile_engine::{Ddl, TableDef, Type, Versioning};
use erstwhile_schemas::{ImageSwitch, Problem};
use serde::Serialize;

use super::{HistoryMode, Outlet, Sink, checkpoint};
use crate::Result;
use crate::app::Broker;
use crate::store::{Checkpoint, Owner, SourceId, Store, Table};
use crate::writer::{Delivery, Reshape};

/// What the operator asks of one table. Its switches are set when they differ from the last asked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// Our name for it.
    pub to: String,
    pub before_images: bool,
    pub history: HistoryMode,
}

/// A table as the source has it. Every column but the key's may be null.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    pub columns: Vec<(String, Type)>,
    pub key: Vec<String>,
}

/// A source's table, with the columns that it had when it was last shaped. It is cheap to clone.
#[derive(Clone)]
pub struct Target {
    pub table: Arc<Table>,
}

impl Target {
    pub fn name(&self) -> &str {
        self.table.name()
    }
}

/// Refuses a table that the source `source`, or a new one, may not take: another source's, or a
/// local one that has rows. It changes nothing.
pub fn check_target(store: &Store, source: Option<SourceId>, to: &str) -> Result<()> {
    let catalog = store.catalog();
    catalog.find(to).map_or(Ok(()), |table| table.check_adoption(source, || store.has_rows(table)))
}

/// Frees a source's tables, which keep their rows, and forgets its progress and all that it has
/// staged. Call it once the source has stopped. It may be repeated.
pub async fn release(broker: &Arc<Broker>, source: SourceId) -> Result<()> {
    let outlet = Outlet { broker: broker.clone(), source, name: "".into() };
    outlet.deliver(Delivery::Release { keep: None }).await?;
    broker.blocking(move |broker| broker.store.clear_staging(source)).await
}

impl Shape {
    pub fn source_columns(&self) -> Vec<erstwhile_engine::SourceColumn> {
        let column =
            |(name, ty)| erstwhile_engine::SourceColumn { name, ty, source_type: String::new() };
        self.columns.iter().cloned().map(column).collect()
    }
}

impl Sink {
    /// Creates or adopts the table, or follows the source's added and dropped columns. One whose
    /// type has changed is widened, or else dropped and added.
    /// It writes nothing if all is as it was, and may be called within a transaction.
    ///
    /// It fails with `conflict` if the key has changed, the table is not the source's to take, or
    /// a subscription needs a column that has gone.
    pub async fn shape(&mut self, mapping: &Mapping, shape: &Shape) -> Result<Target> {
        let limits = &self.outlet.broker.config.limits;
        let definition = TableDef::plain(&shape.source_columns(), &shape.key, limits);
        self.define(mapping, &definition.map_err(|problem| cannot_hold(mapping, problem))?).await
    }

    /// As [`Self::shape`], for a replica: from the source's whole definition, under any name. Its
    /// TTLs and freezing are left out. With [`HistoryMode::Source`] it is versioned from the start,
    /// with the definition's `RETAIN`.
    pub async fn define(&mut self, mapping: &Mapping, definition: &TableDef) -> Result<Target> {
        let broker = self.outlet.broker.clone();
        let find = || broker.store.catalog().named(&mapping.to).cloned();
        let catalog = broker.store.catalog();
        let parent = TableDef::parent_of(&mapping.to).and_then(|name| catalog.find(name));
        let mut wanted = definition.copied_as(&mapping.to, parent.map(|it| &it.definition));
        wanted.versioning = (mapping.history == HistoryMode::Source)
            .then(|| definition.versioning.unwrap_or(Versioning { retain: None }));
        let mut owner = Owner {
            id: self.outlet.source,
            name: self.outlet.name.to_string(),
            before_images: mapping.before_images,
            history: mapping.history,
            awaits_history: mapping.history == HistoryMode::Target,
        };
        let Ok(table) = find() else {
            let create = Ddl::create(&wanted, mapping.before_images, &broker.config.limits);
            let create = create.map_err(|problem| cannot_hold(mapping, problem))?;
            self.reshape(&mapping.to, Some(create), Some(owner), None).await?;
            return Ok(Target { table: find()? });
        };
        check_target(&broker.store, Some(owner.id), &mapping.to)?;
        let earlier = table.owner.as_ref();
        let mut statements = Vec::from_iter(table.definition.follow(&wanted)?);
        if earlier.is_none_or(|earlier| earlier.before_images != owner.before_images)
            && table.definition.image_ttl.is_some() != owner.before_images
        {
            let switch =
                if owner.before_images { ImageSwitch::on(None) } else { ImageSwitch::off() };
            statements.push(Ddl::switch_images(table.name().to_owned(), &switch)?);
        }
        match earlier.filter(|earlier| earlier.history == owner.history) {
            Some(earlier) => owner.awaits_history = earlier.awaits_history,
            // A history that the table has already is not thrown away.
            None if table.definition.versioning.is_some() => owner.awaits_history = false,
            None => statements.extend(
                wanted.versioning.map(|it| Ddl::switch_versioning(mapping.to.clone(), Some(it))),
            ),
        }
        // The owner comes last, so that switches which a crash cuts off are asked for again.
        let (last, is_new) = (statements.pop(), earlier != Some(&owner));
        for statement in statements {
            self.reshape(&mapping.to, Some(statement), None, None).await?;
        }
        if last.is_some() || is_new {
            self.reshape(&mapping.to, last, Some(owner), None).await?;
        }
        Ok(Target { table: find()? })
    }

    /// For a replica: applies the source's `ALTER TABLE`, whatever table it names, in one write
    /// with `progress`. Only changes of columns, and with [`HistoryMode::Source`] of versioning,
    /// have an effect. The table needs no diff for it.
    pub async fn alter(
        &mut self,
        target: &Target,
        statement: &Ddl,
        progress: &impl Serialize,
    ) -> Result<Target> {
        let follows_history = target.table.time_source().is_some();
        let statement = match statement {
            Ddl::Alter { alteration, .. }
                if alteration.changes_columns()
                    || (follows_history && alteration.changes_versioning()) =>
            {
                Some(Ddl::Alter { table: target.name().to_owned(), alteration: alteration.clone() })
            }
            _ => None,
        };
        self.reshape(target.name(), statement, None, Some(checkpoint(progress, None)?)).await?;
        self.target(target.name())
    }

    /// A table that is already the source's own, as it stands.
    pub fn target(&self, to: &str) -> Result<Target> {
        let table = self.outlet.broker.store.catalog().named(to)?.clone();
        if table.owner.as_ref().is_none_or(|owner| owner.id != self.outlet.source) {
            return Err(Problem::not_found(format!("the source has not yet taken the table {to}")));
        }
        Ok(Target { table })
    }

    /// Whether only a [`Self::reconcile`] can make the table equal to the source's: it was created
    /// or adopted, gained or widened a column by [`Self::shape`], or lacked a row that a put needed. This is
    /// durable, and ends when a diff of the table is applied.
    pub fn needs_diff(&self, target: &Target) -> bool {
        self.outlet.state().stale.contains(&target.table.id)
    }

    /// Frees the source's tables that are not among `names`, as when its settings have lost one.
    pub async fn keep_only(&mut self, names: &[impl AsRef<str>]) -> Result<()> {
        self.pump.flush().await?;
        let catalog = self.outlet.broker.store.catalog();
        let keep = names.iter().filter_map(|name| Some(catalog.find(name.as_ref())?.id));
        self.outlet.deliver(Delivery::Release { keep: Some(keep.collect()) }).await
    }

    async fn reshape(
        &mut self,
        table: &str,
        statement: Option<Ddl>,
        owner: Option<Owner>,
        checkpoint: Option<Checkpoint>,
    ) -> Result<()> {
        self.pump.flush().await?;
        let broker = &self.outlet.broker;
        let _definitions = broker.definitions.lock().await;
        if let Some(statement) = &statement {
            let (catalog, limits) = (broker.store.catalog(), &broker.config.limits);
            broker.subscriptions.check_ddl(&catalog, statement, limits).map_err(|mut problem| {
                problem.detail = format!(
                    "the source has changed the columns of {table}, but {}. Then resume the source",
                    problem.detail
                );
                problem
            })?;
        }
        let text = statement.as_ref().map(ToString::to_string);
        let reshape = Reshape { table: table.to_owned(), statement, owner, checkpoint };
        self.outlet.deliver(Delivery::Reshape(Box::new(reshape))).await?;
        if let Some(statement) = text {
            tracing::info!(source = &*self.outlet.name, ?statement, "changed a table");
        }
        Ok(())
    }
}

fn cannot_hold(mapping: &Mapping, mut problem: Problem) -> Problem {
    problem.detail = format!("the table {} cannot be made: {}", mapping.to, problem.detail);
    problem
}
