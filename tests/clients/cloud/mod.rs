//! boto3 against a mock of AWS that checks signatures with botocore, and a real Vault server.

mod aws;
mod vault;
