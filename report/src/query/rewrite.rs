//! Rewrites common SQL that polars refuses or misreads into SQL that it runs.

use std::{collections::HashMap, ops::ControlFlow};

use sqlparser::{
    ast::{
        Expr, GroupByExpr, Ident, OrderByKind, Query, SelectItem, SetExpr, Value, VisitMut,
        VisitorMut, With, visit_expressions, visit_expressions_mut,
    },
    dialect::GenericDialect,
    parser::{Parser, ParserError, ParserOptions},
};

/// Starts the names of columns that only serve to sort, and are no part of the answer.
pub(super) const HIDDEN: &str = "__rewake_order_";

/// The starts of the names of aggregate functions.
const AGGREGATES: [&str; 14] = [
    "avg", "corr", "count", "covar", "first", "last", "max", "median", "min", "quantile", "std",
    "sum", "total", "var",
];

/// A parser with polars's settings.
pub(super) fn parser(sql: &str) -> Result<Parser<'static>, ParserError> {
    let options = ParserOptions::new().with_trailing_commas(true);
    Parser::new(&GenericDialect).with_options(options).try_with_sql(sql)
}

/// polars would take an aggregate in `ORDER BY` over the result's rows, not over each group's. So it
/// becomes a column of the result.
pub(super) fn sort_by_aggregates(query: &mut Query) {
    struct Sorts;
    impl VisitorMut for Sorts {
        type Break = ();

        fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
            move_aggregates(query);
            ControlFlow::Continue(())
        }
    }
    let _ = query.visit(&mut Sorts);
}

fn move_aggregates(query: &mut Query) -> Option<()> {
    let (SetExpr::Select(select), OrderByKind::Expressions(keys)) =
        (&mut *query.body, &mut query.order_by.as_mut()?.kind)
    else {
        return None;
    };
    if matches!(&select.group_by, GroupByExpr::Expressions(groups, _) if groups.is_empty()) {
        return None;
    }
    for key in keys.iter_mut().filter(|key| has_aggregate(&key.expr)) {
        let named = select.projection.iter().find_map(|item| match item {
            SelectItem::ExprWithAlias { expr, alias } if *expr == key.expr => Some(alias.clone()),
            _ => None,
        });
        let name = named.unwrap_or_else(|| {
            let alias = Ident::new(format!("{HIDDEN}{}", select.projection.len()));
            let item = SelectItem::ExprWithAlias { expr: key.expr.clone(), alias: alias.clone() };
            select.projection.push(item);
            alias
        });
        key.expr = Expr::Identifier(name);
    }
    Some(())
}

fn has_aggregate(expr: &Expr) -> bool {
    let found = visit_expressions(expr, |expr| match expr {
        Expr::Function(call) if call.over.is_none() => {
            let name = call.name.to_string().to_lowercase();
            match AGGREGATES.iter().any(|start| name.starts_with(start)) {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        }
        _ => ControlFlow::Continue(()),
    });
    found.is_break()
}

/// polars names a result after its first column, so `SUM(x)` and `MAX(x)` clash, as `a.x` and `b.x`
/// do. This names them as they are written.
pub(super) fn name_results(query: &mut Query) {
    let SetExpr::Select(select) = &mut *query.body else { return };
    let column = |item: &SelectItem| match item {
        SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts)) => parts.last().cloned(),
        SelectItem::UnnamedExpr(Expr::Identifier(name)) => Some(name.clone()),
        _ => None,
    };
    let mut uses = HashMap::<Ident, usize>::new();
    for name in select.projection.iter().filter_map(column) {
        *uses.entry(name).or_default() += 1;
    }
    for item in &mut select.projection {
        if let SelectItem::UnnamedExpr(expr) = &*item
            && column(item).is_none_or(|name| uses[&name] > 1)
        {
            let alias = Ident::with_quote('"', expr.to_string().replace('"', ""));
            *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
        }
    }
}

/// The one value that a subquery gave.
pub(super) enum Scalar {
    Null,
    Integer(i64),
    Real(f64),
    Text(String),
}

/// polars takes a subquery only after `IN` and `EXISTS`. This puts the value of any other in its
/// place, if `evaluate` has one.
pub(super) fn inline_subqueries<E>(
    query: &mut Query,
    evaluate: &mut impl FnMut(&Query) -> Result<Option<Scalar>, E>,
) -> Result<(), E> {
    let mut with = query.with.take();
    if let Some(with) = &mut with {
        for index in 0..with.cte_tables.len() {
            let earlier = With { cte_tables: with.cte_tables[..index].into(), ..with.clone() };
            let scope = Some(&earlier).filter(|_| index > 0);
            inline(&mut with.cte_tables[index].query, scope, evaluate)?;
        }
    }
    inline(query, with.as_ref(), evaluate)?;
    query.with = with;
    Ok(())
}

fn inline<E>(
    query: &mut Query,
    scope: Option<&With>,
    evaluate: &mut impl FnMut(&Query) -> Result<Option<Scalar>, E>,
) -> Result<(), E> {
    let flow = visit_expressions_mut(query, |expr| {
        let Expr::Subquery(subquery) = expr else { return ControlFlow::Continue(()) };
        let mut alone = (**subquery).clone();
        if let Some(scope) = scope {
            let own =
                alone.with.replace(scope.clone()).into_iter().flat_map(|with| with.cte_tables);
            alone.with.as_mut().expect("it was just set").cte_tables.extend(own);
        }
        match evaluate(&alone).map(|value| literal(value?)) {
            Ok(Some(literal)) => *expr = literal,
            Ok(None) => {}
            Err(error) => return ControlFlow::Break(error),
        }
        ControlFlow::Continue(())
    });
    flow.break_value().map_or(Ok(()), Err)
}

fn literal(value: Scalar) -> Option<Expr> {
    let sql = match value {
        Scalar::Null => "NULL".into(),
        Scalar::Integer(number) => format!("CAST('{number}' AS BIGINT)"),
        Scalar::Real(number) => format!("CAST('{number:?}' AS DOUBLE)"),
        // Text from a trace must not become SQL, and the parser's printer does not escape it all.
        Scalar::Text(text) if text.contains(['\'', '\\']) => return None,
        Scalar::Text(text) => return Some(Expr::value(Value::SingleQuotedString(text))),
    };
    parser(&sql).and_then(|mut parser| parser.parse_expr()).ok()
}
