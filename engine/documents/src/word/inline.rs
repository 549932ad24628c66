//! Word's fields and equations as text.

use roxmltree::Node;

use super::styles::{is_on, setting};
use crate::xml::NodeExt;

/// What a classic form field shows by itself: its tick box, or the chosen entry of its list.
pub fn form_field(data: Node) -> Option<String> {
    if let Some(tick) = data.child("checkBox") {
        return Some(if tick.child("checked").or(tick.child("default")).is_some_and(is_on) { "☒" } else { "☐" }.into());
    }
    let list = data.child("ddList")?;
    let chosen = setting(list, "result").or(setting(list, "default")).and_then(|it| it.parse().ok()).unwrap_or(0);
    Some(list.children().filter(|it| it.name() == "listEntry").nth(chosen)?.value("val")?.into())
}

/// What a field without a stored result shows. Older versions write furigana as `EQ … \o\ad(\s\up 9(やまだ),山田)`, and a
/// circled character as `EQ \o\ac(○,印)`.
pub fn field_text(code: &str) -> Option<&str> {
    let (name, rest) = code.trim().split_once(' ')?;
    match name.to_ascii_uppercase().as_str() {
        "EQ" if rest.contains("\\o") => rest.rsplit([',', ';']).next()?.trim_end_matches(')').rsplit('(').next(),
        "EQ" => Some(rest),
        "MACROBUTTON" => Some(rest.trim_start().split_once(' ')?.1),
        _ => None,
    }
}

/// An equation on one line.
pub fn equation(node: Node) -> String {
    let part = |name| node.child(name).map(equation).unwrap_or_default();
    let grouped = |name| {
        Some(part(name))
            .filter(|it| it.chars().all(|it| it.is_alphanumeric() || it == '.'))
            .unwrap_or_else(|| format!("({})", part(name)))
    };
    let marked = |mark, name| if part(name).is_empty() { String::new() } else { format!("{mark}{}", grouped(name)) };
    let sign = |name, usual| node.first_element_child().and_then(|it| setting(it, name)).unwrap_or(usual);
    let all =
        |name: &str, gap| node.children().filter(|it| it.name() == name).map(equation).collect::<Vec<_>>().join(gap);
    match node.name() {
        "t" => node.content(),
        "del" | "moveFrom" => String::new(),
        "f" => format!(" {}/{} ", grouped("num"), grouped("den")),
        "sSup" | "sSub" | "sSubSup" => format!("{}{}{} ", part("e"), marked('_', "sub"), marked('^', "sup")),
        "nary" => format!("{}{}{} {}", sign("chr", "∫"), marked('_', "sub"), marked('^', "sup"), part("e")),
        "rad" => format!("{}√{} ", part("deg"), grouped("e")),
        "d" => format!("{}{}{}", sign("begChr", "("), all("e", ", "), sign("endChr", ")")),
        "m" => all("mr", "; "),
        "mr" => all("e", ", "),
        "eqArr" => all("e", "; "),
        _ => node.children().map(equation).collect(),
    }
}
