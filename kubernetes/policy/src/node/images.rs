//! Which image a pod gets. Whoever may edit a set must not get root on workers by naming one.

use super::settings::filled;
use crate::{Cause, Reason};

/// The images that bear on a set.
pub struct Images<'a> {
    /// The controller's own, whose repository is trusted.
    pub default: &'a str,
    pub trusted_repositories: &'a [String],
    pub control_plane: Option<String>,
    /// The set's `clusterImage`.
    pub agent: &'a Option<String>,
    /// The set's `spdkImage`.
    pub sidecar: &'a Option<String>,
}

impl Images<'_> {
    pub fn for_agent(&self) -> &str {
        let mut named = named([self.agent, &self.control_plane]);
        named.find(|it| self.trusts(it)).unwrap_or(self.default)
    }

    /// `own` is the `spdkImage` in the node's overrides.
    pub fn for_sidecar<'a>(&'a self, own: &'a Option<String>) -> &'a str {
        let mut named = named([own, self.sidecar]);
        named.find(|it| self.trusts(it)).unwrap_or(self.for_agent())
    }

    /// `overrides` are the images that the set names for single workers.
    pub fn untrusted<'a>(
        &'a self,
        overrides: impl Iterator<Item = &'a Option<String>>,
    ) -> Option<Cause> {
        let all = overrides.chain([self.sidecar, self.agent, &self.control_plane]);
        let image = named(all).find(|image| !self.trusts(image))?;
        Some(Reason::UntrustedImage.because(format!(
            "{image} is passed over, since {} is not among the chart's trustedRepositories; agents run {}",
            repository(image),
            self.for_agent()
        )))
    }

    fn trusts(&self, image: &str) -> bool {
        let trusted = self.trusted_repositories.iter().map(String::as_str);
        (trusted.chain([self.default]))
            .any(|it| repository(it.trim().trim_end_matches('/')) == repository(image))
    }
}

fn named<'a>(all: impl IntoIterator<Item = &'a Option<String>>) -> impl Iterator<Item = &'a str> {
    all.into_iter().flatten().filter_map(|it| filled(it))
}

/// Without tag and digest. A colon before the last slash belongs to the registry's port.
fn repository(image: &str) -> &str {
    let tagged = image.split_once('@').map_or(image, |(name, _)| name);
    let untagged = tagged
        .rsplit_once(':')
        .filter(|(_, tag)| !tag.contains('/'));
    untagged.map_or(tagged, |(name, _)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_very_repository_is_trusted() {
        let images = Images {
            default: "registry.example:5000/davit:1",
            trusted_repositories: &["other.example/team/davit/".to_owned()],
            control_plane: None,
            agent: &None,
            sidecar: &None,
        };
        for (image, trusted) in [
            ("registry.example:5000/davit", true),
            ("registry.example:5000/davit:2@sha256:00", true),
            ("other.example/team/davit:2", true),
            ("registry.example:5000/davit-x:1", false),
            ("registry.example:5000/davit/x:1", false),
            ("registry.example:5001/davit:1", false),
            ("other.example/team:2", false),
        ] {
            assert_eq!(images.trusts(image), trusted, "{image}");
        }
    }
}
