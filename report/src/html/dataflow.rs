//! The dataflow graph of each trivial operation, for the page to draw.

use std::collections::HashMap;

use rewake_formats::tables::{TableError, TrivialityGraphRow};
use serde_json::{Value, json};

use crate::{model::Finding, run::Run};

/// The rows of each graph, by its root and condition.
pub(super) struct Graphs(HashMap<(i64, String), Vec<TrivialityGraphRow>>);

impl Graphs {
    pub fn read(run: &Run) -> Result<Self, TableError> {
        let mut graphs = HashMap::<_, Vec<_>>::new();
        run.results.visit(|row: TrivialityGraphRow| {
            graphs.entry((row.root_site_id, row.condition.clone())).or_default().push(row);
        })?;
        Ok(Self(graphs))
    }

    /// Null unless the finding is of a trivial operation.
    pub fn of(&self, run: &Run, finding: &Finding) -> Value {
        let (Some(trivial), Some(root)) = (&finding.trivial, finding.site) else {
            return Value::Null;
        };
        let root_id = root.site.site_id;
        // A call has no rows, and is a graph of one node.
        let alone = [TrivialityGraphRow {
            site: root.site.clone(),
            role: "root".into(),
            ..TrivialityGraphRow::default()
        }];
        let rows = root_id.and_then(|id| self.0.get(&(id, trivial.condition.clone())));
        let nodes: Vec<_> = (rows.map_or(&alone[..], Vec::as_slice))
            .chunk_by(|a, b| a.site.site_id == b.site.site_id)
            .filter_map(|rows| Some((run.site(rows[0].site.site_id)?, rows)))
            .collect();
        let index = |id: Option<i64>| nodes.iter().position(|(site, _)| site.site.site_id == id);
        let inputs = |rows: &[TrivialityGraphRow]| {
            let input = |row: &TrivialityGraphRow| {
                Some(json!({ "node": index(row.input_site_id)?, "tested": row.tested }))
            };
            rows.iter().filter_map(input).collect::<Vec<_>>()
        };
        let described = nodes.iter().map(|(site, rows)| {
            json!({
                "text": site.disassembly,
                "position": run.places.position(site),
                "role": rows[0].role,
                "cost": rows[0].cost,
                "inputs": inputs(rows),
            })
        });
        json!({
            "condition": trivial.condition,
            "origin": trivial.origin,
            "root": index(root_id),
            "nodes": described.collect::<Vec<_>>(),
        })
    }
}
