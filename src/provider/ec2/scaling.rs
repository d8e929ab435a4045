//! An Auto Scaling group: its members, and the lifecycle hooks that hold them back.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::json;

use super::api::Api;
use crate::error::{Code, Error, Result};
use crate::model::Instance;
use crate::provider::interface::Hooks;
use crate::provider::kit::{Cause, Listing, items, text};

pub struct Scaling {
    pub api: Arc<Api>,
    pub group: String,
    /// Any other hook is somebody else's to complete.
    pub launch_hook: Option<String>,
    pub terminate_hook: Option<String>,
}

impl Scaling {
    /// The ids of those in one of these states.
    pub async fn members(&self, states: &[&str]) -> Result<Vec<String>> {
        let parameters = json!({"AutoScalingGroupNames": {"member": [self.group]}});
        let reply =
            self.api.shared.ask(&self.api.call("autoscaling", "DescribeAutoScalingGroups", &parameters)).await?;
        let groups = items(&reply["DescribeAutoScalingGroupsResult"]["AutoScalingGroups"]);
        let group = groups.iter().find(|group| group["AutoScalingGroupName"] == self.group).ok_or_else(|| {
            Error::new(Code::Provider, format!("{} has no Auto Scaling group {}", self.api.region, self.group))
                .hint("check sync_group and the region")
        })?;
        let members =
            items(&group["Instances"]).iter().filter(|member| states.contains(&text(&member["LifecycleState"])));
        Ok(members.map(|member| text(&member["InstanceId"]).to_owned()).collect())
    }

    /// One that was completed already is no error.
    async fn complete(&self, hook: &str, instance: &str) -> Result<()> {
        let parameters = json!({"AutoScalingGroupName": self.group, "LifecycleHookName": hook, "InstanceId": instance, "LifecycleActionResult": "CONTINUE"});
        let call = self.api.call("autoscaling", "CompleteLifecycleAction", &parameters);
        if self.api.shared.ask_unless(Cause::Missing, &call).await?.is_some() {
            return Ok(());
        }
        // A misspelt name gets the same reply.
        let call = self.api.call("autoscaling", "DescribeLifecycleHooks", &json!({"AutoScalingGroupName": self.group}));
        let hooks = &self.api.shared.ask(&call).await?["DescribeLifecycleHooksResult"]["LifecycleHooks"];
        let listing = Listing { cloud: "the group", kind: "lifecycle hook", listed_by: "its console" };
        listing.pick(items(hooks), hook, &["LifecycleHookName"]).map(drop)
    }
}

#[async_trait]
impl Hooks for Scaling {
    async fn waiting(&self) -> Result<Vec<String>> {
        if self.launch_hook.is_some() { self.members(&["Pending:Wait"]).await } else { Ok(Vec::new()) }
    }

    async fn admit(&self, instance: &Instance) -> Result<()> {
        let Some(hook) = &self.launch_hook else { return Ok(()) };
        self.complete(hook, &instance.id).await
    }

    async fn release(&self) -> Result<()> {
        let Some(hook) = &self.terminate_hook else { return Ok(()) };
        for instance in self.members(&["Terminating:Wait"]).await? {
            self.complete(hook, &instance).await?;
        }
        Ok(())
    }
}
