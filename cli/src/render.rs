//! Answers as people read them.

mod host;

use comfy_table::{Table, presets};
use davit_api::{
    Authentication, Drive, HookRun, Node, SidecarVersion, Size, Task, Volume, wire_name,
};

pub use host::{findings, inventory, plan};

pub fn nodes(nodes: &[Node]) -> String {
    let row = |node: &Node| {
        [
            node.name.to_string(),
            wire_name(node.status),
            or_dash(node.pid),
            std::net::SocketAddr::new(node.data_address, node.nvmf_port).to_string(),
            list(&node.cpus),
            node.drives.len().to_string(),
            node.drives
                .iter()
                .map(|drive| drive.volumes)
                .sum::<usize>()
                .to_string(),
            or_dash(node.sidecar.as_ref().map(version)),
            node.agent_version.clone(),
            node.uuid.to_string(),
        ]
    };
    let notes = nodes
        .iter()
        .flat_map(|node| remarks(node).map(|remark| format!("\n{}: {remark}", node.name)));
    table(
        [
            "NAME", "STATUS", "PID", "ADDRESS", "CPUS", "DRIVES", "VOLUMES", "SIDECAR", "AGENT",
            "UUID",
        ],
        nodes.iter().map(row),
    ) + &notes.collect::<String>()
}

/// From seconds since 1970, in UTC.
pub fn time(seconds: u64) -> String {
    or_dash(jiff::Timestamp::from_second(seconds.cast_signed()).ok())
}

fn version(program: &SidecarVersion) -> String {
    format!("{}+{}", or_dash(program.version.as_ref()), program.build)
}

fn remarks(node: &Node) -> impl Iterator<Item = String> {
    let frozen = node.frozen.then(|| "frozen".to_owned());
    let limits = (node.unapplied_limits.iter()).map(|limit| {
        format!(
            "`resources.{}` is not in force: {}",
            limit.field, limit.reason
        )
    });
    let texts = [frozen, node.comment.clone(), node.reason.clone()];
    texts.into_iter().flatten().chain(limits)
}

pub fn node(node: Node) -> String {
    let drives = drives(&node.drives);
    let crash = node.last_crash.as_ref().filter(|_| node.reason.is_none());
    let crash = crash.map(|crash| format!("\n\nLast crash: {crash}"));
    format!("{}\n\n{drives}", nodes(&[node])) + &crash.unwrap_or_default()
}

pub fn drives(drives: &[Drive]) -> String {
    let row = |drive: &Drive| {
        [
            drive.name(),
            or_dash(drive.address),
            wire_name(drive.driver),
            or_dash(drive.health.as_ref().map(host::health)),
            wire_name(drive.status),
            Size(drive.size).to_string(),
            or_dash(drive.free.map(Size)),
            Size(drive.provisioned).to_string(),
            drive.volumes.to_string(),
            drive.id.to_string(),
        ]
    };
    let notes = drives
        .iter()
        .filter_map(|drive| Some(format!("\n{}: {}", drive.id, drive.reason.as_ref()?)));
    table(
        [
            "DRIVE",
            "ADDRESS",
            "DRIVER",
            "HEALTH",
            "STATUS",
            "SIZE",
            "FREE",
            "PROVISIONED",
            "VOLUMES",
            "ID",
        ],
        drives.iter().map(row),
    ) + &notes.collect::<String>()
}

pub fn volumes(volumes: &[Volume]) -> String {
    let row = |volume: &Volume| {
        [
            volume.name.clone(),
            wire_name(volume.status),
            Size(volume.size).to_string(),
            Size(volume.used).to_string(),
            volume.node.to_string(),
            volume.uuid.to_string(),
        ]
    };
    table(
        ["NAME", "STATUS", "SIZE", "USED", "NODE", "UUID"],
        volumes.iter().map(row),
    )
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
        text += &format!(
            "\nEncrypted; its key is wrapped by {} version {}",
            wire_name(key.provider),
            key.version
        );
    }
    text += &format!(
        "\nAccess: {}; authentication: {}",
        wire_name(volume.access_mode),
        wire_name(volume.authentication)
    );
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

pub fn tasks(tasks: &[Task]) -> String {
    let row = |task: &Task| {
        let error = task.error.as_ref().map(|problem| wire_name(problem.code));
        [
            task.id.to_string(),
            wire_name(task.operation),
            task.target.to_string(),
            wire_name(task.status),
            or_dash(error),
        ]
    };
    table(
        ["ID", "OPERATION", "TARGET", "STATUS", "ERROR"],
        tasks.iter().map(row),
    )
}

pub fn task(task: Task) -> String {
    let error = task.error.as_ref().map(|problem| format!("\n\n{problem}"));
    let hook = |run: &HookRun| {
        let outcome = run.failure.as_deref().unwrap_or("done");
        let output = run.output.trim_end();
        format!(
            "\n\n{} hook {}: {outcome}\n{output}",
            wire_name(run.at),
            run.name
        )
    };
    let hooks: String = task.hooks.iter().map(hook).collect();
    let progress = task
        .progress
        .map(|it| format!("\n\n{} of {}", Size(it.done), Size(it.total)));
    tasks(&[task]) + &progress.unwrap_or_default() + &hooks + &error.unwrap_or_default()
}

pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(header)
        .add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

fn list(cpus: &[u32]) -> String {
    cpus.iter()
        .map(u32::to_string)
        .collect::<Vec<_>>()
        .join(",")
}

/// One word for a shell, since people paste these lines into one.
fn quoted(text: &str) -> String {
    if text
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || ".:-_".contains(c))
    {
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
