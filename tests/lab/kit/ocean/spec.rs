//! Checks an exchange against DigitalOcean's OpenAPI spec, if DIGITALOCEAN_OPENAPI names it.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};

use jsonschema::Validator;
use serde_json::{Value, json};

pub static SPEC: LazyLock<Option<Spec>> = LazyLock::new(|| {
    let text = crate::kit::read(std::env::var_os("DIGITALOCEAN_OPENAPI")?);
    Some(Spec { root: allow_nulls(serde_json::from_str(&text).unwrap()), validators: Mutex::default() })
});

pub struct Spec {
    root: Value,
    validators: Mutex<HashMap<String, Validator>>,
}

/// JSON Schema has no `nullable`.
fn allow_nulls(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(allow_nulls).collect(),
        Value::Object(entries) => {
            let nullable = entries.get("nullable") == Some(&json!(true));
            let schema: Value = entries.into_iter().map(|(key, value)| (key, allow_nulls(value))).collect();
            if nullable { json!({"anyOf": [schema, {"type": "null"}]}) } else { schema }
        }
        other => other,
    }
}

impl Spec {
    fn follow<'a>(&'a self, value: &'a Value) -> &'a Value {
        value["$ref"].as_str().map_or(value, |target| self.root.pointer(&target[1..]).unwrap())
    }

    fn operation(&self, method: &str, path: &str) -> Result<&Value, String> {
        let fits = |template: &str| {
            template.split('/').count() == path.split('/').count()
                && template
                    .split('/')
                    .zip(path.split('/'))
                    .all(|(wanted, part)| wanted == part || wanted.starts_with('{'))
        };
        let mut paths =
            Vec::from_iter(self.root["paths"].as_object().unwrap().iter().filter(|(template, _)| fits(template)));
        paths.sort_by_key(|(template, _)| template.matches('{').count());
        paths.into_iter().find_map(|(_, item)| item.get(method.to_lowercase())).ok_or("no such operation".into())
    }

    fn check_body(&self, holder: &Value, body: &Value) -> Result<(), String> {
        let Some(schema) = self.follow(holder).pointer("/content/application~1json/schema") else {
            return if body.is_null() { Ok(()) } else { Err(format!("no body is expected: {body}")) };
        };
        let whole = || json!({"allOf": [schema], "components": {"schemas": self.root["components"]["schemas"]}});
        let mut validators = self.validators.lock().unwrap();
        let validator =
            validators.entry(schema.to_string()).or_insert_with(|| jsonschema::draft4::new(&whole()).unwrap());
        validator.validate(body).map_err(|error| format!("{}: {error:.600}", error.instance_path()))
    }

    pub fn check_request(&self, method: &str, path: &str, query: &[&str], body: &Value) -> Result<(), String> {
        let operation = self.operation(method, path)?;
        let known = |name: &&&str| {
            operation["parameters"].as_array().into_iter().flatten().any(|it| self.follow(it)["name"] == **name)
        };
        match query.iter().find(|name| !known(name)) {
            Some(name) => Err(format!("no such parameter: {name}")),
            None => self.check_body(&operation["requestBody"], body),
        }
    }

    pub fn check_reply(&self, method: &str, path: &str, status: u16, body: &Value) -> Result<(), String> {
        let replies = &self.operation(method, path)?["responses"];
        self.check_body(replies.get(status.to_string()).unwrap_or(&replies["default"]), body)
    }
}
