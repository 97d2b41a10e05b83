//! The node's Ed25519 key, in the PEM forms that OpenSSL reads.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use anyhow::{Context, Result};
use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use zeroize::Zeroizing;

use super::chain::Signature;
use crate::{files, text};

/// The DER of a SubjectPublicKeyInfo, up to the key itself (RFC 8410).
const PUBLIC_KEY_PREFIX: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";
const MAX_PUBLIC_KEY_FILE_BYTES: usize = 4096;

/// The private key with which a node signs its audit logs.
pub struct SigningKey(Ed25519KeyPair);

impl SigningKey {
    /// Reads the key, which is first generated if there is none. Writes the public key to
    /// `public_path` unless that file already holds it.
    pub fn open(private_path: &Path, public_path: &Path) -> Result<Self> {
        files::create_once(private_path, generate_pem)?;
        let key = Self::read(private_path)
            .with_context(|| format!("cannot read the audit key {}", private_path.display()))?;

        let pem = key.public().to_pem();
        let is_up_to_date = fs::read(public_path).is_ok_and(|present| present == pem.as_bytes());
        if !is_up_to_date {
            files::write_atomically(public_path, pem.as_bytes(), files::Survive::PowerLoss)?;
            fs::set_permissions(public_path, fs::Permissions::from_mode(0o644))?;
        }
        Ok(key)
    }

    fn read(path: &Path) -> Result<Self> {
        let pem = pem::parse(fs::read(path)?)?;
        let pair = Ed25519KeyPair::from_pkcs8_maybe_unchecked(pem.contents())?;
        Ok(Self(pair))
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.public_key().as_ref().to_vec())
    }

    pub(super) fn sign(&self, statement: &str) -> Option<Signature> {
        let signature = self.0.try_sign(statement.as_bytes()).ok()?;
        signature.as_ref().try_into().ok()
    }
}

fn generate_pem() -> Result<Zeroizing<Vec<u8>>> {
    let der = Ed25519KeyPair::generate()?.to_pkcs8v1()?;
    let pem = text::pem("PRIVATE KEY", der.as_ref());
    Ok(Zeroizing::new(pem.into_bytes()))
}

/// The public key with which anyone can verify a node's audit logs.
pub struct PublicKey(Vec<u8>);

impl PublicKey {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = files::read_bounded(path, MAX_PUBLIC_KEY_FILE_BYTES)
            .with_context(|| format!("cannot read {}", path.display()))?;
        Self::from_pem(&bytes)
            .with_context(|| format!("{} is not an Ed25519 public key in PEM", path.display()))
    }

    pub fn from_pem(bytes: &[u8]) -> Option<Self> {
        let pem = pem::parse(bytes).ok()?;
        let key = pem.contents().strip_prefix(PUBLIC_KEY_PREFIX)?;
        Some(Self(key.to_vec()))
    }

    pub fn to_pem(&self) -> String {
        text::pem("PUBLIC KEY", &[PUBLIC_KEY_PREFIX, &self.0].concat())
    }

    pub(super) fn verifies(&self, statement: &str, signature: &Signature) -> bool {
        UnparsedPublicKey::new(&ED25519, &self.0)
            .verify(statement.as_bytes(), signature)
            .is_ok()
    }
}
