//! Where in a URL the bucket goes. Servers differ, so the first listing tries each form that is safe.

use reqwest::Url;

use crate::store_error::StoreError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// The endpoint's host name has the bucket already.
    InEndpoint,
    Path,
    VirtualHost,
}

#[derive(Debug)]
pub struct Addressing {
    pub endpoint: Url,
    pub bucket: String,
    /// Whether another host name may be tried although the server has not asked for it.
    pub may_guess: bool,
}

impl Addressing {
    /// The URL of the bucket, or `None` if the endpoint cannot have this style.
    pub fn base(&self, style: Style) -> Option<String> {
        let (bucket, mut url) = (&self.bucket, self.endpoint.clone());
        match style {
            Style::InEndpoint => {
                (url.domain()?.strip_prefix(bucket)).filter(|it| it.starts_with('.'))?;
            }
            Style::Path => drop(url.path_segments_mut().ok()?.pop_if_empty().push(bucket)),
            Style::VirtualHost => {
                let host = format!("{bucket}.{}", url.domain()?);
                url.set_host(Some(&host)).ok()?;
            }
        }
        Some(url.as_str().trim_end_matches('/').to_owned())
    }

    /// The style to try after these have failed.
    ///
    /// `InEndpoint` is the first, since a server that reads the bucket from the host name may answer
    /// a listing in the path style too, and would then store each object under a longer key.
    pub fn next(&self, failed: &[(Style, StoreError)]) -> Option<Style> {
        let style = match failed.last() {
            None if self.base(Style::InEndpoint).is_some() => Style::InEndpoint,
            None => Style::Path,
            Some((Style::InEndpoint, error)) if !error.is_transient() => Style::Path,
            Some((Style::Path, StoreError::NeedsVirtualHost)) => Style::VirtualHost,
            Some((Style::Path, error)) if self.may_guess && may_be_wrong_style(error) => {
                Style::VirtualHost
            }
            Some(_) => return None,
        };
        self.base(style).map(|_| style)
    }
}

fn may_be_wrong_style(error: &StoreError) -> bool {
    matches!(
        error,
        StoreError::NoBucket
            | StoreError::NoObject
            | StoreError::NoPermission(_)
            | StoreError::Redirected
            | StoreError::Rejected(_)
            | StoreError::NotS3(_)
            | StoreError::Unresolved(_)
            | StoreError::WrongName(_)
    )
}

/// The failure to report when no style works. Among equals it is that of the path style.
pub fn most_specific(failed: &[(Style, StoreError)]) -> Option<&StoreError> {
    let telling = failed.iter().max_by_key(|(style, error)| {
        let weight = match error {
            StoreError::NoObject | StoreError::NeedsVirtualHost => 0,
            StoreError::NoBucket => 2,
            error if error.is_denial() => 2,
            _ => 1,
        };
        (weight, *style == Style::Path, *style == Style::InEndpoint)
    });
    telling.map(|(_, error)| error)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store_error::Action;

    /// The URLs that are tried if each gives the next of `faults`, and what is reported.
    fn tried(endpoint: &str, may_guess: bool, faults: &[StoreError]) -> (Vec<String>, StoreError) {
        let addressing = Addressing {
            endpoint: endpoint.parse().unwrap(),
            bucket: "bkt".to_owned(),
            may_guess,
        };
        let (mut urls, mut failed) = (Vec::new(), Vec::new());
        while let Some(style) = addressing.next(&failed) {
            urls.push(addressing.base(style).unwrap());
            failed.push((style, faults[failed.len()].clone()));
        }
        (urls, most_specific(&failed).unwrap().clone())
    }

    #[test]
    fn an_address_has_only_the_path_style() {
        for endpoint in ["http://127.0.0.1:9", "http://[::1]:9/s3"] {
            let (urls, _) = tried(endpoint, true, &[StoreError::NeedsVirtualHost]);
            assert_eq!(urls, [format!("{endpoint}/bkt")]);
        }
    }

    #[test]
    fn the_hosts_credentials_go_to_another_name_only_if_the_server_asks() {
        let both = ["https://s3.test/bkt", "https://bkt.s3.test"];
        let vague = [
            StoreError::NoPermission(Action::ListBucket),
            StoreError::NoBucket,
        ];
        assert_eq!(tried("https://s3.test", true, &vague).0, both);
        assert_eq!(tried("https://s3.test", false, &vague).0, both[..1]);
        let asked = [StoreError::NeedsVirtualHost, StoreError::WrongKey];
        let (urls, reported) = tried("https://s3.test", false, &asked);
        assert_eq!(urls, both);
        assert_eq!(reported, StoreError::WrongKey);
    }

    #[test]
    fn a_guess_that_fails_does_not_hide_the_true_cause() {
        let unresolved = StoreError::Unresolved("bkt.bkt.test".to_owned());
        let denied = StoreError::NoPermission(Action::ListBucket);
        for (faults, cause) in [
            (
                [denied.clone(), StoreError::NoBucket, unresolved.clone()],
                1,
            ),
            ([denied.clone(), denied.clone(), StoreError::NoBucket], 1),
            (
                [
                    StoreError::WrongSecret,
                    StoreError::NoObject,
                    StoreError::NoBucket,
                ],
                0,
            ),
            ([denied, StoreError::NeedsVirtualHost, unresolved], 0),
        ] {
            assert_eq!(tried("http://bkt.test", true, &faults).1, faults[cause]);
        }
    }
}
