//! Answering a pod's gate, which waits for proof that the pod is locked.
//!
//! Under the cgroup lock, any answer at [`GATE_ADDRESS`] is that proof, as the address is on the
//! pod's loopback interface. gVisor's own network stack keeps its loopback to itself, so there the
//! gate calls [`CHALLENGE_ADDRESS`]. Until the pod is locked, a neighbour could answer that call.
//! So the gate sends a challenge, and the answer is signed with a key from the pod's spec.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    time::Duration,
};

use aws_lc_rs::hmac;
use postern_common::GATE_PORT;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::timeout,
};

use crate::address::POSTERN_ADDRESS;

/// The address at which a pod's first container asks whether the pod may start.
pub const GATE_ADDRESS: SocketAddr = SocketAddr::new(
    IpAddr::V4(Ipv4Addr::from_bits(postern_common::GATE_ADDRESS)),
    GATE_PORT,
);
/// The address to which a gate that has a [`GateKey`] sends its challenge.
pub const CHALLENGE_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(POSTERN_ADDRESS), GATE_PORT);

const SIGNATURE_BYTES: usize = 32;
const CHALLENGE_TIMEOUT: Duration = Duration::from_secs(30);

/// Random bytes that are new for each call, so that no earlier answer can be replayed.
pub type Challenge = [u8; 32];

/// The key that admission gives to one pod's gate, and that the daemon reads from the pod's spec.
pub struct GateKey(hmac::Key);

impl GateKey {
    pub const BYTES: usize = 32;

    pub fn from_hex(text: &str) -> Option<Self> {
        let mut bytes = [0; Self::BYTES];
        hex::decode_to_slice(text, &mut bytes).ok()?;
        Some(Self(hmac::Key::new(hmac::HMAC_SHA256, &bytes)))
    }

    /// The signature, followed by the certificates.
    fn sign(&self, challenge: &Challenge, certificates: &[u8]) -> Vec<u8> {
        let signature = hmac::sign(&self.0, &[challenge, certificates].concat());
        [signature.as_ref(), certificates].concat()
    }

    /// The certificates in `answer`, if it was signed with this key for this challenge.
    pub fn verify<'a>(&self, challenge: &Challenge, answer: &'a [u8]) -> Option<&'a [u8]> {
        let (signature, certificates) = answer.split_at_checked(SIGNATURE_BYTES)?;
        hmac::verify(&self.0, &[challenge, certificates].concat(), signature).ok()?;
        Some(certificates)
    }
}

/// What a pod's gate is told. The default, which is empty, keeps the gate waiting.
#[derive(Default)]
pub struct GateAnswer {
    /// The run's CA and the node's extra roots, in PEM.
    pub certificates: String,
    pub key: Option<GateKey>,
}

impl GateAnswer {
    pub(super) async fn send(&self, mut stream: impl AsyncWrite + Unpin) -> io::Result<()> {
        stream.write_all(self.certificates.as_bytes()).await?;
        stream.shutdown().await
    }

    pub(super) async fn send_signed(
        &self,
        mut stream: impl AsyncRead + AsyncWrite + Unpin,
    ) -> io::Result<()> {
        if let Some(key) = &self.key {
            let mut challenge = Challenge::default();
            timeout(CHALLENGE_TIMEOUT, stream.read_exact(&mut challenge)).await??;
            let answer = key.sign(&challenge, self.certificates.as_bytes());
            stream.write_all(&answer).await?;
        }
        stream.shutdown().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_counts_only_with_its_own_key_challenge_and_certificates() {
        let key = GateKey::from_hex(&"a1".repeat(32)).unwrap();
        let other_key = GateKey::from_hex(&"b2".repeat(32)).unwrap();
        let answer = key.sign(&[1; 32], b"PEM");
        assert_eq!(key.verify(&[1; 32], &answer), Some(&b"PEM"[..]));

        assert_eq!(other_key.verify(&[1; 32], &answer), None);
        assert_eq!(key.verify(&[2; 32], &answer), None);
        assert_eq!(key.verify(&[1; 32], &[&answer[..], b"+"].concat()), None);
        for length in 0..answer.len() {
            assert_eq!(key.verify(&[1; 32], &answer[..length]), None);
        }
    }
}
