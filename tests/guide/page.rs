//! Finds the blocks of a page that come from elsewhere, and fills them anew.

/// `page`, with the output of its command in each `console` block, and its excerpt in each `rust` block.
///
/// A `console` block begins with `$ COMMAND`. The line above a `rust` block is a comment that names the excerpt.
pub fn refreshed(page: &str, run: impl Fn(&str) -> String, excerpt: impl Fn(&str) -> String) -> String {
    let mut text = String::new();
    let mut lines = page.lines();
    let mut previous = "";
    while let Some(line) = lines.next() {
        text += line;
        text += "\n";
        let content = match line {
            "```console" => {
                let command = lines.next().and_then(|line| line.strip_prefix("$ ")).expect("a command comes first");
                Some(format!("$ {command}\n{}", run(command)))
            }
            "```rust" => {
                let name = previous.strip_prefix("<!-- ").and_then(|rest| rest.strip_suffix(" -->"));
                Some(excerpt(name.expect("a comment above each `rust` block says where it is from")))
            }
            _ => None,
        };
        if let Some(content) = content {
            lines.find(|line| *line == "```").expect("the block ends");
            text += &content;
            text += "```\n";
        }
        previous = line;
    }
    text
}

#[test]
fn only_outputs_and_excerpts_change() {
    let page = |output, code| {
        format!("Words.\n```console\n$ go\n{output}\n```\n<!-- here -->\n```rust\n{code}\n```\n```text\nkept\n```\n")
    };
    let new = refreshed(&page("old", "old"), |command| format!("ran {command}\n"), |name| format!("from {name}\n"));
    assert_eq!(new, page("ran go", "from here"));
}
