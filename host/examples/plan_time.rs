//! Prints the milliseconds that it takes to plan a node on a host of 512 CPUs and 48 drives.

#[path = "../tests/generated/mod.rs"]
mod generated;

use std::time::Instant;

use davit_host::plan::{Applied, Request, Selector, plan};

fn main() -> Result<(), String> {
    let host = generated::host(8, 32, 2, 48);
    let selector = Selector {
        pcie_model: Some("Model".into()),
        ..Selector::default()
    };
    let request = Request {
        selector,
        vcpu_count: Some(32),
        ..Request::default()
    };
    let start = Instant::now();
    plan(&host, &request, &Applied::new()).map_err(|blockers| format!("{blockers:?}"))?;
    println!("{:.2}", start.elapsed().as_secs_f64() * 1000.0);
    Ok(())
}
