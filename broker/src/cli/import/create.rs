//! `--create`: the table that holds the whole file.
//!
//! A survey gives each column a type. The load is then rehearsed, with nothing sent. Where two of
//! the file's keys would become one, the columns in which they differ are made text, and the
//! rehearsal begins again. So the table is created only once its key is known to keep the rows apart.

use anyhow::{Result, bail, ensure};
use erstwhile_sdk::{Client, TableInfo};

use super::columns::Columns;
use super::convert::Refusal;
use super::input::Place;
use super::keys::{self, Clash, Keys, Verdict};
use super::survey::{Profile, Survey};
use super::{Args, Reading};
use crate::cli::output::Output;

/// Creates the table, and gives what was found of the file and the statement.
pub async fn create(
    args: &Args,
    client: &Client,
    reading: &Reading,
    has_points: bool,
) -> Result<(Survey, String)> {
    let is_name =
        args.table.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.:".contains(&byte));
    ensure!(is_name, "{:?} cannot name a table; use ASCII letters, digits and _", args.table);
    let mut survey = reading.survey()?;
    survey.fault.take().map_or(Ok(()), Err)?;
    survey.columns.retain(|profile| !args.ignored.names(&profile.name));
    ensure!(
        !survey.columns.is_empty(),
        "the file has no header and no object to take columns from"
    );
    survey.choose_key(&args.key)?;
    survey.check(has_points)?;
    let clash = loop {
        match rehearse(args, reading, &survey, has_points)? {
            Some((place, Clash::Merges { earlier, theirs, ours }))
                if survey.loose_columns(&theirs, &ours).next().is_some() =>
            {
                let why = format!(
                    "{earlier} has the key {:.200} and {place} has {:.200}",
                    theirs.join(", "),
                    ours.join(", ")
                );
                for index in survey.loose_columns(&theirs, &ours).collect::<Vec<_>>() {
                    survey.columns[index].keep_apart(&why);
                }
            }
            clash => break clash,
        }
    };
    let ddl = survey.ddl(&args.table);
    if !args.connection.json {
        let show = || format!("{ddl};").lines().try_for_each(|line| Output::new().line(line));
        // With nobody to read it, the load is still wanted.
        _ = reading.progress.suspend(show);
    }
    if let Some((place, clash)) = clash.filter(|_| args.rejects.is_none()) {
        bail!("{place}: {clash}. The table was not created");
    }
    reading.warn(survey.columns.iter().filter_map(Profile::surprise));
    client.sql(&ddl).await?;
    Ok((survey, ddl))
}

/// The first row that another type could keep from replacing an earlier one, or else the first
/// that would replace one under any type.
fn rehearse(
    args: &Args,
    reading: &Reading,
    survey: &Survey,
    has_points: bool,
) -> Result<Option<(Place, Clash)>> {
    let schema = keys::define(&survey.ddl("t"), None)?.schema;
    let mut table = TableInfo::default();
    table.columns = schema.column_infos();
    table.primary_key = schema.key_names();
    table.json_collection = schema.is_collection();
    reading.again("checking keys", |mut records| {
        let columns = Columns::new(table, args.ignored.clone(), records.table().is_some());
        let mut converter = reading.converter(columns, has_points, Some(survey));
        let (mut keys, mut row, mut found) = (Keys::new(schema, true)?, Vec::new(), None);
        while let Some(record) = records.next()? {
            let place = record.place;
            row.clear();
            let fields = record.fields.map_err(Refusal::Row);
            match fields.and_then(|fields| converter.row(place, &fields, &mut row)) {
                Ok(()) => {}
                Err(Refusal::Row(_)) => continue,
                Err(Refusal::File(why)) => bail!("{place}: {why}"),
            }
            if let Verdict::Refused(clash) = keys.note(place, &row, converter.spelling())? {
                if let Clash::Merges { theirs, ours, .. } = &clash
                    && survey.loose_columns(theirs, ours).next().is_some()
                {
                    return Ok(Some((place, clash)));
                }
                found.get_or_insert((place, clash));
            }
        }
        Ok(found)
    })
}
