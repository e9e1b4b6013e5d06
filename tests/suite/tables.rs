//! Reading connections from tracer tables.

use netc::source;

use crate::sandbox::Sandbox;

/// V4 has two injections, of which one has no row for V1.
const TABLE: &str = "Case,Source,Target,FLNe,SLN
1,V1,V2,0.75,0.8
1,V4,V2,0.25,0.2
2,V1,V4,0.1,0.9
2,V2,V4,0.9,0.7
3,V2,V4,1,0.8
";
const AREAS: [&str; 3] = ["V1", "V2", "V4"];
const HIERARCHY: &str = "hierarchy: [V1, V2, V4]";
const FEEDFORWARD_ROWS: [&str; 3] = [
    "V1 V2 0.7500 0.8000",
    "V1 V4 0.0500 0.9000",
    "V2 V4 0.9500 0.7500",
];

/// Returns each row of `table(arguments)` as "source target flne sln", or else the diagnostics.
pub fn load_pathways(
    files: &[(&str, &str)],
    areas: &[&str],
    arguments: &str,
) -> Result<Vec<String>, String> {
    let sandbox = Sandbox::new();
    for (name, text) in files {
        sandbox.write_file(name, text);
    }
    let program = format!(
        "input eye {{ shape: [1, 2, 2] }}
         for name in {areas:?} {{ area name {{ layer L {{ channels: 1 }}; eye -> L }} }}
         for row in table({arguments}) {{ row.source.L -> row.target.L {{ flne: row.flne, sigma: row.sln }} }}
         readout *.L"
    );
    sandbox.write_file("model.net", program);
    let compiled = source::load(&sandbox.get_path("model.net"), &[])
        .map_err(|errors| render_unwrapped(&errors))?;
    if !compiled.warnings.is_empty() {
        return Err(render_unwrapped(&compiled.warnings));
    }
    let area = |id| compiled.network.layer(id).area.as_deref();
    let rows = compiled.network.get_connections().iter().filter_map(|c| {
        Some(format!(
            "{} {} {:.4} {:.4}",
            area(c.source)?,
            area(c.target)?,
            c.flne?,
            c.sigma
        ))
    });
    Ok(rows.collect())
}

