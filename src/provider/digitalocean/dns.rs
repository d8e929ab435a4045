//! A droplet's DNS records. Only those that we made, and that nobody has changed, are ever removed.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::api::Api;
use crate::config::DnsSettings;
use crate::error::{Code, Error, Result};
use crate::provider::kit::{Reply, read};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Dns {
    domain: String,
    /// `@` for the domain itself.
    hostname: String,
    /// Address records of this name that were there before.
    others: Vec<u64>,
    made: Vec<Record>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Record {
    id: u64,
    name: String,
    data: String,
}

impl Record {
    fn points_to(&self, address: IpAddr) -> bool {
        self.data.parse() == Ok(address)
    }
}

impl Dns {
    /// Fails if the account does not have the domain.
    pub async fn plan(api: &Api, settings: &DnsSettings, name: &str) -> Result<Self> {
        let name = name.to_lowercase();
        let last_two_labels = name.rmatch_indices('.').nth(1).map(|(dot, _)| &name[dot + 1..]);
        let domain = settings.domain.as_deref().or(last_two_labels).ok_or_else(|| {
            Error::new(Code::Settings, format!("a DNS record is asked for, but {name} names no domain"))
                .hint("set dns_domain")
        })?;
        let domain = domain.trim_end_matches('.').to_lowercase();
        let hostname = match settings.hostname.as_ref().map_or(name, |hostname| hostname.to_lowercase()) {
            whole if whole == domain => "@".into(),
            whole => whole.strip_suffix(&format!(".{domain}")).unwrap_or(&whole).to_owned(),
        };
        let mut dns = Self { domain, hostname, others: Vec::new(), made: Vec::new() };
        let records = dns.records(api).await?;
        dns.others =
            records.iter().filter(|record| record.data.parse::<IpAddr>().is_ok()).map(|record| record.id).collect();
        Ok(dns)
    }

    pub fn full_name(&self) -> String {
        if self.hostname == "@" { self.domain.clone() } else { format!("{}.{}", self.hostname, self.domain) }
    }

    pub fn has_other_addresses(&self) -> bool {
        !self.others.is_empty()
    }

    async fn records(&self, api: &Api) -> Result<Vec<Record>> {
        let path = ["domains", &self.domain, "records"];
        let listed: Vec<Record> = api.list(&path, &[("name", &self.full_name())], "domain_records").await?;
        Ok(listed.into_iter().filter(|record| record.name.eq_ignore_ascii_case(&self.hostname)).collect())
    }

    /// Takes for ours the new records that point to `addresses`, whose making we may not have heard of.
    pub async fn discover(&mut self, api: &Api, addresses: &[IpAddr]) -> Result<()> {
        self.made = self.records(api).await?;
        self.made.retain(|record| {
            !self.others.contains(&record.id) && addresses.iter().any(|address| record.points_to(*address))
        });
        Ok(())
    }

    pub async fn publish(&mut self, api: &Api, addresses: &[IpAddr]) -> Result<()> {
        for address in addresses {
            let record =
                json!({"type": if address.is_ipv4() { "A" } else { "AAAA" }, "name": self.hostname, "data": address});
            let mut tries = 0;
            while !self.made.iter().any(|record| record.points_to(*address)) {
                tries += 1;
                match api.post_once(&["domains", &self.domain, "records"], &record).await {
                    Reply::Done(reply) => {
                        self.made.push(read(&reply["domain_record"])?);
                        break;
                    }
                    Reply::Lost(_) if tries < 5 => self.discover(api, addresses).await?,
                    failed => return failed.into_result().map(drop),
                }
            }
        }
        Ok(())
    }

    pub async fn withdraw(&self, api: &Api) -> Result<()> {
        for record in &self.made {
            let path = ["domains", &self.domain, "records", &record.id.to_string()];
            if api.get::<Record>(&path, "domain_record").await?.as_ref() == Some(record) {
                api.delete(&path).await?;
            }
        }
        Ok(())
    }
}
