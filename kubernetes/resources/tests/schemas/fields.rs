//! A schema as a table with a row for each field, and what breaks a promise made in such a table.

use std::collections::BTreeMap;

use davit_resources::crd;
use serde_json::Value;

/// By kind and path.
pub type Table = BTreeMap<(String, String), Field>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Field {
    pub kind: String,
    pub required: bool,
    pub default: String,
    pub choices: String,
    pub pattern: String,
    pub min: Option<i64>,
    pub max: Option<i64>,
    pub immutable: bool,
    /// Further checks, parted by " ;; ".
    pub rules: String,
}

pub const HEADINGS: &str =
    "kind\tpath\ttype\trequired\tdefault\tenum\tpattern\tmin\tmax\timmutable\trules\n";

pub fn read(tsv: &str) -> Table {
    let rows = tsv.lines().filter(|line| !line.starts_with('#')).skip(1);
    rows.map(|row| {
        let cell = |index| row.split('\t').nth(index).unwrap_or_default().to_owned();
        let field = Field {
            kind: cell(2),
            required: cell(3) == "yes",
            default: Some(cell(4))
                .filter(|it| !it.starts_with("implied:"))
                .unwrap_or_default(),
            choices: cell(5),
            pattern: cell(6),
            min: cell(7).parse().ok(),
            max: cell(8).parse().ok(),
            immutable: !["", "parent"].contains(&cell(9).as_str()),
            rules: cell(10),
        };
        ((cell(0), cell(1)), field)
    })
    .collect()
}

pub fn write(table: &Table) -> String {
    let yes = |is| if is { "yes" } else { "" }.to_owned();
    let number = |bound: Option<i64>| bound.map(|it| it.to_string()).unwrap_or_default();
    let rows = table.clone().into_iter().map(|((kind, path), it)| {
        let cells = [
            kind,
            path,
            it.kind,
            yes(it.required),
            it.default,
            it.choices,
            it.pattern,
            number(it.min),
            number(it.max),
            yes(it.immutable),
            it.rules,
        ];
        cells.join("\t").trim_end().to_owned() + "\n"
    });
    HEADINGS.to_owned() + &rows.collect::<String>()
}

pub fn ours() -> Table {
    let mut table = Table::new();
    for crd in crd::all() {
        let mut rows = Vec::new();
        flatten("", crd.schema(), &mut rows);
        for rule in list(&crd.schema()["x-kubernetes-validations"]) {
            let mut all = rows.iter_mut();
            if let Some((_, field)) = all.find(|it| rule["fieldPath"] == format!(".{}", it.0)) {
                field.immutable = true;
            }
        }
        // The row of the object itself says where it is served.
        let text = |pointer| {
            crd.0
                .pointer(pointer)
                .and_then(Value::as_str)
                .unwrap_or_default()
        };
        rows[0].1.kind = ["/metadata/name", "/spec/versions/0/name", "/spec/scope"]
            .map(text)
            .join(" ");
        rows[0].1.choices = text("/spec/names/shortNames/0").to_owned();
        let keyed = rows
            .into_iter()
            .map(|(path, field)| ((crd.kind().to_owned(), path), field));
        table.extend(keyed);
    }
    table
}

fn flatten(path: &str, schema: &Value, rows: &mut Vec<(String, Field)>) {
    rows.push((path.to_owned(), describe(schema)));
    for (name, inner) in schema["properties"].as_object().into_iter().flatten() {
        let at = rows.len();
        flatten(
            format!("{path}.{name}").trim_start_matches('.'),
            inner,
            rows,
        );
        rows[at].1.required = list(&schema["required"]).any(|it| it == name);
        let mut rules = list(&schema["x-kubernetes-validations"]);
        rows[at].1.immutable = rules.any(|rule| rule["fieldPath"] == format!(".{name}"));
    }
    for (key, suffix) in [("items", "[]"), ("additionalProperties", ".*")] {
        if schema[key].is_object() {
            flatten(&format!("{path}{suffix}"), &schema[key], rows);
        }
    }
}

fn describe(schema: &Value) -> Field {
    let kind = match (schema["type"].as_str(), schema["format"].as_str()) {
        (None, _) => "int-or-string",
        (Some("object"), _) if schema["additionalProperties"].is_object() => "map",
        (Some("number"), _) => "number",
        (Some(kind), None) | (_, Some(kind)) => kind,
    };
    let bound = |keys: [&str; 4]| {
        let bound = keys.iter().find_map(|key| schema[key].as_f64());
        bound.and_then(|it| it.to_string().parse().ok())
    };
    let choices: Vec<_> = list(&schema["enum"]).filter_map(Value::as_str).collect();
    let rules = list(&schema["x-kubernetes-validations"]).filter(|it| it["fieldPath"].is_null());
    let rules = rules
        .map(|it| &it["rule"])
        .chain([&schema["x-kubernetes-list-type"]]);
    let rules: Vec<_> = rules.filter_map(Value::as_str).collect();
    Field {
        kind: kind.to_owned(),
        default: schema
            .get("default")
            .map(Value::to_string)
            .unwrap_or_default(),
        choices: choices.join("|"),
        pattern: schema["pattern"].as_str().unwrap_or_default().to_owned(),
        min: bound(["minimum", "minLength", "minItems", "minProperties"]),
        max: bound(["maximum", "maxLength", "maxItems", "maxProperties"]),
        rules: rules.join(" ;; "),
        ..Field::default()
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Every way in which `now` refuses, drops or changes what was valid by `promised`.
pub fn breaks(promised: &Table, now: &Table) -> Vec<String> {
    let mut found = Vec::new();
    for (key @ (kind, path), old) in promised {
        let causes = now
            .get(key)
            .map_or(vec!["is gone"], |new| narrowings(old, new));
        found.extend(causes.iter().map(|cause| format!("{kind} {path} {cause}")));
    }
    for (key @ (kind, path), new) in now {
        let parent = path.rsplit_once('.').map_or("", |(parent, _)| parent);
        let parent = promised.get(&(kind.clone(), parent.to_owned()));
        if new.required && parent.is_some() && !promised.contains_key(key) {
            found.push(format!("{kind} {path} is new and required"));
        }
    }
    found
}

fn narrowings(old: &Field, new: &Field) -> Vec<&'static str> {
    let within = |few: &str, many: &str, by| {
        few.split(by)
            .all(|it| many.split(by).any(|other| other == it))
    };
    let checks = [
        (new.kind != old.kind, "has another type"),
        (new.required && !old.required, "has become required"),
        (new.default != old.default, "has another default"),
        (
            !new.choices.is_empty() && !within(&old.choices, &new.choices, "|"),
            "has fewer choices",
        ),
        (
            !new.pattern.is_empty() && new.pattern != old.pattern,
            "has another pattern",
        ),
        (new.min > old.min, "has a higher minimum"),
        (
            new.max.unwrap_or(i64::MAX) < old.max.unwrap_or(i64::MAX),
            "has a lower maximum",
        ),
        (new.immutable && !old.immutable, "has become immutable"),
        (
            !new.rules.is_empty() && !within(&new.rules, &old.rules, " ;; "),
            "has a new rule",
        ),
    ];
    checks
        .into_iter()
        .filter_map(|(is, cause)| is.then_some(cause))
        .collect()
}
