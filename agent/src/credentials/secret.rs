//! A secret's value. It cannot be displayed or serialised, and is wiped when dropped.

use std::{io, path::Path};

use secrecy::{ExposeSecret, SecretSlice};
use zeroize::Zeroizing;

use crate::{
    files,
    redact::{self, MAX_SECRET_BYTES, Unmaskable},
};

/// What listings show in place of a value.
pub const MASK: &str = "********";

#[derive(Clone)]
pub struct Secret(SecretSlice<u8>);

#[derive(Debug, thiserror::Error)]
pub enum BadSecret {
    #[error("it is empty")]
    Empty,
    #[error("it is not text")]
    NotText,
    #[error("it is a mask, not a value")]
    Mask,
    #[error(transparent)]
    Unmaskable(#[from] Unmaskable),
}

#[derive(Debug, thiserror::Error)]
pub enum Unavailable {
    #[error("its variable is not set")]
    Unset,
    #[error("its file cannot be read: {0}")]
    File(io::Error),
    #[error("{0:#}")]
    Store(anyhow::Error),
    #[error("Postern's namespace has no such Secret, or it has no such key")]
    NotInCluster,
    #[error("it is switched off")]
    SwitchedOff,
    #[error(transparent)]
    Bad(#[from] BadSecret),
}

impl Secret {
    /// Room for the longest secret in UTF-16, with white space around it.
    pub const MAX_INPUT_BYTES: usize = 4 * MAX_SECRET_BYTES;

    /// Takes off the byte-order mark and the white space that editors and `echo` add.
    pub fn new(input: &[u8]) -> Result<Self, BadSecret> {
        let text = Zeroizing::new(crate::text::decode(input).map_err(|_| BadSecret::NotText)?);
        let value = text.trim();
        if value.is_empty() {
            return Err(BadSecret::Empty);
        }
        if value.chars().all(|character| "*•●".contains(character)) {
            return Err(BadSecret::Mask);
        }
        redact::check_maskable(value.as_bytes())?;
        Ok(Self(value.as_bytes().to_vec().into()))
    }

    pub(super) fn from_env(variable: &str) -> Result<Self, Unavailable> {
        let value =
            Zeroizing::new(std::env::var_os(variable).ok_or(Unavailable::Unset)?.into_encoded_bytes());
        Ok(Self::new(&value)?)
    }

    pub fn from_file(path: &Path) -> Result<Self, Unavailable> {
        let bytes =
            Zeroizing::new(files::read_bounded(path, Self::MAX_INPUT_BYTES).map_err(Unavailable::File)?);
        Ok(Self::new(&bytes)?)
    }

    /// The token of HTTP's Basic scheme, with this as the password.
    pub fn basic_token(&self, user: &str) -> Self {
        use base64::Engine;
        let pair = Zeroizing::new([user.as_bytes(), b":", self.expose()].concat());
        Self(base64::prelude::BASE64_STANDARD.encode(&pair).into_bytes().into())
    }

    /// A header value that is wiped when its last copy is dropped, and never enters HPACK's tables.
    pub fn in_header(&self, scheme: Option<&str>) -> Result<http::HeaderValue, BadSecret> {
        let lead = scheme.map(|scheme| format!("{scheme} ")).unwrap_or_default();
        let bytes = bytes::Bytes::from_owner(Zeroizing::new([lead.as_bytes(), self.expose()].concat()));
        let mut value = http::HeaderValue::from_maybe_shared(bytes).map_err(|_| BadSecret::NotText)?;
        value.set_sensitive(true);
        Ok(value)
    }

    pub(super) fn expose(&self) -> &[u8] {
        self.0.expose_secret()
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        aws_lc_rs::constant_time::verify_slices_are_equal(self.expose(), other.expose()).is_ok()
    }
}
