//! SQL over the result tables, run by polars.
//!
//! polars is built without its file formats and cloud storage. It sees only the tables that `scan`
//! hands it, so a statement can reach no file and no host.

mod rewrite;
mod scan;
mod show;

use std::{collections::BTreeMap, panic, thread};

use polars_core::prelude::{AnyValue, DataFrame, PlHashMap, PolarsError, PolarsResult};
use polars_lazy::frame::LazyFrame;
use polars_sql::{SQLContext, extract_table_identifiers, keywords};
use rewake_formats::tables::{ColumnType, Results, TableError};
use rewrite::Scalar;
use sqlparser::ast::{Query, Statement};

/// Unoptimised, the planner takes much stack for each level of an expression.
const STACK_SIZE: usize = 256 << 20;

const READ_ONLY: &str = "the tables can only be read; write a SELECT statement";

/// The tables of a result directory.
pub struct Database {
    frames: PlHashMap<String, LazyFrame>,
    columns: BTreeMap<String, Vec<(String, ColumnType)>>,
}

/// The rows that a statement gave.
pub struct Answer(DataFrame);

/// Why a statement has no answer.
#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    /// The results cannot be read.
    #[error(transparent)]
    Table(#[from] TableError),
    /// The cause, and the names that would have been right, if it was a name.
    #[error("{0}")]
    Statement(String),
}

impl Database {
    /// Reads the tables' lists of columns.
    pub fn open(results: &Results) -> Result<Self, QueryError> {
        let mut database = Self { frames: PlHashMap::default(), columns: BTreeMap::new() };
        for name in &results.info().tables {
            let table = results.raw(name)?;
            database.columns.insert(name.clone(), table.columns().into());
            let frame = scan::frame(table).map_err(|error| QueryError::Statement(cause(&error)))?;
            database.frames.insert(name.clone(), frame);
        }
        Ok(database)
    }

    /// Each table's name, and the names of its columns.
    pub fn tables(&self) -> impl Iterator<Item = (&str, Vec<&str>)> {
        (self.columns.iter())
            .map(|(table, columns)| (&**table, columns.iter().map(|(name, _)| &**name).collect()))
    }

    /// Runs one statement. polars panics on some that it does not support, and that is caught.
    pub fn query(&self, sql: &str) -> Result<Answer, QueryError> {
        let run = || self.run(sql).map(Answer).map_err(|error| self.explain(sql, &error));
        let hook = panic::take_hook();
        panic::set_hook(Box::new(|_| {}));
        let outcome = thread::scope(|scope| {
            let thread = thread::Builder::new().stack_size(STACK_SIZE).spawn_scoped(scope, run);
            thread.map(|thread| thread.join())
        });
        panic::set_hook(hook);
        match outcome {
            Ok(Ok(answer)) => answer,
            Ok(Err(panic)) => {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
                Err(format!("polars cannot run this ({}); write it another way", first_line(text)))
            }
            Err(error) => Err(format!("cannot start a thread: {error}; raise the limits")),
        }
        .map_err(QueryError::Statement)
    }

    fn run(&self, sql: &str) -> PolarsResult<DataFrame> {
        let refusal = |text: String| PolarsError::SQLInterface(text.into());
        let statements = rewrite::parser(sql).and_then(|mut parser| parser.parse_statements());
        let written = match &statements.map_err(|error| refusal(error.to_string()))?[..] {
            [Statement::Query(query)] => query.clone(),
            [Statement::Explain { .. } | Statement::ShowTables { .. }] => return self.collect(sql),
            // Some would seem to work, but only change polars's view of the tables.
            [_] => return Err(refusal(READ_ONLY.into())),
            _ => return Err(refusal("write one statement, such as SELECT * FROM metrics".into())),
        };
        let mut query = written.clone();
        rewrite::sort_by_aggregates(&mut query);
        rewrite::inline_subqueries(&mut query, &mut |subquery| self.scalar(subquery))?;
        let text = if query == written { sql.into() } else { query.to_string() };
        let frame = match self.collect(&text) {
            Err(error) if cause(&error).contains("duplicate") => {
                rewrite::name_results(&mut query);
                self.collect(&query.to_string())
            }
            other => other,
        }?;
        let names = frame.columns().iter().map(|column| column.name().clone());
        frame.select(names.filter(|name| !name.starts_with(rewrite::HIDDEN)))
    }

