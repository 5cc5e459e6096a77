//! The queries of calls that would otherwise change or destroy more than was meant.

use serde::Deserialize;
use utoipa::IntoParams;

use super::tasks::Wait;
use crate::services::IfExists;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct Create {
    wait: Option<bool>,
    /// Refuse with `nameExists` if the call would change what has this name.
    create: Option<bool>,
}

impl Create {
    pub fn split(self) -> (Wait, IfExists) {
        let if_exists = match self.create {
            Some(true) => IfExists::MustMatch,
            _ => IfExists::Change,
        };
        (Wait { wait: self.wait }, if_exists)
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct Force {
    wait: Option<bool>,
    /// Go on in spite of clients, whose I/O then fails.
    force: Option<bool>,
}

impl Force {
    pub fn split(self) -> (Wait, bool) {
        (Wait { wait: self.wait }, self.force == Some(true))
    }
}