/// Renders `diagnostics` without the line breaks that a long path causes.
fn render_unwrapped(diagnostics: &source::Diagnostics) -> String {
    let text = diagnostics.to_string().replace('│', " ");
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn read_table(text: &str, arguments: &str) -> Result<Vec<String>, String> {
    load_pathways(
        &[("t.csv", text)],
        &AREAS,
        &format!("\"t.csv\", {arguments}"),
    )
}

#[test]
fn reads_equivalent_table_formats() {
    let body = TABLE.split_once('\n').unwrap().1;
    let percent = "To;From;FLN (%);SLN\nV2;V1;75;80%\nV4;V1;10;90 %\nV4;V2;90,0;70%\nV4;V2;100;80%";
    for text in [
        TABLE.into(),
        TABLE
            .replace(',', ";")
            .replace('.', ",")
            .replace('\n', "\r\n"),
        TABLE.replace(',', "\t").replace('\n', "\t\t\r"),
        TABLE.replace(',', " , ").to_lowercase(),
        format!(
            "\u{feff}Tracer data, 2014,,,\n\n{}Data from three cases\n",
            TABLE.replace('\n', "\n,,,,\n")
        ),
        TABLE
            .replace("0.75", "\"7,5E-01\"")
            .replace("\n3,", "\nCase,Source,Target,FLNe,SLN\n# again\n3,"),
        TABLE.replace("Case", "Monkey"),
        percent.into(),
    ] {
        assert_eq!(
            read_table(&text, HIERARCHY),
            Ok(FEEDFORWARD_ROWS.map(String::from).into()),
            "{text}"
        );
    }
    for (text, columns) in [
        (
            format!("A title\n{body}"),
            "source: 2, target: 3, flne: 4, sln: 5",
        ),
        (
            TABLE.into(),
            "source: 2, target: 3, flne: 4, sln: 5, injection: 1",
        ),
        (
            TABLE.replace("FLNe", "Weight (mean)"),
            "flne: \"weight (mean)\"",
        ),
        (percent.replace(" (%)", ""), "flne: percent(FLN)"),
    ] {
        assert_eq!(
            read_table(&text, &format!("{HIERARCHY}, {columns}")).unwrap(),
            FEEDFORWARD_ROWS,
            "{text}"
        );
    }
}

#[test]
fn selects_feedforward_rows_by_hierarchy_or_sln() {
    assert_eq!(read_table(TABLE, "min_sln: 0.5").unwrap(), FEEDFORWARD_ROWS);
    assert_eq!(
        read_table(TABLE, "hierarchy: [V1, [V2, V4]]").unwrap(),
        FEEDFORWARD_ROWS[..2]
    );
    assert_eq!(
        read_table(TABLE, "areas: [V1, V4]").unwrap(),
        FEEDFORWARD_ROWS[1..2]
    );
    assert!(read_table(TABLE, "").unwrap_err().contains("a cycle"));
}

#[test]
fn merges_renamed_areas() {
    let text = "source,target,flne\nV1a,V2a,0.1\nV1b,V2a,0.2\nV1a,V2b,0.5";
    let rename = "rename: [[V1a, V1], [V1b, V1], [V2a, V2], [V2b, V2]], missing_sln: 1";
    assert_eq!(read_table(text, rename).unwrap(), ["V1 V2 0.4000 1.0000"]);
}

#[test]
fn joins_sln_from_second_table() {
    let join = |second: &str, arguments: &str| {
        load_pathways(
            &[("t.csv", TABLE), ("s.csv", second)],
            &AREAS,
            &format!("\"t.csv\", {arguments}"),
        )
    };
    let second = "To,From,SLN(%)\nv2,v1,80\nV4,V1,NA\nV4,V2,75\nV2,V4,3\n";
    let with_default = format!("{HIERARCHY}, sln_from: \"s.csv\", missing_sln: 0.9");
    assert_eq!(join(second, &with_default).unwrap(), FEEDFORWARD_ROWS);
    let numbered = with_default.replace(
        "\"s.csv\"",
        "csv(\"s.csv\", source: 2, target: 1, sln: percent(3))",
    );
    assert_eq!(
        join(second.split_once('\n').unwrap().1, &numbered).unwrap(),
        FEEDFORWARD_ROWS
    );
    let message = join(second, &format!("{HIERARCHY}, sln_from: \"s.csv\"")).unwrap_err();
    assert!(
        message.contains("a measurement is missing") && message.contains("2,V1,V4,0.1"),
        "{message}"
    );
    let message = join(
        &second.replace("v1", "A17"),
        "sln_from: \"s.csv\", min_sln: 0.5",
    )
    .unwrap_err();
    assert!(
        message.contains("excludes V1 -> V2 and V1 -> V4") && message.contains("no area A17"),
        "{message}"
    );
}

#[test]
fn reports_ambiguous_row() {
    for (from, to, row, cause) in [
        ("0.75", "75", "row 2 of", "write `flne: percent(4)`"),
        ("0.75", "-1.5", "row 2 of", "is not a fraction"),
        (
            "0.1,",
            "NA,",
            "row 4 of",
            "`NA` for flne, which is not a number",
        ),
        ("0.25", "\"0.25", "row 3 of", "has an unclosed quote"),
        ("0.25", "0,25", "row 3 of", "has more cells than the header"),
        (
            "2,V1,V4,0.1,0.9",
            "2 V1 V4 0.1",
            "row 4 of",
            "has no source",
        ),
        ("2,V1,", "2,,", "row 4 of", "has no source"),
        (
            "3,V2",
            "2,V2",
            "2,V2,V4,1,0.8",
            "V2 -> V4 twice in one injection",
        ),
        ("FLNe", "FLNe (‰)", "row 1 of", "has a heading in ‰"),
        ("Case", "FLN", "row 1 of", "several columns for `flne`"),
        (
            "Target",
            "Site",
            "Case,Source,Site",
            "no column for `target`",
        ),
        ("V1", "A17", "hierarchy", "has no area V1"),
    ] {
        let message = read_table(&TABLE.replace(from, to), HIERARCHY).unwrap_err();
        assert!(
            message.contains(row) && message.contains(cause),
            "{message}"
        );
    }
    assert!(read_table("", HIERARCHY).unwrap_err().contains("is empty"));
}
