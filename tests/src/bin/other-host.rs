//! Stays connected to a volume until it is killed. A kernel has one identity for each volume, so in
//! the VM this is the second host.
//!
//! usage: other-host VOLUME-AS-JSON HOST-NQN

use davit_tests::{Initiator, Volume};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, volume, host] = <[String; 3]>::try_from(Vec::from_iter(std::env::args()))
        .map_err(|_| "usage: other-host VOLUME-AS-JSON HOST-NQN")?;
    let _connection = Initiator::connect_as(&Volume(serde_json::from_str(&volume)?), &host)
        .map_err(|status| format!("refused with status {status:#x}"))?;
    loop {
        std::thread::park();
    }
}
