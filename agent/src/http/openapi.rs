//! The OpenAPI document. A handler states what is its own; what all routes share is added here.

use axum::http::Method;
use davit_api::{Event, Name, PROBLEM_MEDIA_TYPE, Problem, Task};
use serde_json::{Value, json};
use utoipa::OpenApi;

use super::access::Permission;

#[derive(OpenApi)]
#[openapi(
    info(title = "Davit", description = "The API of a storage host's agent."),
    components(schemas(Event, Name, Problem, Task))
)]
pub struct Outline;

pub fn complete(routes: &utoipa::openapi::OpenApi) -> Value {
    let mut document = json!(routes);
    document["components"]["securitySchemes"] = json!({
        "token": {"type": "http", "scheme": "bearer"},
        "certificate": {"type": "mutualTLS"},
    });
    for (path, item) in document["paths"].as_object_mut().into_iter().flatten() {
        for (method, operation) in item.as_object_mut().into_iter().flatten() {
            if let Ok(method) = method.to_uppercase().parse() {
                complete_operation(&method, path, operation);
            }
        }
    }
    document
}

fn complete_operation(method: &Method, path: &str, operation: &mut Value) {
    let permission = Permission::of(method, path);
    operation["operationId"] = json!(operation_id(method, path));
    operation["security"] = match permission {
        Permission::None => json!([]),
        _ => json!([{"token": []}, {"certificate": []}]),
    };

    let mut parameters: Vec<_> = path.split('/').filter_map(path_parameter).collect();
    parameters.extend(
        operation["parameters"]
            .as_array()
            .cloned()
            .unwrap_or_default(),
    );
    let responses = &mut operation["responses"];
    if permission == Permission::Write && parameters.iter().any(|given| given["name"] == "wait") {
        responses["202"] = response("With `wait=false`", "application/json", "Task");
    }
    if permission == Permission::Snode {
        responses["200"] = response(
            "Done, or refused with `error`",
            "application/json",
            "Envelope",
        );
        responses["409"] = response("Refused; stop the flow", "application/json", "Envelope");
        responses["422"] = json!({"description": "Bad parameters", "content": {"application/json": {"schema": {"type": "array"}}}});
    }
    responses["4XX"] = response("Refused", PROBLEM_MEDIA_TYPE, "Problem");
    responses["5XX"] = response("Failed", PROBLEM_MEDIA_TYPE, "Problem");
    operation["parameters"] = json!(parameters);
}

/// Like `get_nodes_name_drives`.
fn operation_id(method: &Method, path: &str) -> String {
    let words = path.split(|c: char| !c.is_ascii_alphanumeric());
    let words = words.filter(|word| !["", "v1"].contains(word));
    words.fold(method.as_str().to_lowercase(), |id, word| id + "_" + word)
}

/// `{id}` is a UUID, and any other is a name.
fn path_parameter(segment: &str) -> Option<Value> {
    let name = segment.strip_prefix('{')?.strip_suffix('}')?;
    let schema = match name {
        "id" => json!({"type": "string", "format": "uuid"}),
        _ => reference("Name"),
    };
    Some(json!({"name": name, "in": "path", "required": true, "schema": schema}))
}

fn response(description: &str, media_type: &str, schema: &str) -> Value {
    json!({"description": description, "content": {media_type: {"schema": reference(schema)}}})
}

fn reference(schema: &str) -> Value {
    json!({"$ref": format!("#/components/schemas/{schema}")})
}
