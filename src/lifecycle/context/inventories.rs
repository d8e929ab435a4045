//! Reads maps and rosters, with the first master's Salt to render them.

use tokio::sync::{mpsc, oneshot};

use super::shared::Context;
use crate::config::{Contents, Entry, Inventory, Listing, Remarks, Rendered, Template};
use crate::error::{Error, Result};
use crate::event::Event;
use crate::master;

/// Each import whose name is computed takes one more.
const MOST_ROUNDS: usize = 50;

impl Context {
    /// The entries that `names` pick, or all if there are none.
    pub async fn select(&self, inventory: &Inventory, names: &[String]) -> Result<Vec<Entry>> {
        let reading = self.cancel.run_until_cancelled(self.read(inventory));
        let (entries, mistakes) = inventory.select(reading.await.ok_or_else(Error::interrupted)??, names)?;
        Remarks::beside(mistakes.iter().take(20)).tell(&self.events);
        Ok(entries)
    }

    /// `None` if the file no longer lists it: the record then has to do.
    pub(super) async fn listed(&self, listing: &Listing) -> Option<Entry> {
        let mut inventories = self.looked_up.inventories.lock().await;
        if !inventories.contains_key(&listing.inventory) {
            inventories.insert(listing.inventory.clone(), self.read(&listing.inventory).await);
        }
        self.entry_in(&inventories[&listing.inventory], listing)
    }

    /// For the master's own machine, which must be found before it can render anything.
    pub(super) fn listed_without_salt(&self, listing: &Listing) -> Option<Entry> {
        let no_salt = |_| Rendered::Unavailable("this file lists the master's own machine".into());
        self.entry_in(&listing.inventory.read(&self.settings.config_dir, &no_salt), listing)
    }

    fn entry_in(&self, contents: &Result<Contents>, Listing { name, .. }: &Listing) -> Option<Entry> {
        let entry = contents.as_ref().and_then(|contents| match contents.mistakes.get(name.as_str()) {
            Some(error) => Err(error),
            None => Ok(contents.by_name.get(name).cloned()),
        });
        entry.inspect_err(|error| self.warn_of_record_alone(error)).ok()?
    }

    pub fn warn_of_record_alone(&self, cause: &Error) {
        self.events.once(Event::Warning, format!("going by the record alone: {cause}"));
    }

    /// The reader has a thread of its own, from which it asks for each template.
    async fn read(&self, inventory: &Inventory) -> Result<Contents> {
        let (inventory, config_dir) = (inventory.clone(), self.settings.config_dir.clone());
        let (ask, mut asked) = mpsc::unbounded_channel();
        let reading = tokio::task::spawn_blocking(move || {
            inventory.read(&config_dir, &|template| {
                let (reply, rendered) = oneshot::channel();
                drop(ask.send((template, reply)));
                rendered.blocking_recv().unwrap_or_else(|_| Rendered::Unavailable("interrupted".into()))
            })
        });
        while let Some((template, reply)) = asked.recv().await {
            drop(reply.send(Box::pin(self.render(template)).await));
        }
        reading.await.map_err(|_| Error::panicked())?
    }

    async fn render(&self, mut template: Template) -> Rendered {
        let rendering = async {
            let (location, library) = (self.way_to(&self.masters.0[0]).await?, &self.settings.library);
            for _ in 0..MOST_ROUNDS {
                let (pipes, mut missed) = (self.network.bridge(&location, "render", &self.events).await?, Vec::new());
                let rendered = master::render(pipes, &location, &template, library.globals(), &mut missed).await;
                match template.withheld(missed) {
                    names if names.is_empty() => return Ok(rendered),
                    // Another machine does not get to choose which of this one's files it is sent.
                    names if location.remote.is_none() && template.add(names.clone()) => {}
                    _ => break,
                }
            }
            Ok(Rendered::Unavailable(
                "it is not sent a file from beside this one, whose name is not written out".into(),
            ))
        };
        let rendered = rendering.await.unwrap_or_else(|error: Error| Rendered::Unavailable(error.message));
        if let Rendered::Unavailable(why) = &rendered {
            self.events.debug(format!("{} is rendered without Salt: {why}", template.path.display()));
        }
        rendered
    }
}
