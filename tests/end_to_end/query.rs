//! `rewake query`, checked against the same tables read without SQL.

#[cfg(not(feature = "query"))]
#[test]
fn a_build_without_sql_says_how_to_get_it() {
    let ran = crate::support::Sandbox::default().rewake(&["query", "out", "SELECT 1"]);
    ran.refusal(1, &["feature `query`", "--no-default-features"]);
}

#[cfg(feature = "query")]
mod with_sql {
    use std::{collections::BTreeMap, fs, io};

    use rewake_formats::tables::{RedundancyRow, Results, SiteRow};
    use serde_json::{Value, json};

    use crate::support::{REWAKE, Sandbox, rows};

    fn analyzed(source: &str) -> (Sandbox, Results) {
        let sandbox = Sandbox::default();
        sandbox.record("t.rwk", &[&sandbox.build(source, &["-O2", "-g"])]).success();
        let results = sandbox.analyze("t.rwk", "out", &[]);
        (sandbox, results)
    }

    #[track_caller]
    fn csv(sandbox: &Sandbox, sql: &str) -> String {
        sandbox.rewake(&["query", "out", sql, "--csv"]).success().text()
    }

    #[test]
    fn answers_agree_with_the_tables() {
        let (sandbox, results) = analyzed("inlined_waste.c");
        let (sites, waste) = (rows::<SiteRow>(&results), rows::<RedundancyRow>(&results));
        let mut bytes = BTreeMap::<&str, i64>::new();
        for row in &waste {
            *bytes.entry(&row.kind).or_default() += row.bytes;
        }
        let sums: String = bytes.iter().map(|(kind, sum)| format!("{kind},{sum}\n")).collect();
        let sql = "SELECT kind, SUM(bytes) AS sum FROM redundancy GROUP BY kind ORDER BY kind";
        assert_eq!(csv(&sandbox, sql), format!("kind,sum\n{sums}"));

        let hot = |row: &&SiteRow| row.executions >= 20_000;
        let wastes = |row: &&SiteRow| waste.iter().any(|w| w.site.site_id == row.site.site_id);
        let is_hot = |id| sites.iter().filter(hot).any(|row| row.site.site_id == id);
        let (all, hot_sites) = (sites.len(), sites.iter().filter(hot).count());
        let wasting = sites.iter().filter(wastes).count();
        let hot_waste = waste.iter().filter(|row| is_hot(row.site.site_id)).count();
        let unnamed = sites.iter().filter(|row| row.site.function.is_none()).count();
        for (from, expected) in [
            ("sites", all),
            ("sites WHERE function IS NULL", unnamed),
            ("sites WHERE NOT loader", sites.iter().filter(|row| !row.loader).count()),
            ("(SELECT * FROM sites LIMIT 7) AS t", 7),
            ("(SELECT line FROM sites LIMIT 0) AS t", 0),
            ("(SELECT * FROM sites WHERE executions >= 20000 LIMIT 2) AS t", 2),
            ("(SELECT line FROM sites LIMIT 100000 OFFSET 5) AS t", all - 5),
            ("redundancy JOIN sites USING (site_id) WHERE executions >= 20000", hot_waste),
            (
                "redundancy r JOIN sites s ON r.site_id = s.site_id WHERE s.executions > 19999",
                hot_waste,
            ),
            (
                "sites a LEFT JOIN sites b ON a.site_id = b.site_id WHERE b.executions > 19999",
                hot_sites,
            ),
            ("sites WHERE site_id IN (SELECT site_id FROM redundancy)", wasting),
            ("sites ANTI JOIN redundancy USING (site_id)", all - wasting),
            (
                "(SELECT site_id FROM sites EXCEPT SELECT site_id FROM redundancy) AS t",
                all - wasting,
            ),
            (
                "(SELECT line FROM sites UNION ALL SELECT line FROM redundancy) AS t",
                all + waste.len(),
            ),
            ("(SELECT RANK() OVER (ORDER BY site_id) AS r FROM sites) AS t WHERE r <= 3", 3),
        ] {
            let sql = format!("SELECT COUNT(*) AS n FROM {from}");
            assert_eq!(csv(&sandbox, &sql), format!("n\n{expected}\n"), "{sql}");
        }
    }

