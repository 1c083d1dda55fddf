//! Cuts an excerpt out of a source file.

/// `name` is `PATH | FIRST` or `PATH | FIRST | LAST`.
///
/// The excerpt begins at the first line that contains `FIRST`. It ends at the next line that contains `LAST`, or else
/// at the closing brace that is indented as its first line is.
pub fn read(name: &str) -> String {
    let (path, bounds) = name.split_once(" | ").unwrap_or_else(|| panic!("`{name}` names no line"));
    let source = std::fs::read_to_string(path).unwrap_or_else(|error| panic!("{path}: {error}"));
    cut(&source, bounds).unwrap_or_else(|| panic!("{path} no longer has `{bounds}`"))
}

fn cut(source: &str, bounds: &str) -> Option<String> {
    let (first, last) = match bounds.split_once(" | ") {
        Some((first, last)) => (first, Some(last)),
        None => (bounds, None),
    };
    let lines = Vec::from_iter(source.lines().skip_while(|line| !line.contains(first)));
    let indent = " ".repeat(lines.first()?.len() - lines[0].trim_start().len());
    let unindented = Vec::from_iter(lines.iter().map(|line| line.strip_prefix(&indent).unwrap_or(line)));
    let end = unindented.iter().position(|line| match last {
        Some(last) => line.contains(last),
        None => *line == "}" || *line == "};",
    })?;
    Some(unindented[..=end].join("\n") + "\n")
}

#[test]
fn an_excerpt_ends_at_its_own_brace_or_at_the_line_that_is_named() {
    let source = "impl A {\n    fn b() {\n        if c {\n            d();\n        }\n    }\n}\n";
    assert_eq!(cut(source, "fn b").unwrap(), "fn b() {\n    if c {\n        d();\n    }\n}\n");
    assert_eq!(cut(source, "if c | d()").unwrap(), "if c {\n    d();\n");
    assert_eq!(cut(source, "fn gone"), None);
}
