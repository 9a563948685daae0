//! Keeps `docs/functions.md` equal to the functions' own declarations. `CUPFUL_WRITE_DOCS=1` rewrites it.

use std::fmt::Write;

#[test]
fn the_function_reference_is_current() {
    let mut page = String::from(
        "# Scalar functions\n\nA null argument gives null, unless the description says otherwise.\n",
    );
    for (title, family) in cupful_expr::functions() {
        write!(
            page,
            "\n## {title}\n\n| Function | Other names | Description |\n| --- | --- | --- |\n"
        )
        .unwrap();
        for function in family {
            let usage = function
                .usage
                .strip_prefix("f(")
                .map_or(function.usage.into(), |rest| format!("{}({rest}", function.name()));
            let others: Vec<_> =
                function.names[1..].iter().map(|name| format!("`{name}`")).collect();
            writeln!(
                page,
                "| `{}` | {} | {} |",
                usage.replace('|', "\\|"),
                others.join(", "),
                function.summary
            )
            .unwrap();
        }
    }
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/functions.md");
    if std::env::var_os("CUPFUL_WRITE_DOCS").is_some() {
        std::fs::write(path, &page).unwrap();
    }
    assert_eq!(std::fs::read_to_string(path).unwrap(), page);
}
