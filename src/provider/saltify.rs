//! Machines that exist already. Any name is taken to be one, and SSH shows whether it is.

use async_trait::async_trait;
use serde_json::Value;

use super::{Access, Draft, Provider};
use crate::error::{Code, Error, Result};
use crate::model::{Attempt, Instance};

pub struct Saltify;

fn unable(verb: &str) -> Error {
    Error::new(Code::ProviderRefused, format!("saltify only reaches machines, and can't {verb} them"))
        .hint("use another provider")
}

#[async_trait]
impl Provider for Saltify {
    async fn find(&self, name: &str) -> Result<Option<Instance>> {
        Ok(Some(Instance { id: name.to_owned(), name: name.to_owned(), notes: Value::Null }))
    }

    async fn list(&self) -> Result<Vec<Instance>> {
        Err(unable("list"))
    }

    async fn draft(&self, _: &str) -> Result<Draft> {
        Err(unable("create"))
    }

    async fn create(&self, _: &str, _: &Attempt) -> Result<Instance> {
        Err(unable("create"))
    }

    async fn abandon(&self, _: &str, _: &Attempt) -> Result<()> {
        Ok(())
    }

    async fn reach(&self, _: &Instance) -> Result<Option<Access>> {
        Ok(Some(Access::default()))
    }

    async fn destroy(&self, _: &Instance) -> Result<()> {
        Err(unable("destroy"))
    }
}
