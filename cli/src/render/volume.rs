//! Volumes as text.

use davit_api::{Authentication, Size, Volume, wire_name};

use super::{Column, table};

pub fn volumes(volumes: &[Volume]) -> String {
    let columns: &[Column<Volume>] = &[
        ("NAME", |it| it.name.clone()),
        ("STATUS", |it| wire_name(it.status)),
        ("SIZE", |it| Size(it.size).to_string()),
        ("USED", |it| Size(it.used).to_string()),
        ("NODE", |it| it.node.to_string()),
        ("UUID", |it| it.uuid.to_string()),
    ];
    table(volumes, columns)
}

pub fn volume(volume: Volume) -> String {
    let host = match &volume.allowed_hosts[..] {
        [only] => format!(" --hostnqn {}", quoted(only)),
        _ => String::new(),
    };
    // The secrets are never shown, so the line reads them from files.
    let secrets = match volume.authentication {
        Authentication::None => "",
        Authentication::Host => r#" --dhchap-secret="$(cat HOST_SECRET_FILE)""#,
        Authentication::Mutual => {
            r#" --dhchap-secret="$(cat HOST_SECRET_FILE)" --dhchap-ctrl-secret="$(cat CONTROLLER_SECRET_FILE)""#
        }
    };
    let mut text = volumes(std::slice::from_ref(&volume)) + "\n";
    if !volume.allowed_hosts.is_empty() {
        text += &format!("\nAllowed hosts: {}", volume.allowed_hosts.join(", "));
    } else if volume.connections.iter().any(|path| !path.ip.is_loopback()) {
        text += "\nNo host is admitted yet; name some with `davit volume allow`.";
    }
    if let Some(key) = volume.wrapped_by {
        let (provider, version) = (wire_name(key.provider), key.version);
        text += &format!("\nEncrypted; its key is wrapped by {provider} version {version}");
    }
    if let Some(first) = volume.damage.offsets.first() {
        let bytes = Size(volume.damage.bytes);
        text += &format!("\nDamaged: {bytes}, the first at byte {first}");
    }
    let access = wire_name(volume.access_mode);
    let authentication = wire_name(volume.authentication);
    text += &format!("\nAccess: {access}; authentication: {authentication}");
    text.extend(volume.pool.as_ref().map(|pool| format!("\nPool: {pool}")));
    for path in &volume.connections {
        text += &format!(
            "\nnvme connect -t {} -a {} -s {} -n {}{host} --ctrl-loss-tmo=-1{secrets}",
            wire_name(path.transport),
            path.ip,
            path.port,
            quoted(&volume.nqn)
        );
    }
    text
}

/// One word for a shell, since people paste these lines into one.
fn quoted(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || ".:-_".contains(c);
    if text.chars().all(is_plain) {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_shell_would_interpret_is_quoted() {
        assert_eq!(quoted("nqn.2026-01.a:b"), "nqn.2026-01.a:b");
        assert_eq!(quoted("a:it's $HOME"), r"'a:it'\''s $HOME'");
    }
}
