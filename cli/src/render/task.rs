//! Tasks as text.

use davit_api::{Size, Task, wire_name};

use super::{Column, or_dash, table};

pub fn tasks(tasks: &[Task]) -> String {
    let columns: &[Column<Task>] = &[
        ("ID", |it| it.id.to_string()),
        ("OPERATION", |it| wire_name(it.operation)),
        ("TARGET", |it| it.target.to_string()),
        ("STATUS", |it| wire_name(it.status)),
        ("ERROR", |it| {
            or_dash(it.error.as_ref().map(|error| wire_name(error.code)))
        }),
    ];
    table(tasks, columns)
}

pub fn task(task: Task) -> String {
    let mut parts = vec![tasks(std::slice::from_ref(&task))];
    if let Some(it) = task.progress {
        parts.push(format!("{} of {}", Size(it.done), Size(it.total)));
    }
    for run in task.hooks {
        let outcome = run.failure.as_deref().unwrap_or("done");
        let (at, output) = (wire_name(run.at), run.output.trim_end());
        parts.push(format!("{at} hook {}: {outcome}\n{output}", run.name));
    }
    parts.extend(task.error.map(|problem| problem.to_string()));
    parts.join("\n\n")
}
