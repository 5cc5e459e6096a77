fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let description = protox::compile(["csi.proto", "registration.proto"], ["proto"])?;
    let builder = tonic_prost_build::configure().btree_map(".");
    // So that no log can show its secrets.
    let builder = builder.skip_debug([".csi.v1.StageRequest"]);
    Ok(builder.compile_fds(description)?)
}
