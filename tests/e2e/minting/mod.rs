//! Minted credentials.
