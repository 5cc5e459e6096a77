//! The certificate authority, which lives in a Secret, and this controller's certificates.

mod authority;
mod identity;

use k8s_openapi::jiff::Timestamp;
use kube::{Api, Client};

use super::error::Error;
use super::secrets;
use crate::names::{AUTHORITY_SECRET, CONTROLLER};
use crate::options::Options;
pub use authority::{Authority, Role};
pub use identity::Identity;

/// Makes the authority if there is none. Of replicas that race, all take the winner's.
pub async fn identity(client: &Client, options: &Options) -> Result<Identity, Error> {
    let api = Api::namespaced(client.clone(), &options.namespace);
    let secret = secrets::get_or_create(&api, AUTHORITY_SECRET, || {
        let (certificate, key) = Authority::generate(Timestamp::now())?;
        Ok(vec![("tls.crt", certificate), ("tls.key", key)])
    })
    .await?;
    let certificate = secrets::required(&secret, "tls.crt")?;
    let key = secrets::required(&secret, "tls.key")?;
    let authority = Authority::new(certificate, &key, options.certificate_days)?;
    let service = format!("{CONTROLLER}.{}.svc", options.namespace);
    let mut names = vec![service, "127.0.0.1".to_owned()];
    names.extend(options.webhook_names.iter().cloned());
    Identity::new(authority, names, Timestamp::now())
}
