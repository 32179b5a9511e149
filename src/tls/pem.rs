//! Reads certificates in PEM, and the few fields of them that the guard needs.

use std::{collections::BTreeSet, fs, net::IpAddr, path::Path};

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::ByteString;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use x509_parser::{error::X509Error, extensions::GeneralName};

pub type Certificate = CertificateDer<'static>;

/// When a certificate is valid, in seconds since the Unix epoch.
#[derive(Debug, Clone, Copy)]
pub struct Validity {
    pub not_before: i64,
    pub not_after: i64,
}

impl Validity {
    pub fn covers(self, time: i64) -> bool {
        (self.not_before..self.not_after).contains(&time)
    }
}

pub fn validity(certificate: &Certificate) -> Result<Validity> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).context("not an X.509 certificate")?;
    let period = parsed.validity();
    Ok(Validity { not_before: period.not_before.timestamp(), not_after: period.not_after.timestamp() })
}

/// Parses the certificates. Fails if there is none, or if any is truncated.
pub fn certificates(pem: &[u8]) -> Result<Vec<Certificate>> {
    let chain: Vec<_> = Certificate::pem_slice_iter(pem)
        .collect::<Result<_, _>>()
        .map_err(|_| anyhow!("the PEM is truncated or damaged"))?;
    ensure!(!chain.is_empty(), "holds no PEM certificate");
    for certificate in &chain {
        validity(certificate)?;
    }
    Ok(chain)
}

pub fn read_certificates(flag: &str, path: &Path) -> Result<Vec<Certificate>> {
    let read = || certificates(&fs::read(path)?);
    read().with_context(|| format!("{flag} {}", path.display()))
}

/// The host names and addresses that the certificate is valid for.
pub fn names(certificate: &Certificate) -> BTreeSet<String> {
    let Ok((_, parsed)) = x509_parser::parse_x509_certificate(certificate) else { return BTreeSet::new() };
    let text = |name: &GeneralName<'_>| match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(bytes) => {
            let address = <[u8; 4]>::try_from(bytes)
                .map(IpAddr::from)
                .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from));
            Some(address.ok()?.to_string())
        }
        _ => None,
    };
    let extension = parsed.subject_alternative_name().ok().flatten();
    extension.iter().flat_map(|extension| &extension.value.general_names).filter_map(text).collect()
}

/// True if the CA is in the chain, or has signed one of its certificates. Unlike rustls, this accepts a certificate
/// that is its own CA, as the API server does.
pub fn has_issued(authority: &Certificate, chain: &[Certificate]) -> bool {
    let Ok((_, issuer)) = x509_parser::parse_x509_certificate(authority) else { return false };
    let is_signed = |certificate: &Certificate| {
        x509_parser::parse_x509_certificate(certificate).is_ok_and(|(_, parsed)| {
            let signature = parsed.verify_signature(Some(issuer.public_key()));
            parsed.issuer() == issuer.subject()
                && matches!(signature, Ok(()) | Err(X509Error::SignatureUnsupportedAlgorithm))
        })
    };
    chain.contains(authority) || chain.iter().any(is_signed)
}

/// Encodes certificates as PEM, for a `caBundle` or a Secret.
pub fn encode(certificates: &[Certificate]) -> ByteString {
    let blocks: Vec<_> =
        certificates.iter().map(|der| ::pem::Pem::new("CERTIFICATE", der.to_vec())).collect();
    let config = ::pem::EncodeConfig::new().set_line_ending(::pem::LineEnding::LF);
    ByteString(::pem::encode_many_config(&blocks, config).into_bytes())
}