    #[test]
    fn common_forms_that_polars_lacks_work() {
        let (sandbox, _) = analyzed("no_waste.c");
        let table = "WITH t AS (SELECT * FROM (VALUES ('a', 9), ('b', 4), ('b', 4), ('b', 4), \
                     ('c', 5), ('c', 5)) AS v (k, x))";
        for (sql, expected) in [
            ("SELECT k FROM t GROUP BY k ORDER BY SUM(x) DESC", "k b c a"),
            ("SELECT k, SUM(x) AS s FROM t GROUP BY k ORDER BY SUM(x)", "k,s a,9 c,10 b,12"),
            ("SELECT k, SUM(x) AS s FROM t GROUP BY k ORDER BY ABS(s)", "k,s a,9 c,10 b,12"),
            ("SELECT k, SUM(x) FROM t GROUP BY k ORDER BY SUM(x) / COUNT(*)", "k,x b,12 c,10 a,9"),
            ("SELECT * FROM (SELECT k FROM t GROUP BY k ORDER BY COUNT(*) LIMIT 1) AS u", "k a"),
            ("SELECT MIN(x), MAX(x) FROM t", "MIN(x),MAX(x) 4,9"),
            ("SELECT a.k, b.k FROM t a JOIN t b ON a.x = b.x WHERE a.x = 9", "a.k,b.k a,a"),
            ("SELECT k FROM t WHERE x = (SELECT MAX(x) FROM t)", "k a"),
            ("SELECT x FROM t WHERE k = (SELECT MIN(k) FROM t)", "x 9"),
            ("SELECT k FROM t WHERE x > (SELECT AVG(x) FROM t)", "k a"),
            ("SELECT k FROM t WHERE x = (SELECT x FROM t WHERE k = 'z')", "k"),
            (
                ", u AS (SELECT x FROM t WHERE x > (SELECT MIN(x) FROM t)) SELECT SUM(x) FROM u",
                "x 19",
            ),
            (
                "SELECT k, SUM(x) / (SELECT MIN(x) FROM t) AS r FROM t GROUP BY k ORDER BY k",
                "k,r a,2.25 b,3.0 c,2.5",
            ),
        ] {
            let lines = csv(&sandbox, &format!("{table} {sql}"));
            assert_eq!(lines.trim().replace('\n', " "), expected, "{sql}");
        }
        let several = format!("{table} SELECT k FROM t WHERE x = (SELECT x FROM t)");
        sandbox.rewake(&["query", "out", &several]).refusal(1, &["subquery", "IN"]);
    }

    #[test]
    fn each_form_of_output_keeps_values_whole() {
        let (sandbox, _) = analyzed("inlined_waste.c");
        let sql = "WITH dead AS (SELECT * FROM redundancy WHERE kind = 'dead_store') \
                   SELECT function, -SUM(bytes) AS bytes, SUM(bytes) / 480000.0 AS share, \
                   NULL AS nothing FROM dead WHERE function = 'put' GROUP BY function";
        let print = |flags: &[&str]| {
            sandbox.rewake(&[&["query", "out", sql], flags].concat()).success().text()
        };
        let table = "function    bytes               share  nothing\n\
                     put       -160000  0.3333333333333333  null\n";
        assert_eq!(print(&[]), table);
        let csv = "function,bytes,share,nothing\nput,-160000,0.3333333333333333,\n";
        assert_eq!(print(&["--csv"]), csv);
        let row = json!({"function": "put", "bytes": -160000, "share": 1.0 / 3.0, "nothing": null});
        assert_eq!(print(&["--json"]).parse::<Value>().unwrap(), json!([row]));

        let listed = sandbox.rewake(&["query", "out"]).success().text();
        assert!(listed.contains("\nmetrics: trace, name, value\n"), "{listed}");
        for flags in [&[][..], &["--csv"], &["--json"]] {
            let (_, closed) = io::pipe().unwrap();
            let mut command = sandbox.command(&[REWAKE, "query", "out", "SELECT * FROM sites"]);
            let output = command.args(flags).stdout(closed).output().unwrap();
            assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
        }
        let limited = r#"ulimit -d 4194304; exec "$0" query out "$1""#;
        assert_eq!(sandbox.native(&["sh", "-c", limited, REWAKE, sql]).success().text(), table);
    }

