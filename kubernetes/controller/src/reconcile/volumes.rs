// TEMPORARY: old paths, until their users have moved on.
#![allow(dead_code, unused_imports)]
pub mod departure;
pub mod naming;
pub mod orphans;
pub mod relocation;
pub mod spread;
pub use crate::actions::manifests;
pub use crate::state::{binding, notes as witnesses};
pub mod wish {
    pub fn legs(spec: &davit_resources::StorageClusterSpec) -> usize {
        spec.legs()
    }
}
pub mod counterpart {
    use davit_resources::Volume;
    pub fn of(context: &crate::state::Context, volume: &Volume) -> Option<std::sync::Arc<Volume>> {
        context.counterpart(volume)
    }
}
