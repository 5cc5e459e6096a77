//! Writes the CRDs into a folder.

use std::error::Error;
use std::path::PathBuf;

fn main() -> Result<(), Box<dyn Error>> {
    let folder = std::env::args_os().nth(1).map(PathBuf::from);
    let folder = folder.ok_or("usage: davit-crds FOLDER")?;
    for crd in davit_resources::crd::all() {
        std::fs::write(folder.join(crd.file_name()), crd.to_yaml()?)?;
    }
    Ok(())
}
