//! GraphQL rules.