    fn collect(&self, sql: &str) -> PolarsResult<DataFrame> {
        // A context is used once, since a failed statement leaves its aliases behind.
        let plan = || SQLContext::new_from_table_map(self.frames.clone()).execute(sql);
        match plan()?.collect() {
            // To count a union's rows without reading them, polars wants a type that it is built
            // without.
            Err(error) if cause(&error).contains("UInt128") => {
                plan()?.with_projection_pushdown(false).collect()
            }
            other => other,
        }
    }

    /// None unless the subquery gives at most one number or text.
    fn scalar(&self, subquery: &Query) -> PolarsResult<Option<Scalar>> {
        let frame = self.collect(&subquery.to_string())?;
        let mut columns = frame.columns().iter().filter(|c| !c.name().starts_with(rewrite::HIDDEN));
        let (Some(column), None, 0 | 1) = (columns.next(), columns.next(), frame.height()) else {
            return Ok(None);
        };
        Ok(match column.get(0).unwrap_or(AnyValue::Null) {
            AnyValue::Null => Some(Scalar::Null),
            value if value.is_integer() => value.extract().map(Scalar::Integer),
            value if value.is_float() => value.extract().map(Scalar::Real),
            value => value.get_str().map(|text| Scalar::Text(text.into())),
        })
    }

    fn explain(&self, sql: &str, error: &PolarsError) -> String {
        let cause = cause(error);
        let tables: Vec<_> = self.columns.keys().map(String::as_str).collect();
        let tables = format!("these results have {}", tables.join(", "));
        if let Some(name) = between(&cause, "relation '", "' was not found") {
            format!("there is no table {name}; {tables}")
        } else if let Some(name) = between(&cause, "unsupported function '", "'") {
            let functions = keywords::all_functions().join(", ");
            format!("there is no function {name}; the functions are {functions}")
        } else if let Some(name) = (between(&cause, "unable to find column \"", "\";"))
            .or_else(|| between(&cause, "no column named '", "' found"))
            .or_else(|| between(&cause, "not found: \"", "\" not found"))
            .or_else(|| cause.strip_prefix("not found: "))
        {
            self.wrong_column(sql, name).unwrap_or(cause)
        } else if cause.starts_with("statement type is not supported") {
            READ_ONLY.into()
        } else if cause.contains("duplicate") {
            format!("{}; name the columns with AS", cause.split(". ").next().unwrap_or_default())
        } else if cause.contains("not a supported table function") {
            format!("a statement can only read the tables, not files; {tables}")
        } else {
            cause
        }
    }

    /// None if no table that the statement names lacks the column, as when a subquery drops it.
    fn wrong_column(&self, sql: &str, name: &str) -> Option<String> {
        let named = extract_table_identifiers(sql, false, true).ok()?;
        let tables: Vec<_> =
            self.tables().filter(|(table, _)| named.iter().any(|name| name == table)).collect();
        tables.iter().find(|(_, columns)| !columns.contains(&name))?;
        let lists: Vec<_> = (tables.iter())
            .map(|(table, columns)| format!("{table} has {}", columns.join(", ")))
            .collect();
        Some(format!("there is no column {name}; {}", lists.join("; ")))
    }
}

/// What polars says, without the plan that it appends.
fn cause(error: &PolarsError) -> String {
    match error {
        PolarsError::Context { error, .. } | PolarsError::ExprContext { error, .. } => cause(error),
        _ => first_line(&error.to_string()).into(),
    }
}

fn first_line(text: &str) -> &str {
    text.lines().next().unwrap_or_default()
}

fn between<'t>(text: &'t str, start: &str, end: &str) -> Option<&'t str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}
