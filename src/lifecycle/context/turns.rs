//! Keeps the machines of one run from all uploading, or all making keys, at once.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

use crate::config::Limits;
use crate::keygen::{self, KeyPair};

/// An upload that takes longer is held back by its own link, and no longer counts.
const LONGEST_TURN: Duration = Duration::from_secs(15);

pub struct Turns {
    uploads: Semaphore,
    keygen: Semaphore,
    present: Arc<()>,
}

/// Counts a machine as under way, until it is dropped.
pub struct Presence(Arc<()>);

impl Presence {
    /// How many other machines are under way.
    pub fn others(&self) -> usize {
        // `Turns` has one too.
        Arc::strong_count(&self.0).saturating_sub(2)
    }
}

impl Turns {
    pub fn new(limits: Limits) -> Self {
        Self { uploads: Semaphore::new(limits.uploads), keygen: Semaphore::new(limits.keygen), present: Arc::default() }
    }

    pub fn enter(&self) -> Presence {
        Presence(self.present.clone())
    }

    pub async fn upload<T>(&self, work: impl Future<Output = T>) -> T {
        let (turn, mut work) = (self.uploads.acquire().await, pin!(work));
        if let Ok(done) = tokio::time::timeout(LONGEST_TURN, &mut work).await {
            return done;
        }
        drop(turn);
        work.await
    }

    pub async fn mint(&self, bits: u16) -> KeyPair {
        let _turn = self.keygen.acquire().await;
        keygen::mint(bits).await
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    #[test]
    fn a_machine_has_company_only_while_another_is_under_way() {
        let turns = Turns::new(Limits { uploads: 1, keygen: 1, jump_logins: 1 });
        let (first, second) = (turns.enter(), turns.enter());
        assert_eq!(second.others(), 1);
        drop(first);
        assert_eq!(second.others(), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn uploads_take_turns_and_a_slow_one_gives_way() {
        let (turns, began) = (Turns::new(Limits { uploads: 1, keygen: 1, jump_logins: 1 }), Instant::now());
        let lasting = |seconds| {
            turns.upload(async move {
                let start = began.elapsed().as_secs();
                sleep(Duration::from_secs(seconds)).await;
                start
            })
        };
        assert_eq!(tokio::join!(biased; lasting(2), lasting(600), lasting(2)), (0, 2, 17));
    }
}
