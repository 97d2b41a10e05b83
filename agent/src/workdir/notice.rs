//! Wording that several notices share.

const MAX_NAMED: usize = 6;

/// Joins the first few items with commas, and counts the rest.
pub fn list_of<'a>(items: impl IntoIterator<Item = &'a String>) -> String {
    let mut items = items.into_iter().map(String::as_str);
    let named: Vec<&str> = items.by_ref().take(MAX_NAMED).collect();
    match items.count() {
        0 => named.join(", "),
        others => format!("{} and {others} more", named.join(", ")),
    }
}
