//! The people and programs that may call the daemon.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Serialize;

use super::{
    permissions::{Permission, Role},
    spec::{ConfigSpec, OperatorSpec},
};
use crate::{
    document::{Diagnostics, FieldPath, ValueError},
    policy::read_name,
    text::{Name, quoted},
};

// A caller of the control API, known by a uid or a token. The API serves this type, and publishes
// its doc comments.
#[derive(Clone, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Operator {
    pub name: Name,
    pub workspace: Name,
    pub role: Role,
    pub permissions: Vec<Permission>,
    /// Those that a policy's tools may ask for.
    pub tool_permissions: Vec<String>,
    /// The cgroups at or below which it may enrol. Absent for any.
    pub cgroups: Option<Vec<PathBuf>>,
    #[serde(skip)]
    pub uid: Option<u32>,
    #[serde(skip)]
    pub token_sha256: Option<[u8; 32]>,
}

impl Operator {
    /// Root, on a node whose listed operators do not include it. It has no tool permissions.
    pub fn unlisted_root() -> Option<Self> {
        read_all(&ConfigSpec::default(), &mut Diagnostics::default()).pop()
    }

    /// This operator as a guest in `workspace`, who can only look and switch things off.
    pub fn into_auditor_of(mut self, workspace: Name) -> Self {
        let ceiling = Role::Auditor.permissions();
        self.permissions.retain(|held| ceiling.contains(held));
        Self {
            workspace,
            role: Role::Auditor,
            tool_permissions: Vec::new(),
            ..self
        }
    }

    pub fn has_permission(&self, permission: Permission) -> bool {
        self.permissions.contains(&permission)
    }

    /// Whether the operator has the permission, built in or declared, that a tool names.
    pub fn has_named_permission(&self, name: &str) -> bool {
        self.tool_permissions.iter().any(|held| held == name)
            || self.permissions.iter().any(|held| held.name() == name)
    }

    /// Whether one caller would be recognized as both operators.
    fn shares_identity_with(&self, other: &Self) -> bool {
        let same_uid = self.uid.is_some() && self.uid == other.uid;
        let same_token = self.token_sha256.is_some() && self.token_sha256 == other.token_sha256;
        same_uid || same_token
    }
}

/// Reads the `operators` section. If it lists nobody, root is the default workspace's admin.
pub fn read_all(config: &ConfigSpec, diagnostics: &mut Diagnostics) -> Vec<Operator> {
    let declared = &config.tool_permissions;
    let root = OperatorSpec {
        role: Some(Role::Admin),
        uid: Some(0),
        tool_permissions: declared.clone(),
        ..OperatorSpec::default()
    };
    let mut specs: Vec<(&str, &OperatorSpec)> = config
        .operators
        .iter()
        .map(|(name, spec)| (name.as_str(), spec))
        .collect();
    if specs.is_empty() {
        specs.push(("root", &root));
    }

    let mut operators = Vec::new();
    add(specs, declared, &mut operators, diagnostics);
    operators
}

/// Adds to `operators`. `declared` are the node's `toolPermissions`.
pub(super) fn add<'a>(
    specs: impl IntoIterator<Item = (&'a str, &'a OperatorSpec)>,
    declared: &[String],
    operators: &mut Vec<Operator>,
    diagnostics: &mut Diagnostics,
) {
    for (name, spec) in specs {
        let field = FieldPath::root().key("operators").key(name);
        check_tool_permissions(spec, declared, &field, diagnostics);
        let Some(operator) = read_operator(name, spec, &field, diagnostics) else {
            continue;
        };
        let duplicate = operators
            .iter()
            .find(|other| operator.shares_identity_with(other));
        if let Some(other) = duplicate {
            let problem = format!("`{}` has the same uid or token", other.name);
            diagnostics.add(&field, problem, "give each operator its own");
        }
        if operators.iter().any(|other| other.name == operator.name) {
            diagnostics.add(&field, "another file has this operator", "rename one");
        }
        operators.push(operator);
    }
}

fn check_tool_permissions(
    spec: &OperatorSpec,
    declared: &[String],
    field: &FieldPath,
    diagnostics: &mut Diagnostics,
) {
    for (index, name) in spec.tool_permissions.iter().enumerate() {
        if !declared.contains(name) {
            diagnostics.add(
                &field.key("toolPermissions").item(index),
                format!("the permission {} is not declared", quoted(name)),
                "add it to the node's `toolPermissions`",
            );
        }
    }
}

/// Returns `None` if the name or the role is unusable, which is then reported.
fn read_operator(
    name: &str,
    spec: &OperatorSpec,
    field: &FieldPath,
    diagnostics: &mut Diagnostics,
) -> Option<Operator> {
    let name = diagnostics.check(field, read_name(name));
    let workspace = diagnostics.parse_optional(&field.key("workspace"), &spec.workspace, read_name);
    let token_sha256 =
        diagnostics.parse_optional(&field.key("tokenSha256"), &spec.token_sha256, parse_hash);
    if spec.uid.is_none() && spec.token_sha256.is_none() {
        diagnostics.add(
            &field.key("uid"),
            "nobody can act as this operator",
            "add `uid` or `tokenSha256`",
        );
    }
    let Some(role) = spec.role else {
        diagnostics.add(
            &field.key("role"),
            "the role is missing",
            "add `role: admin`, `member` or `auditor`",
        );
        return None;
    };
    let permissions = spec.permissions.as_deref().unwrap_or(role.permissions());
    for (index, permission) in permissions.iter().enumerate() {
        if !role.permissions().contains(permission) {
            diagnostics.add(
                &field.key("permissions").item(index),
                "the role cannot have this",
                "remove it, or raise the role",
            );
        }
    }
    Some(Operator {
        name: name?,
        workspace: workspace.unwrap_or_else(Name::default_workspace),
        role,
        permissions: permissions.to_vec(),
        tool_permissions: spec.tool_permissions.clone(),
        cgroups: spec.cgroups.clone(),
        uid: spec.uid,
        token_sha256,
    })
}

fn parse_hash(text: &str) -> Result<[u8; 32], ValueError> {
    hex::FromHex::from_hex(text).map_err(|_| {
        ValueError::new(
            "this is not a SHA-256 hash",
            "give the 64 digits that `sha256sum` prints",
        )
    })
}