    #[test]
    fn a_wrong_name_lists_the_right_ones() {
        let (sandbox, _) = analyzed("no_waste.c");
        let deep = format!("SELECT {}1{}", "(".repeat(5000), ")".repeat(5000));
        for (sql, words) in [
            ("SELECT * FROM site", &["no table site;", "metrics", "sites"][..]),
            ("SELECT lin FROM sites", &["no column lin;", "sites has", "disassembly"]),
            ("SELECT line FROM sites WHERE lin = 1", &["no column lin;", "disassembly"]),
            ("SELECT line FROM sites ORDER BY lin", &["no column lin;", "disassembly"]),
            ("SELECT COUNT(*) FROM sites GROUP BY lin", &["no column lin;", "disassembly"]),
            ("SELECT s.lin FROM sites s", &["no column lin;", "disassembly"]),
            ("SELECT 1 FROM sites JOIN contexts USING (id)", &["no column id;", "parent_id"]),
            ("SELECT summed(line) FROM sites", &["no function summed;", "sum,"]),
            ("SELEKT 1", &["SELEKT"]),
            ("", &["statement"]),
            (&deep, &["recursion"]),
        ] {
            sandbox.rewake(&["query", "out", sql]).refusal(1, words);
        }
    }

    #[test]
    fn a_statement_can_neither_read_nor_write_a_file() {
        let (sandbox, _) = analyzed("no_waste.c");
        fs::write(sandbox.path("mine.csv"), "a\n1\n").unwrap();
        let contents = || {
            let read = |name: &String| fs::read(sandbox.path(&format!("out/{name}"))).unwrap();
            (sandbox.list("."), sandbox.list("out").iter().map(read).collect::<Vec<_>>())
        };
        let before = contents();
        for sql in [
            "SELECT * FROM read_csv('mine.csv')",
            "SELECT * FROM read_parquet('out/sites.parquet')",
            "SELECT * FROM read_ipc('mine.csv')",
            "SELECT * FROM read_json('mine.csv')",
            "COPY sites TO 'copy.csv'",
            "INSERT INTO metrics VALUES ('a', 'b', 1)",
            "DELETE FROM metrics",
            "DROP TABLE sites",
            "CREATE TABLE copy AS SELECT * FROM sites",
        ] {
            sandbox.rewake(&["query", "out", sql]).refusal(1, &["can only"]);
        }
        assert!(contents() == before);
    }

    #[test]
    fn hostile_names_stay_text() {
        let (sandbox, _) = analyzed("hostile_names.c");
        let sql = "SELECT DISTINCT SUBSTR(file, STRPOS(file, '=cmd')) AS \"@name\" FROM sites \
                   WHERE function = 'waste'";
        let field = r#""'=cmd()|\u{1b}[2J\n</script>,""x"".c""#;
        assert_eq!(csv(&sandbox, sql), format!("'@name\n{field}\n"));
        let table = sandbox.rewake(&["query", "out", sql]).success().text();
        assert_eq!(table, "@name\n=cmd()|\\u{1b}[2J\\n</script>,\"x\".c\n");
        let json = sandbox.rewake(&["query", "out", sql, "--json"]).success().text();
        assert!(!json.contains('\x1b'));
        assert_eq!(json.parse::<Value>().unwrap()[0]["@name"], "=cmd()|\x1b[2J\n</script>,\"x\".c");

        let sql = "SELECT '+1' AS a, '-1' AS b, ' =1' AS c, '\t=1' AS d, 'x;=1' AS e, 'a-b' AS f";
        assert_eq!(csv(&sandbox, sql), "a,b,c,d,e,f\n'+1,'-1,' =1,\\t=1,x;'=1,a-b\n");
        let ran = sandbox.rewake(&["query", "out", "SELECT \"\x1b[2J\" FROM sites"]);
        assert!(ran.status == 1 && !ran.stderr.contains('\x1b'), "{}", ran.stderr);
    }
}
