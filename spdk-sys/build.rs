//! Generates bindings to the SPDK that `scripts/setup` installed, and links it.

use std::env;
use std::error::Error;
use std::path::{Path, PathBuf};

const PACKAGES: [&str; 7] = [
    "spdk_event",
    "spdk_event_bdev",
    "spdk_nvme",
    "spdk_nvmf",
    "spdk_sock_posix",
    "spdk_env_dpdk",
    "spdk_syslibs",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed=DAVIT_SPDK_PREFIX");
    let prefix = match env::var_os("DAVIT_SPDK_PREFIX") {
        Some(prefix) => PathBuf::from(prefix),
        None => env::home_dir()
            .ok_or("set DAVIT_SPDK_PREFIX")?
            .join(".cache/davit/spdk"),
    };
    if !prefix.join("include/spdk").is_dir() {
        return Err(format!(
            "there is no SPDK in {}; run scripts/setup",
            prefix.display()
        )
        .into());
    }
    let patched = prefix.join("lib/libspdk_nvmf.a");
    println!("cargo::rerun-if-changed={}", patched.display());
    generate_bindings(&prefix)?;
    link(&prefix)
}

fn generate_bindings(prefix: &Path) -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=wrapper.h");
    bindgen::builder()
        .header("wrapper.h")
        .clang_arg(format!("-I{}", prefix.join("include").display()))
        .allowlist_function("spdk_.*|isal_aes_.*")
        .allowlist_type("spdk_bdev_io_(type|status)")
        .allowlist_type("spdk_nvme_(ns_flags|generic_command_status_code|status_code_type)")
        .allowlist_type("spdk_nvmf_qpair_state")
        .allowlist_var("SPDK_.*|spdk_nvmf_installed_hooks")
        // Packed structures of bit fields have no Rust layout.
        .opaque_type("spdk_nvme_(ctrlr_data|ns_data|cdata_.*|cmd|cpl|.*_page|.*_register|sgl_.*)")
        .opaque_type("spdk_nvme_(nvm|zns)_.*|spdk_nvmf_fabric_.*")
        .blocklist_type("spdk_nvme_cdata_(oncs|fuses)")
        .raw_line("pub type spdk_nvme_cdata_oncs = u16;")
        .raw_line("pub type spdk_nvme_cdata_fuses = u16;")
        .derive_default(true)
        .derive_debug(false)
        .generate_comments(false)
        .prepend_enum_name(false)
        .generate()?
        .write_to_file(PathBuf::from(env::var("OUT_DIR")?).join("bindings.rs"))?;
    Ok(())
}

fn link(prefix: &Path) -> Result<(), Box<dyn Error>> {
    println!(
        "cargo::rustc-link-search=native={}",
        prefix.join("lib").display()
    );
    let mut libraries = Vec::new();
    for package in PACKAGES {
        let file = prefix.join(format!("lib/pkgconfig/{package}.pc"));
        let found = pkg_config::Config::new()
            .cargo_metadata(false)
            .arg(format!(
                "--with-path={}",
                prefix.join("lib/pkgconfig").display()
            ))
            .probe(&file.to_string_lossy())?;
        for library in found.libs {
            if !libraries.contains(&library) {
                libraries.push(library);
            }
        }
    }
    for library in libraries {
        let kind = match library.split('_').next() {
            // Modules register from constructors, which an ordinary link would drop.
            Some("spdk" | "rte") => "static:+whole-archive,-bundle",
            Some("isal") => "static:-bundle",
            _ => "dylib",
        };
        println!("cargo::rustc-link-lib={kind}={library}");
    }
    Ok(())
}
