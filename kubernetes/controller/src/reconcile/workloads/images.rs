//! Which image a pod gets. Whoever may edit a set must not get root on workers by naming one.

use davit_policy::{Cause, Reason};
use davit_resources::{ControlPlane, StorageNode, StorageNodeSet};

use super::Options;
use crate::state::Context;

/// The images that bear on a set, each list from the most particular to the most general.
pub struct Images<'a> {
    options: &'a Options,
    set: &'a StorageNodeSet,
    control_plane: Option<String>,
}

impl<'a> Images<'a> {
    pub fn of(context: &'a Context, set: &'a StorageNodeSet) -> Self {
        let planes = &context.control_planes;
        let plane = (planes.beside(set, "simplyblock"))
            .or_else(|| planes.get(&context.options.namespace, "simplyblock"));
        Self::new(&context.options.workloads, set, plane.as_deref())
    }

    pub fn new(
        options: &'a Options,
        set: &'a StorageNodeSet,
        plane: Option<&ControlPlane>,
    ) -> Self {
        Self {
            options,
            set,
            control_plane: plane.and_then(|plane| plane.spec.image.clone()),
        }
    }

    pub fn agent(&self) -> &str {
        let named = self.first_trusted([&self.set.spec.cluster_image, &self.control_plane]);
        named.unwrap_or(&self.options.image)
    }

    pub fn sidecar<'b>(&'b self, node: &'b StorageNode) -> &'b str {
        let own = node.spec.overrides.as_ref();
        let own = own.map_or(&None, |config| &config.spdk_image);
        let named = self.first_trusted([own, &self.set.spec.spdk_image]);
        named.unwrap_or_else(|| self.agent())
    }

    pub fn distrust(&self) -> Option<Cause> {
        let spec = &self.set.spec;
        let own = spec.node_configs.values().map(|config| &config.spdk_image);
        let all = own.chain([&spec.spdk_image, &spec.cluster_image, &self.control_plane]);
        let image = named(all).find(|image| !self.options.trusts(image))?;
        let message = format!(
            "{image} is passed over, since {} is not among the chart's trustedRepositories; agents run {}",
            repository(image),
            self.agent()
        );
        Some(Reason::UntrustedImage.because(message))
    }

    fn first_trusted<'b>(&self, images: [&'b Option<String>; 2]) -> Option<&'b str> {
        named(images).find(|image| self.options.trusts(image))
    }
}

fn named<'a>(
    images: impl IntoIterator<Item = &'a Option<String>>,
) -> impl Iterator<Item = &'a str> {
    let images = images.into_iter().flatten().map(|image| image.trim());
    images.filter(|image| !image.is_empty())
}

impl Options {
    fn trusts(&self, image: &str) -> bool {
        let mut trusted = self.trusted_repositories.iter().chain([&self.image]);
        trusted.any(|it| repository(it.trim().trim_end_matches('/')) == repository(image))
    }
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
        let options = Options {
            image: "registry.example:5000/davit:1".to_owned(),
            trusted_repositories: vec!["other.example/team/davit/".to_owned()],
            pull_secrets: Vec::new(),
            uninstall: false,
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
            assert_eq!(options.trusts(image), trusted, "{image}");
        }
    }
}
