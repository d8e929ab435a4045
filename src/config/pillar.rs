//! A machine's own pillar, and a proxy minion's settings, which become pillar if any of them is a secret.

use serde_json::{Map, Value as Json};

use super::node::{Node, Value, join};
use super::secret_source::{SecretSource, is_named_as_secret};
use crate::error::Result;

#[derive(Debug, Clone, Default)]
pub struct Pillar {
    /// With a null in the place of each secret that has yet to be fetched.
    pub values: Map<String, Json>,
    pub secrets: Vec<PillarSecret>,
}

#[derive(Debug, Clone)]
pub struct PillarSecret {
    /// Its place in `values`, as a JSON pointer.
    pub pointer: String,
    /// Its name in the settings.
    pub key: String,
    pub source: SecretSource,
}

#[derive(Debug, Clone)]
pub struct Proxy {
    /// For the proxy's config. Salt does not merge that with pillar, so all of the table is in one or the other.
    pub config: Option<Json>,
}

impl Pillar {
    pub(super) fn read(node: &Node) -> Result<(Self, Option<Proxy>)> {
        let mut pillar = Self::default();
        node.get::<Map<_, _>>("pillar")?;
        for (key, child) in node.at("pillar").into_iter().flat_map(Node::entries) {
            let value = pillar.take(child, &step("", key), &join("pillar", key))?;
            pillar.values.insert(key.clone(), value);
        }
        let Some(table) = node.at("proxy") else { return Ok((pillar, None)) };
        node.get::<Map<_, _>>("proxy")?;
        if node.get::<String>("proxy.proxytype")?.is_none() {
            return Err(table.origin.error("`proxy.proxytype` is not set").hint("set it, for example to \"napalm\""));
        } else if let Some(twice) = node.at("pillar.proxy") {
            return Err(twice.origin.error("`pillar.proxy` is set beside `proxy`").hint("move it all to `proxy`"));
        }
        let references = pillar.secrets.len();
        let settings = pillar.take(table, "/proxy", "proxy")?;
        if pillar.secrets.len() == references && !has_secret(table) {
            return Ok((pillar, Some(Proxy { config: Some(settings) })));
        }
        pillar.values.insert("proxy".into(), settings);
        Ok((pillar, Some(Proxy { config: None })))
    }

    fn take(&mut self, node: &Node, pointer: &str, key: &str) -> Result<Json> {
        Ok(match &node.value {
            _ if node.is_reference() => {
                let hint = "a table with only env, file, command or vault is a secret's source; { literal = … } is taken as it is";
                let source = node.read_as(key).map_err(|error| error.hint(hint))?;
                self.secrets.push(PillarSecret { pointer: pointer.to_owned(), key: key.to_owned(), source });
                Json::Null
            }
            Value::Table(table)
                if table.len() > 1
                    && is_named_as_secret(key.rsplit('.').next().unwrap_or(key))
                    && node.has_source_key() =>
            {
                return Err(node.origin.error(format!("`{key}` has a secret's source beside other keys"))
                    .hint("give the source alone, such as { vault = \"secret/db#password\" }, or wrap the table in { literal = … }"));
            }
            Value::Table(table) if table.keys().eq(["literal"]) => table[0].to_json(),
            Value::Table(table) => (table.iter())
                .map(|(name, child)| Ok((name.clone(), self.take(child, &step(pointer, name), &join(key, name))?)))
                .collect::<Result<_>>()?,
            Value::List(items) => (items.iter().enumerate())
                .map(|(place, item)| self.take(item, &format!("{pointer}/{place}"), &format!("{key}[{place}]")))
                .collect::<Result<_>>()?,
            _ => node.to_json(),
        })
    }
}

fn step(pointer: &str, key: &str) -> String {
    format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"))
}

fn has_secret(node: &Node) -> bool {
    match &node.value {
        Value::List(items) => items.iter().any(has_secret),
        Value::Table(table) => table.iter().any(|(key, child)| {
            let is_empty = matches!(child.value, Value::Bool(_) | Value::Null) || child.to_json() == "";
            (is_named_as_secret(key) && !is_empty) || has_secret(child)
        }),
        _ => false,
    }
}

/// These tables reach a machine or a plugin as they are, so a reference in them would be taken for the value.
pub(super) fn check_no_reference(node: &Node, path: &str) -> Result<()> {
    if node.is_reference() && (is_named_as_secret(path.rsplit('.').next().unwrap_or(path)) || node.table().is_none()) {
        let message = format!("`{path}` refers to a secret, and would be passed on as it is written");
        return Err(node.origin.error(message).hint("put a machine's secrets in `pillar`, and a plugin's in `token`"));
    }
    match &node.value {
        Value::List(items) => items.iter().try_for_each(|item| check_no_reference(item, path)),
        _ => node.entries().try_for_each(|(key, child)| check_no_reference(child, &join(path, key))),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::config::testing::{Folder, complaint_of};

    fn profile(body: &str) -> Folder {
        Folder::with(&[("profiles/p.toml", &format!("[p]\nprovider = 'saltify'\n{body}"))])
    }

    #[test]
    fn a_later_source_replaces_an_earlier_one_and_a_literal_is_none() {
        let folder = profile(
            "pillar = { 'a/b' = [{ env = 'A' }], db.pass = { env = 'B' }, app = { literal = { env = 'prod' } } }",
        );
        let pillar = folder.plan("p", &["pillar.db.pass.file=/b"]).unwrap().pillar;
        assert_eq!(json!(pillar.values), json!({"a/b": [null], "app": {"env": "prod"}, "db": {"pass": null}}));
        let found = Vec::from_iter(pillar.secrets.iter().map(|it| format!("{} {}", it.pointer, it.source.identity())));
        assert_eq!(found, [r#"/a~1b/0 Env("A")"#, r#"/db/pass File("/b")"#]);
    }

    #[test]
    fn changing_one_key_of_a_plain_table_runs_no_command() {
        let pillar =
            profile("pillar.cron = { command = 'a', hour = 3 }").plan("p", &["pillar.cron.command=b"]).unwrap().pillar;
        assert_eq!((json!(pillar.values), pillar.secrets.len()), (json!({"cron": {"command": "b", "hour": 3}}), 0));
    }

    #[test]
    fn a_proxy_with_any_secret_is_pillar_and_otherwise_config() {
        for (more, is_pillar) in [
            ("use_keys = true, secret = ''", false),
            ("optional_args.secret = 'x'", true),
            ("username = { env = 'U' }", true),
        ] {
            let plan = profile(&format!("proxy = {{ proxytype = 'napalm', {more} }}")).plan("p", &[]).unwrap();
            assert_eq!(
                (plan.pillar.values.contains_key("proxy"), plan.proxy.unwrap().config.is_none()),
                (is_pillar, is_pillar)
            );
        }
    }

    #[test]
    fn a_reference_is_never_passed_on_as_a_value() {
        for body in ["minion.mysql.pass = { env = 'A' }", "grains.a = ['-----BEGIN PGP MESSAGE-----']"] {
            assert!(complaint_of(profile(body).plan("p", &[])).contains("refers to a secret"));
        }
        assert!(
            complaint_of(profile("pillar.password = { vault = 'a/b', field = 'c' }").plan("p", &[]))
                .contains("beside other keys")
        );
        assert!(profile("grains.app = { env = 'prod' }").plan("p", &[]).is_ok());
    }
}
