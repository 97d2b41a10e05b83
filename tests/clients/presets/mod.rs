//! Presets and the example policies.
