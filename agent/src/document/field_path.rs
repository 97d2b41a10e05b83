//! Naming a value by its position in a document.

/// Keys are shortened to this, so that one huge key is not copied into every path below it.
const MAX_KEY_BYTES: usize = 128;

/// The path from a document's root to one value, such as `services.api.allow[2]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FieldPath(String);

impl FieldPath {
    /// The path of the whole document, which is empty.
    pub fn root() -> Self {
        Self(String::new())
    }

    /// The path of a member of this mapping.
    pub fn key(&self, key: &str) -> Self {
        let key = &key[..key.floor_char_boundary(MAX_KEY_BYTES)];
        if self.0.is_empty() {
            Self(key.to_owned())
        } else {
            Self(format!("{}.{key}", self.0))
        }
    }

    /// The path of an item of this list.
    pub fn item(&self, index: usize) -> Self {
        Self(format!("{}[{index}]", self.0))
    }

    pub(super) fn from_text(text: &str) -> Self {
        Self(text.to_owned())
    }

    pub(super) fn as_str(&self) -> &str {
        &self.0
    }

    /// This path, then that of each mapping or list around it, stopping short of the root.
    pub(super) fn ancestors(&self) -> impl Iterator<Item = &str> {
        std::iter::successors(Some(self.as_str()), |path| {
            let parent_end = path.rfind(['.', '['])?;
            Some(&path[..parent_end])
        })
    }
}
