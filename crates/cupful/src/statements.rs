//! Carries out statements.

use cupful_column::Result;
use cupful_plan::{Ids, Relation};
use cupful_sql::{Catalog, Parameters, Statement};
use cupful_store::Database;

use crate::binding::Binding;
use crate::tables::{Home, Snapshot, key};
use crate::{Query, Session};

impl Session {
    /// Runs a script. If it ends in a query, that is checked and returned, to run when it is read.
    pub fn sql(&self, script: &str) -> Result<Query> {
        self.sql_with(script, Parameters::default())
    }

    /// Like [`Self::sql`], with values for the script's `?`, `$1` or `$name`.
    pub fn sql_with(&self, script: &str, parameters: Parameters) -> Result<Query> {
        self.run_script(script, parameters).map(|(last, _)| last)
    }

    /// The last statement's result, and whether that statement is a query.
    pub(crate) fn run_script(&self, script: &str, parameters: Parameters) -> Result<(Query, bool)> {
        let (mut last, mut is_query) = (None::<Query>, false);
        for statement in cupful_sql::parse(script, parameters, self.0.pool.budget_bytes())? {
            if let Some(earlier) = last.filter(|query| !query.fields().is_empty()) {
                earlier.batches()?.try_for_each(|batch| batch.map(drop))?;
            }
            is_query = matches!(statement, Statement::Query(_));
            last = Some(self.run(statement)?);
        }
        Ok((last.map_or_else(|| Query::nothing(self), Query::deferred), is_query))
    }

    /// The statements of a script. Each takes effect, or is checked if it is a query, as it is reached.
    /// A query's first run reads the tables and files that there were then.
    pub fn statements(
        &self,
        script: &str,
    ) -> Result<impl ExactSizeIterator<Item = Result<Query>> + use<'_>> {
        Ok(cupful_sql::parse(script, Parameters::default(), self.0.pool.budget_bytes())?
            .into_iter()
            .map(|statement| self.run(statement)))
    }

    fn run(&self, statement: Statement) -> Result<Query> {
        self.0.pool.make_way();
        let (session, tables) = (&self.watched_by(&self.monitor()), &self.0.tables);
        let checked = |query: cupful_sql::Query| {
            Query::new(session, move |binding: &Binding<'_>| query.bind(binding))
        };
        let changed_rows = match statement {
            Statement::Query(query) => return checked(query),
            Statement::Explain { query, analyze } => return checked(query)?.explain(analyze),
            Statement::Copy { query, path, options } => {
                return checked(query)?.copy(&path, options);
            }
            Statement::Show(kind) => {
                return Query::new(session, move |binding: &Binding<'_>| {
                    Ok(binding.snapshot.listing(kind, binding.query.session.registered_names()))
                });
            }
            Statement::Insert { name, targets, query } => {
                session.write_to(&key(&name), |work| {
                    work.insert(&key(&name), targets, move |binding: &Binding<'_>| {
                        query.bind(binding)
                    })
                })?
            }
            Statement::Load { name, targets, path, mut options } => {
                let format = options.text(&["format"])?;
                let read = move |binding: &Binding<'_>| {
                    Ok(Relation::scan(
                        &Ids::default(),
                        binding.open(
                            std::slice::from_ref(&path),
                            format.as_deref(),
                            options.clone(),
                        )?,
                    ))
                };
                session.write_to(&key(&name), |work| work.insert(&key(&name), targets, read))?
            }
            Statement::Change(change) => {
                session.write_to(&key(&change.table), |work| work.change(*change))?
            }
            Statement::Create { name, temporary, clash, definition } => {
                let home = |snapshot: &Snapshot| {
                    if temporary { Home::Temporary } else { snapshot.usual_home() }
                };
                session
                    .write(Database::PATIENCE, home, |work| {
                        work.create(&name, home(work.snapshot()), clash, definition)
                    })
                    .map(|()| 0)?
            }
            Statement::Drop { kind, name, if_exists, cascade } => session
                .write_to(&key(&name), |work| work.drop(kind, &name, if_exists, cascade))
                .map(|()| 0)?,
            Statement::Refresh(name) => {
                session.write_to(&key(&name), |work| work.refresh(&key(&name))).map(|()| 0)?
            }
            Statement::Begin => tables.begin().map(|()| 0)?,
            Statement::End { commits } => tables.end(commits).map(|()| 0)?,
        };
        Ok(Query::nothing(session).with_changed_rows(changed_rows))
    }
}
