//! Prints the milliseconds that it takes to plan a node on a host of 512 CPUs and 48 drives.

#[path = "../tests/plan/generated.rs"]
mod generated;

use std::time::Instant;

use davit_host::plan::{Applied, Request, plan};

fn main() -> Result<(), String> {
    let host = generated::host(8, 32, 2, 48);
    let mut request = Request::default();
    request.spec.pcie_model = Some("Model".into());
    request.spec.vcpu_count = Some(32);
    let start = Instant::now();
    plan(&host, &request, &Applied::new()).map_err(|blockers| format!("{blockers:?}"))?;
    println!("{:.2}", start.elapsed().as_secs_f64() * 1000.0);
    Ok(())
}
