//! Requests to one account and region of AWS.

use std::sync::Arc;

use reqwest::{Method, Url};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Map, Value, json};

use super::signing::{self, Aws};
use crate::config::Ec2Settings;
use crate::error::Result;
use crate::provider::kit::{self, Accounts, Call, Rate, items, read};

/// Describe actions refill at 20 a second.
const RATE: Rate = Rate { per_minute: 900, waits_for_reset: false };

pub struct Api {
    pub shared: Arc<kit::Api>,
    pub region: String,
    root: Option<Url>,
    endpoint: Option<Url>,
}

impl Api {
    pub async fn open(accounts: &Accounts, settings: &Ec2Settings, secret: Option<SecretString>) -> Result<Self> {
        let Ec2Settings { aws_profile, role, api_root, endpoint, .. } = settings;
        let (region, key) = (signing::region(settings).await?, secret.as_ref().map(ExposeSecret::expose_secret));
        let open = || Ok(kit::Api::new(kit::client(|it| it)?, Aws::new(settings, secret.as_ref(), &region)?, RATE));
        let shared = accounts
            .api(&json!([region, key, aws_profile, role, format!("{api_root:?} {endpoint:?}")]).to_string(), open)?;
        Ok(Self { shared, region, root: api_root.clone(), endpoint: endpoint.clone() })
    }

    fn to(&self, service: &'static str, action: &str) -> Call {
        let domain = if self.region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        let own = self.root.clone().or(self.endpoint.clone().filter(|_| service == "ec2"));
        let url = own.unwrap_or_else(|| {
            format!("https://{service}.{}.{domain}", self.region).parse().expect("the region is plain")
        });
        Call { about: action.into(), service, ..Call::to(&url, Method::POST, &[]) }
    }

    /// `parameters` may have objects and lists within it.
    pub fn call(&self, service: &'static str, action: &str, parameters: &Value) -> Call {
        let version = match service {
            "ec2" => "2016-11-15",
            "sts" => "2011-06-15",
            _ => "2011-01-01",
        };
        let mut fields = Map::from_iter([("Action".into(), action.into()), ("Version".into(), version.into())]);
        flatten("", parameters, &mut fields);
        self.to(service, action).form(&fields.into())
    }

    pub async fn ec2(&self, action: &str, parameters: Value) -> Result<Value> {
        self.shared.ask(&self.call("ec2", action, &parameters)).await
    }

    /// All pages of the list `set`.
    pub async fn describe(&self, action: &str, set: &str, parameters: Value) -> Result<Vec<Value>> {
        let call = |mark: Option<&str>| {
            let mut parameters = parameters.clone();
            parameters["NextToken"] = json!(mark);
            self.call("ec2", action, &parameters)
        };
        // A reply that lacks the list must not pass for an empty one.
        let split = |reply: &Value, _| {
            Ok((if reply[set] == "" { Vec::new() } else { read(&reply[set])? }, read(&reply["nextToken"])?))
        };
        self.shared.pages(call, split).await
    }

    /// Those that match each of the filters, and have not been terminated.
    pub async fn instances(&self, filters: &[(&str, &[&str])]) -> Result<Vec<Value>> {
        let parameters = json!({"Filter": filter(filters), "MaxResults": 1000});
        let reservations = self.describe("DescribeInstances", "reservationSet", parameters).await?;
        let all = reservations.iter().flat_map(|reservation| items(&reservation["instancesSet"]));
        Ok(all
            .filter(|it| it["instanceState"]["name"] != "terminated" && it["instanceState"]["name"] != "shutting-down")
            .cloned()
            .collect())
    }

    pub async fn parameter(&self, name: &str) -> Result<String> {
        let body = Some(("application/x-amz-json-1.1", json!({"Name": name}).to_string()));
        read(&self.shared.ask(&Call { body, ..self.to("ssm", "GetParameter") }).await?["Parameter"]["Value"])
    }

    pub async fn account(&self) -> Result<String> {
        let call = self.call("sts", "GetCallerIdentity", &json!({}));
        let identity = self.shared.once("account", self.shared.ask(&call)).await?;
        Ok(format!("{}/{}", read::<String>(&identity["GetCallerIdentityResult"]["Account"])?, self.region))
    }
}

pub fn filter(filters: &[(&str, &[&str])]) -> Value {
    filters.iter().map(|(name, values)| json!({"Name": name, "Value": values})).collect()
}

/// AWS joins names with dots, and counts from 1.
fn flatten(path: &str, value: &Value, fields: &mut Map<String, Value>) {
    let within = |name: &str| if path.is_empty() { name.into() } else { format!("{path}.{name}") };
    match value {
        Value::Object(entries) => entries.iter().for_each(|(name, value)| flatten(&within(name), value, fields)),
        Value::Array(items) => {
            (1..).zip(items).for_each(|(place, item): (u32, _)| flatten(&within(&place.to_string()), item, fields))
        }
        Value::Null => {}
        plain => drop(fields.insert(path.into(), plain.clone())),
    }
}
