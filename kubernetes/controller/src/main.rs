use std::process::ExitCode;

use clap::Parser;
use davit_controller::Options;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    let options = Options::parse();
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr);
    let levels = Targets::new()
        .with_default(Level::INFO)
        .with_target("kube", Level::WARN);
    log.with_target(false).finish().with(levels).init();
    let Err(error) = davit_controller::run(options).await else {
        return ExitCode::SUCCESS;
    };
    tracing::error!("{error}");
    ExitCode::FAILURE
}
