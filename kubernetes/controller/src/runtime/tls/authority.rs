//! The certificate authority that agents and the API server trust.

use k8s_openapi::jiff::tz::Offset;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, date_time_ymd,
};

use crate::runtime::error::Error;

const AUTHORITY_DAYS: u16 = 30 * 365;
const DAY: SignedDuration = SignedDuration::from_hours(24);

pub struct Authority {
    /// In PEM.
    pub certificate: String,
    issuer: Issuer<'static, KeyPair>,
    days: u16,
}

/// In PEM.
pub struct Issued {
    pub certificate: String,
    pub key: String,
    pub renew_at: Timestamp,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It can only serve, so that no agent can give orders to another.
    Agent,
    Controller,
}

impl Authority {
    /// The certificate and the key of a new one.
    pub fn generate(now: Timestamp) -> Result<(String, String), Error> {
        let key = KeyPair::generate()?;
        let certificate = valid(own_params(), now, AUTHORITY_DAYS).self_signed(&key)?;
        Ok((certificate.pem(), key.serialize_pem()))
    }

    /// What it issues lasts `days`.
    pub fn new(certificate: String, key: &str, days: u16) -> Result<Self, Error> {
        Ok(Self {
            certificate,
            issuer: Issuer::new(own_params(), KeyPair::from_pem(key)?),
            days,
        })
    }

    pub fn issue(&self, role: Role, names: &[String], now: Timestamp) -> Result<Issued, Error> {
        let mut params = valid(CertificateParams::new(names)?, now, self.days);
        let subject = names.first().cloned().unwrap_or_default();
        params.distinguished_name.push(DnType::CommonName, subject);
        params.use_authority_key_identifier_extension = true;
        params.insert_extended_key_usage(ExtendedKeyUsagePurpose::ServerAuth);
        if role == Role::Controller {
            params.insert_extended_key_usage(ExtendedKeyUsagePurpose::ClientAuth);
        }
        let key = KeyPair::generate()?;
        Ok(Issued {
            certificate: params.signed_by(&key, &self.issuer)?.pem(),
            key: key.serialize_pem(),
            renew_at: now + DAY * i32::from(self.days) * 2 / 3,
        })
    }
}

/// Stored authorities have this name, so it must never change.
fn own_params() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "Davit");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

/// From midnight to midnight, with a day to spare for hosts whose clocks are behind.
fn valid(mut params: CertificateParams, now: Timestamp, days: u16) -> CertificateParams {
    let midnight = |days: i32| {
        let date = Offset::UTC.to_datetime(now + DAY * days);
        let (month, day) = (date.month().unsigned_abs(), date.day().unsigned_abs());
        date_time_ymd(date.year().into(), month, day)
    };
    (params.not_before, params.not_after) = (midnight(-1), midnight(i32::from(days) + 1));
    params
}
