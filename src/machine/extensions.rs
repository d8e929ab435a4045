//! Python packages for the agent.

use std::path::{Path, PathBuf};

use tokio::io::AsyncReadExt;

use super::handle::Machine;
use super::orders;
use crate::config::Requirement;
use crate::error::{Code, Error, OrFail, Result};
use crate::ssh::Call;

const MOST_WHEELS: usize = 1000;

pub fn wheels_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_wheel = |path: &PathBuf| path.is_file() && path.extension().is_some_and(|end| end == "whl");
    let wheels = Vec::from_iter(crate::durable::list(folder)?.into_iter().filter(is_wheel));
    if wheels.is_empty() || wheels.len() > MOST_WHEELS {
        let message =
            format!("extension_wheels: {} has {} wheels, and needs 1 to 1,000", folder.display(), wheels.len());
        return Err(
            Error::new(Code::Settings, message).hint("`pip download --only-binary :all: -d FOLDER NAME…` fills it")
        );
    }
    Ok(wheels)
}

impl Machine {
    pub async fn send_wheels(&self, wheels: Option<&Path>) -> Result<()> {
        for wheel in wheels.map(wheels_in).transpose()?.unwrap_or_default() {
            let reading = || format!("can't read {}", wheel.display());
            let file = tokio::fs::File::open(&wheel).await.or_fail(Code::Settings, reading)?;
            let bytes = file.metadata().await.or_fail(Code::Settings, reading)?.len();
            let name = wheel.file_name().unwrap_or_default().to_string_lossy();
            let call = Call::new("receive_wheel", &[&bytes.to_string(), &name]);
            self.upload("send a wheel", call, file.take(bytes), drop).await?;
        }
        Ok(())
    }

    pub async fn extend_agent(&self, requirements: &[Requirement]) -> Result<()> {
        self.call("install the extensions", orders::extend(requirements)).await.map(drop)
    }
}
