//! boto3 and Vault.
