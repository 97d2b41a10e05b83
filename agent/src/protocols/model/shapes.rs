//! What a request may hold, as the files in `formats/` list it. Whatever they do not list is refused.
//!
//! A file names *shapes*. A shape describes a JSON object, and a list of such objects fits it too.
//! [`ShapeSpec`] has its keys. A field leads to another shape, or to a [`Role`] that starts with `$`.

use std::{collections::BTreeMap, sync::LazyLock};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::document;

pub static ANTHROPIC: LazyLock<Format> =
    LazyLock::new(|| Format::load(include_str!("formats/anthropic.yaml"), KeyCase::Exact));
pub static OPENAI: LazyLock<Format> =
    LazyLock::new(|| Format::load(include_str!("formats/openai.yaml"), KeyCase::Exact));
pub static GEMINI: LazyLock<Format> =
    LazyLock::new(|| Format::load(include_str!("formats/gemini.yaml"), KeyCase::CamelOrSnake));

/// A shape as a file writes it.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct ShapeSpec {
    /// Fields that hold text, numbers or lists of those, on which the provider does not act.
    text: Vec<String>,
    /// Fields that hold any JSON on which the provider does not act, such as a tool's schema.
    data: Vec<String>,
    /// The shape or the role of each other field.
    fields: BTreeMap<String, String>,
    /// The shape of all the fields, where the client chooses their names.
    each_field: Option<String>,
    /// The role of a text that stands in place of the object. Without this, it is refused.
    scalar: Option<String>,
    /// What an object may have besides, by its `type`. A key may list types, with spaces between.
    types: BTreeMap<String, VariantSpec>,
    /// The type of an object that has none.
    untyped: Option<String>,
    /// An unknown type is a provider tool, which a policy may open under that name.
    is_tool: bool,
    /// The provider tool that the object uses.
    needs: Option<String>,
    /// The provider tool whose earlier result the object is. Its domains do not matter.
    mentions: Option<String>,
    /// The provider may run a model more than once for it.
    open_ended: bool,
}

/// What one `type` adds to a [`ShapeSpec`]. The keys have the same meanings.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct VariantSpec {
    text: Vec<String>,
    data: Vec<String>,
    fields: BTreeMap<String, String>,
    needs: Option<String>,
    mentions: Option<String>,
    open_ended: bool,
}

/// All the shapes of one provider.
pub struct Format {
    shapes: Vec<(String, Shape)>,
    pub key_case: KeyCase,
}

/// How a provider matches the name of a field.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyCase {
    Exact,
    CamelOrSnake,
}

/// A [`ShapeSpec`] whose names are resolved. Each of its types is a shape with all of its fields.
#[derive(Clone, Default)]
pub struct Shape {
    pub fields: Vec<(String, Field)>,
    pub each_field: Option<Field>,
    pub scalar: Option<Role>,
    pub types: Vec<(String, Shape)>,
    pub untyped: Option<String>,
    pub is_tool: bool,
    pub needs: Option<String>,
    pub mentions: Option<String>,
    pub open_ended: bool,
}

/// What a field holds.
#[derive(Clone, Copy)]
pub enum Field {
    Data,
    Role(Role),
    /// An index into the format's shapes.
    Shape(usize),
}

/// What a text or a number means to Postern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    Text,
    /// The model that the call is for.
    Model,
    /// A model that may take part, such as a fallback.
    OtherModel,
    /// Any value here lets the provider choose the model.
    AnyModel,
    /// The Google Cloud project that serves the call.
    Project,
    MaxOutput,
    Choices,
    Stream,
    /// A word that may change the price.
    PriceOption,
    /// The only domains that the enclosing provider tool will reach.
    Domains,
    /// A `data:` URL. Any other text is a URL that the provider would fetch.
    DataUrl,
    /// A file in base64, or a `data:` URL. Some gateways fetch any other URL that they find here.
    Base64,
    /// The id of something that the provider stores. Some gateways take a URL here too.
    StoredId,
    /// The type of a WebSocket message, which must be `response.create`.
    CreateEvent,
}

impl Format {
    #[expect(
        clippy::expect_used,
        reason = "the files are fixed, and tests load them"
    )]
    fn load(yaml: &str, key_case: KeyCase) -> Self {
        let (specs, diagnostics) = document::from_yaml(yaml.as_bytes()).expect("valid YAML");
        let specs: BTreeMap<String, ShapeSpec> = diagnostics.finish(specs).expect("valid shapes");
        let names = ShapeNames(specs.keys().collect());
        let mut shapes = Vec::new();
        for (name, spec) in &specs {
            let shape = names.resolve(spec).expect("known shapes and roles");
            shapes.push((name.clone(), shape));
        }
        Self { shapes, key_case }
    }

    pub fn named(&self, name: &str) -> Option<Field> {
        let index = self.shapes.iter().position(|(its, _)| its == name)?;
        Some(Field::Shape(index))
    }

    pub fn shape(&self, index: usize) -> &Shape {
        &self.shapes[index].1
    }

    /// The names of the provider tools that this format has.
    pub fn provider_tools(&self) -> impl Iterator<Item = &str> {
        let outer = self.shapes.iter().map(|(_, shape)| shape);
        let variants = outer.clone().flat_map(|shape| &shape.types);
        let all = outer.chain(variants.map(|(_, variant)| variant));
        all.filter_map(|shape| shape.needs.as_deref())
    }
}

/// The names of a file's shapes, in the order of their indices.
struct ShapeNames<'a>(Vec<&'a String>);

impl ShapeNames<'_> {
    fn resolve(&self, spec: &ShapeSpec) -> Option<Shape> {
        let mut shape = Shape {
            fields: self.fields(&spec.text, &spec.data, &spec.fields)?,
            untyped: spec.untyped.clone(),
            is_tool: spec.is_tool,
            needs: spec.needs.clone(),
            mentions: spec.mentions.clone(),
            open_ended: spec.open_ended,
            ..Shape::default()
        };
        if let Some(name) = &spec.each_field {
            shape.each_field = Some(self.field(name)?);
        }
        if let Some(name) = &spec.scalar {
            shape.scalar = Some(role(name)?);
        }
        for (type_names, spec) in &spec.types {
            let own_fields = self.fields(&spec.text, &spec.data, &spec.fields)?;
            let variant = Shape {
                fields: [own_fields, shape.fields.clone()].concat(),
                needs: spec.needs.clone(),
                mentions: spec.mentions.clone(),
                open_ended: spec.open_ended,
                ..Shape::default()
            };
            for name in type_names.split(' ') {
                shape.types.push((name.into(), variant.clone()));
            }
        }
        Some(shape)
    }

    fn fields(
        &self,
        text: &[String],
        data: &[String],
        others: &BTreeMap<String, String>,
    ) -> Option<Vec<(String, Field)>> {
        let text = text
            .iter()
            .map(|name| (name.clone(), Field::Role(Role::Text)));
        let data = data.iter().map(|name| (name.clone(), Field::Data));
        let mut fields: Vec<_> = text.chain(data).collect();
        for (name, target) in others {
            fields.push((name.clone(), self.field(target)?));
        }
        Some(fields)
    }

    fn field(&self, target: &str) -> Option<Field> {
        match self.0.iter().position(|name| *name == target) {
            Some(index) => Some(Field::Shape(index)),
            None => role(target).map(Field::Role),
        }
    }
}

fn role(name: &str) -> Option<Role> {
    serde_json::from_value(name.strip_prefix('$')?.into()).ok()
}
