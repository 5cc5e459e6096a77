//! Why a request to a store failed. Each cause has its own advice.

pub type StoreResult<T> = Result<T, StoreError>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error("the bucket does not exist")]
    NoBucket,
    #[error("the server knows no such key; give an endpoint that has no bucket or key in its path")]
    NoObject,
    #[error("the answer is longer than any that S3 gives; check the endpoint")]
    TooLong,
    #[error("an object is archived")]
    Archived,

    #[error("the name {0} does not resolve; check its spelling, and the DNS of the agent's host")]
    Unresolved(String),
    #[error("Connection refused by {0}; start the server, or correct the endpoint's port")]
    Refused(String),
    #[error("the agent's host has no route to {0}; check its network")]
    NoRoute(String),
    #[error("{0} did not answer in time; look for a firewall that drops packets, or a slow link")]
    TimedOut(String),
    #[error("the connection to {0} broke: {1}; repeat the call, and look for a proxy that cuts it")]
    Interrupted(String, String),
    #[error(
        "no known authority vouches for the certificate of {0}; give its authority as `ca`, or in \
         AWS_CA_BUNDLE"
    )]
    UnknownAuthority(String),
    #[error("the certificate of {0} is for another name; use a name that it has as the endpoint")]
    WrongName(String),
    #[error(
        "the certificate of {0} has expired or is not yet valid; renew it, or set the clock of the \
         agent's host"
    )]
    CertificateDates(String),
    #[error(
        "the certificate of {0} cannot be used: {1}; give the server a valid server \
         certificate, signed by a separate authority"
    )]
    BadCertificate(String, String),
    #[error("TLS with {0} fails: {1}; if that port serves plain HTTP, use http://")]
    Tls(String, String),
    #[error("the answer ({0}) is not that of an S3 server; check the endpoint's scheme and port")]
    NotS3(String),
    #[error("the server cuts listings short and does not go on; it must support ListObjectsV2")]
    ListingCut,
    #[error(
        "the server takes the bucket only in the host name; give the endpoint by the server's DNS \
         name, without the bucket"
    )]
    NeedsVirtualHost,
    #[error("the server redirects the request; give the endpoint and the region of the bucket")]
    Redirected,
    #[error("the bucket is in {0}; give that as `region`, or in AWS_REGION")]
    WrongRegion(String),
    #[error("the server limits the rate of requests; wait, or run fewer backups at once")]
    Throttled,
    #[error("the server has no room left, or the bucket's quota is used up; make room there")]
    Full,
    #[error("the server fails with {0}; look at its log, and repeat the call")]
    ServerError(String),
    #[error("the server rejects the request with {0}; look that up in the server's manual")]
    Rejected(String),

    #[error("the clock of the agent's host is too far from the server's ({0}); set both by NTP")]
    ClockSkew(String),
    #[error("the session token has expired; get new credentials")]
    ExpiredToken,
    #[error("the session token is not valid; give the one that came with the key, or none")]
    WrongToken,
    #[error("the server does not know the access key; check its id, and that it is this server's")]
    WrongKey,
    #[error("the signature does not match; give the secret that belongs to the access key")]
    WrongSecret,
    #[error("the credentials lack a permission; allow them {0} on this bucket")]
    NoPermission(Action),
    #[error(
        "an object is locked by Object Lock or a retention rule; repeat the call once that has \
         run out, or lift it"
    )]
    Locked,
    #[error("the request has no access key, and {0}; give a key, or give the agent credentials")]
    NoCredentials(String),

    /// Of a file system, or of the client itself.
    #[error("{0}")]
    Failed(String),
}

/// What a request needs permission for, by its name in a bucket policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(prefix = "s3:")]
pub enum Action {
    ListBucket,
    GetObject,
    PutObject,
    DeleteObject,
    CreateBucket,
}

impl StoreError {
    /// Whether the store works, and refuses this caller.
    pub(crate) fn is_denial(&self) -> bool {
        matches!(
            self,
            Self::WrongRegion(_)
                | Self::ClockSkew(_)
                | Self::ExpiredToken
                | Self::WrongToken
                | Self::WrongKey
                | Self::WrongSecret
                | Self::NoPermission(_)
                | Self::Locked
                | Self::NoCredentials(_)
        )
    }

    /// Whether the same request may succeed in a moment.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::Unresolved(_)
                | Self::Refused(_)
                | Self::NoRoute(_)
                | Self::TimedOut(_)
                | Self::Interrupted(..)
                | Self::Throttled
                | Self::ServerError(_)
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_action_has_its_name_in_a_bucket_policy() {
        assert_eq!(Action::ListBucket.to_string(), "s3:ListBucket");
    }
}
