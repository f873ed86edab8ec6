//! The keys of a JWKS that can check a signature, each bound to the algorithms it is meant for.

use jsonwebtoken::Algorithm::{
    self, ES256, ES384, EdDSA, PS256, PS384, PS512, RS256, RS384, RS512,
};
use jsonwebtoken::jwk::{AlgorithmParameters, EllipticCurve, Jwk, KeyOperations, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, DecodingKeyKind, Header};
use serde_json::Value;

/// Only asymmetric ones: a JWKS is public, so anyone could sign with a secret taken from it.
pub(super) const ALGORITHMS: [Algorithm; 9] =
    [RS256, RS384, RS512, PS256, PS384, PS512, ES256, ES384, EdDSA];

/// Bounds the signature checks that one token without a key id can cause.
const MAX_KEYS: usize = 64;
/// RFC 7518 asks for 2048 bits.
const MIN_RSA_BYTES: usize = 256;
const ED25519_BYTES: usize = 32;

pub(super) struct Key {
    id: Option<String>,
    algorithms: Vec<Algorithm>,
    material: DecodingKey,
}

impl Key {
    /// Reads a JWKS. Keys of other kinds, or for other uses, do not spoil the rest.
    pub fn read_set(document: &[u8]) -> anyhow::Result<Vec<Self>> {
        let mut document: Value = serde_json::from_slice(document)?;
        let Some(Value::Array(entries)) = document.get_mut("keys").map(Value::take) else {
            anyhow::bail!("the document has no `keys` array");
        };
        let keys: Vec<_> = (entries.into_iter())
            .filter_map(|entry| Self::from_jwk(serde_json::from_value(entry).ok()?))
            .collect();
        if keys.len() > MAX_KEYS {
            anyhow::bail!("the document has more than {MAX_KEYS} signing keys");
        }
        Ok(keys)
    }

    fn from_jwk(jwk: Jwk) -> Option<Self> {
        let common = &jwk.common;
        let verifies = common.public_key_use.iter().all(|usage| *usage == PublicKeyUse::Signature)
            && common.key_operations.iter().all(|all| all.contains(&KeyOperations::Verify));
        let material = DecodingKey::from_jwk(&jwk).ok().filter(|_| verifies)?;
        let mut algorithms = suited_algorithms(&jwk.algorithm, material.kind()).to_vec();
        if let Some(declared) = common.key_algorithm {
            algorithms.retain(|&algorithm| declared == algorithm.into());
        }
        (!algorithms.is_empty()).then_some(Self { id: jwk.common.key_id, algorithms, material })
    }

    /// The key, if a token with this header may have been signed with it.
    pub fn for_token(&self, header: &Header) -> Option<&DecodingKey> {
        let is_named = header.kid.is_none() || header.kid == self.id;
        (is_named && self.algorithms.contains(&header.alg)).then_some(&self.material)
    }
}

fn suited_algorithms(kind: &AlgorithmParameters, bytes: &DecodingKeyKind) -> &'static [Algorithm] {
    match (kind, bytes) {
        (AlgorithmParameters::RSA(_), DecodingKeyKind::RsaModulusExponent { n, .. })
            if n.iter().skip_while(|&&byte| byte == 0).count() >= MIN_RSA_BYTES =>
        {
            AlgorithmFamily::Rsa.algorithms()
        }
        (AlgorithmParameters::EllipticCurve(key), _) if key.curve == EllipticCurve::P256 => {
            &[ES256]
        }
        (AlgorithmParameters::EllipticCurve(key), _) if key.curve == EllipticCurve::P384 => {
            &[ES384]
        }
        (AlgorithmParameters::OctetKeyPair(key), DecodingKeyKind::SecretOrDer(point))
            if key.curve == EllipticCurve::Ed25519 && point.len() == ED25519_BYTES =>
        {
            &[EdDSA]
        }
        _ => &[],
    }
}
