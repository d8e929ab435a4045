//! Lets the lab break a run between two stages. A release build has none of this.

use crate::error::Result;
use crate::model::Stage;

/// `PROVISION_TEST_FAULT` is `fail:STAGE` or `hang:STAGE`.
#[cfg(debug_assertions)]
pub async fn after(stage: Stage) -> Result<()> {
    use crate::error::{Code, Error};

    let fault = std::env::var("PROVISION_TEST_FAULT").unwrap_or_default();
    match fault.split_once(':').filter(|(_, at)| *at == stage.to_string()) {
        Some(("fail", _)) => Err(Error::new(Code::Machine, "injected fault")),
        Some(("hang", _)) => std::future::pending().await,
        _ => Ok(()),
    }
}

#[cfg(not(debug_assertions))]
pub async fn after(_: Stage) -> Result<()> {
    Ok(())
}
