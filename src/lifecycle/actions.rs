//! What the user has asked for around a first enrolment: files and commands.

use super::run::Run;
use crate::config::{Role, ShellLine};
use crate::error::{Code, Error, Result};
use crate::machine::FileCopy;
use crate::model::Stage;

impl Run<'_> {
    /// Lists them among the changes. A file that is missing stops the run here.
    pub fn plan_actions(&mut self) -> Result<()> {
        let actions = &self.plan.actions;
        let counts = [
            (FileCopy::list(&actions.files)?.len(), "copy the files of file_map"),
            (actions.before.len(), "run preflight_cmds"),
            (actions.after.len(), "run inline_script"),
            (actions.sync.iter().len(), "sync its modules"),
            (actions.start_action.iter().len(), "run start_action"),
        ];
        self.report.changes.extend(counts.iter().filter(|(count, _)| *count > 0).map(|(_, change)| change.to_string()));
        Ok(())
    }

    /// They may be what lets the machine reach the master.
    pub async fn act_before(&mut self) -> Result<()> {
        for file in FileCopy::list(&self.plan.actions.files)? {
            self.machine().copy_file(&file).await?;
        }
        for line in &self.plan.actions.before {
            self.run_line("preflight_cmds", line).await?;
        }
        Ok(())
    }

    pub async fn act_after(&mut self) -> Result<()> {
        let actions = &self.plan.actions;
        if actions.sync.is_some() || actions.start_action.is_some() {
            self.enter(Stage::Finish).await?;
        }
        let salt_call = |arguments: &str| format!("salt-call --retcode-passthrough --no-color {arguments}");
        if let Some(kind) = actions.sync {
            let line = ShellLine { text: salt_call(&format!("saltutil.sync_{kind}")), origin: "the settings".into() };
            self.run_line("sync_after_install", &line).await?;
        }
        if let Some(line) = &actions.start_action {
            self.run_line("start_action", &ShellLine { text: salt_call(&line.text), ..line.clone() }).await?;
        }
        Ok(())
    }

    /// The run is committed by now, so a line may even reboot the machine. As in salt-cloud, a failure only warns.
    pub async fn act_last(&mut self) {
        let (context, plan) = (self.context, self.plan);
        if matches!(plan.role, Role::Master | Role::Agent)
            && (plan.actions.start_action.is_some() || plan.actions.sync.is_some())
        {
            self.events.warn("it has no minion, so start_action and sync_after_install are not run");
        }
        if plan.role != Role::Minion && !(plan.extensions.wanted.is_empty() && plan.pillar.values.is_empty()) {
            self.events.warn("it has no minion, so it is given no extensions and no pillar");
        }
        for line in &plan.actions.after {
            match context.interruptible(plan, self.run_line("inline_script", line)).await {
                Ok(()) => {}
                Err(error) if error.code == Code::CommandFailed => self.events.warn(error.message),
                Err(error) => return self.events.warn(format!("inline_script stops at {}: {error}", line.origin)),
            }
        }
    }

    async fn run_line(&mut self, key: &str, line: &ShellLine) -> Result<()> {
        let mut ran = self.machine().run_line(&line.text).await?;
        // Bash quotes the line in which it finds a syntax error.
        let is_quoted =
            |printed: &String| line.text.lines().any(|own| !own.is_empty() && printed.ends_with(&format!("{own}'")));
        ran.output.retain(|printed| !is_quoted(printed));
        ran.output.iter().for_each(|printed| self.events.debug(format!("{key}: {printed}")));
        ran.exit_status.map_or(Ok(()), |status| {
            Err(Error::new(Code::CommandFailed, format!("{key} ({}) ended with status {status}", line.origin))
                .hint("mend the command and try again; what it did itself is not undone")
                .log(ran.output))
        })
    }
}
