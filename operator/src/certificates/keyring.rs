//! The webhook's certificates, and when each is issued, served and dropped.
//!
//! Each is self-signed and trusted by itself, so there is no CA key to guard.

use std::time::{Duration, SystemTime};

use rcgen::{CertificateParams, ExtendedKeyUsagePurpose, KeyPair};
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
const CLOCK_SKEW: Duration = Duration::from_hours(1);
/// How long API servers get to learn of a certificate before it is served.
const TRUST_DELAY: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Keyring {
    version: u32,
    /// In the order of issue, whatever their dates.
    certificates: Vec<Certificate>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Certificate {
    pub certificate_pem: String,
    pub key_pem: String,
    host: String,
    issued: SystemTime,
    pub expires: SystemTime,
}

impl Keyring {
    /// Anything unreadable counts as empty: certificates can always be issued again.
    pub(super) fn read(stored: &[u8]) -> Self {
        let read =
            serde_json::from_slice::<Self>(stored).ok().filter(|ring| ring.version == VERSION);
        read.unwrap_or(Self { version: VERSION, certificates: Vec::new() })
    }

    /// Adds a certificate when none is valid and in the first half of its life.
    ///
    /// Our clock may be wrong, or may have been. So dates drop nothing while none looks valid.
    pub(super) fn renewed(
        mut self,
        host: &str,
        lifetime: Duration,
        now: SystemTime,
    ) -> Result<Self, rcgen::Error> {
        self.certificates.retain(|one| one.host == host);
        let is_fresh = |one: &Certificate| {
            let life = one.expires.duration_since(one.issued).unwrap_or_default();
            one.is_valid(now) && now < one.issued + life.min(lifetime) / 2
        };
        if !self.certificates.iter().any(is_fresh) {
            self.certificates = match self.serving(now) {
                Some(served) => vec![served.clone()],
                None => self.certificates.split_off(self.certificates.len().saturating_sub(2)),
            };
            self.certificates.push(Certificate::issue(host, lifetime, now)?);
        }
        Ok(self)
    }

    /// What the API server must trust.
    pub(super) fn bundle(&self) -> String {
        self.certificates.iter().map(|one| one.certificate_pem.as_str()).collect()
    }

    pub(super) fn serving(&self, now: SystemTime) -> Option<&Certificate> {
        let valid = || self.certificates.iter().filter(|one| one.is_valid(now));
        valid().rfind(|one| one.issued + TRUST_DELAY <= now).or(valid().next())
    }
}

impl Certificate {
    fn is_valid(&self, now: SystemTime) -> bool {
        self.issued <= now + CLOCK_SKEW && now < self.expires
    }

    fn issue(host: &str, lifetime: Duration, now: SystemTime) -> Result<Self, rcgen::Error> {
        let (key, expires) = (KeyPair::generate()?, now + lifetime);
        let mut params = CertificateParams::new([host.to_owned()])?;
        params.not_before = (now - CLOCK_SKEW).into();
        params.not_after = expires.into();
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let certificate_pem = params.self_signed(&key)?.pem();
        Ok(Self {
            certificate_pem,
            key_pem: key.serialize_pem(),
            host: host.into(),
            issued: now,
            expires,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000 + second)
    }

    fn renew(ring: &Keyring, second: u64) -> Keyring {
        let stored = serde_json::to_vec(ring).unwrap();
        Keyring::read(&stored).renewed("hook.svc", Duration::from_secs(100), at(second)).unwrap()
    }

    #[test]
    fn the_secret_that_each_release_wrote_opens_whole() {
        let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/upgrade/fixtures");
        let releases: Vec<_> =
            std::fs::read_dir(fixtures).unwrap().map(|it| it.unwrap().path()).collect();
        assert!(!releases.is_empty());
        for release in releases {
            assert_opens_whole(&std::fs::read(release.join("secrets.json")).unwrap());
        }
    }

    fn assert_opens_whole(secrets: &[u8]) {
        let [secret]: [k8s_openapi::api::core::v1::Secret; 1] =
            serde_json::from_slice(secrets).unwrap();
        let stored = &secret.data.unwrap()[super::super::SECRET_KEY].0;
        let expected: serde_json::Value = serde_json::from_slice(stored).unwrap();
        assert!(expected["certificates"][0]["keyPem"].is_string());
        assert_eq!(serde_json::to_value(Keyring::read(stored)).unwrap(), expected);
    }

    #[test]
    fn a_new_certificate_is_trusted_before_it_is_served() {
        let first = renew(&Keyring::read(b"damaged"), 0);
        let old = first.serving(at(0)).unwrap();
        assert_eq!(renew(&first, 49), first);

        let second = renew(&first, 50);
        assert_eq!(second.serving(at(51)), Some(old));
        let new = second.serving(at(65)).unwrap();
        assert_ne!(new, old);
        assert_eq!(second.bundle(), format!("{}{}", old.certificate_pem, new.certificate_pem));
    }

    #[test]
    fn a_clock_that_was_wrong_for_a_while_leaves_no_harm() {
        const DAY: u64 = 24 * 3600;
        let year = Duration::from_secs(365 * DAY);
        let renew = |ring: Keyring, second| ring.renewed("hook.svc", year, at(second)).unwrap();
        let today = 500 * DAY;
        for wrong in [today + 400 * DAY, today + 200 * DAY, today - 400 * DAY] {
            let before = renew(Keyring::read(b""), today);
            let during =
                [0, 5, 10].into_iter().fold(before.clone(), |ring, s| renew(ring, wrong + s));
            // A replica whose clock is right has nothing to change, so the two do not take turns.
            assert_eq!(renew(during.clone(), today + 12), during);
            assert_eq!(during.serving(at(today + 12)), before.serving(at(today)));

            let first_ever = renew(renew(Keyring::read(b""), wrong), today);
            assert_eq!(first_ever.serving(at(today)).unwrap().issued, at(today));
        }
    }

    #[test]
    fn after_a_long_outage_the_expired_one_is_not_served() {
        let late = renew(&renew(&Keyring::read(b""), 0), 500);
        assert_eq!(late.serving(at(500)).unwrap().issued, at(500));
    }
}
