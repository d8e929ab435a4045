//! Who may hold a connection. Room is made by ending the oldest stranger of the source that has the most of them, so
//! a flood pushes out only itself.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use tokio_util::sync::CancellationToken;

use super::limits::source;
use super::metrics::Metrics;

const MOST_FROM_ONE_SOURCE: usize = 512;

#[derive(Default)]
struct Source {
    /// Those that have shown no token and no pass, by their number, and so the oldest first.
    strangers: BTreeMap<u64, CancellationToken>,
    known: usize,
}

#[derive(Default)]
struct Hall {
    sources: HashMap<IpAddr, Source>,
    strangers: usize,
    known: usize,
    last_number: u64,
}

pub struct Seats {
    /// Strangers get half.
    room: usize,
    hall: Mutex<Hall>,
    metrics: Arc<Metrics>,
}

/// A connection's place, until it is dropped.
pub struct Seat {
    seats: Arc<Seats>,
    source: IpAddr,
    number: u64,
    pub lost: CancellationToken,
}

impl Hall {
    fn end_oldest_stranger(&mut self, source: IpAddr) -> Option<()> {
        self.sources.get_mut(&source)?.strangers.pop_first()?.1.cancel();
        self.strangers -= 1;
        Some(())
    }

    fn heaviest(&self) -> Option<IpAddr> {
        let weight = |source: &Source| (source.strangers.len(), source.strangers.keys().next().map(|oldest| !oldest));
        self.sources.iter().max_by_key(|(_, source)| weight(source)).map(|(address, _)| *address)
    }
}

impl Seats {
    pub fn new(room: usize, metrics: &Arc<Metrics>) -> Arc<Self> {
        Arc::new(Self { room, hall: Mutex::default(), metrics: metrics.clone() })
    }

    fn hall(&self) -> MutexGuard<'_, Hall> {
        self.hall.lock().expect("no holder panics")
    }

    /// `None` if those who are known fill the room, or this source's share of it.
    pub fn take(self: &Arc<Self>, from: IpAddr) -> Option<Seat> {
        let (mut hall, source) = (self.hall(), source(from));
        let is_over_share =
            hall.sources.get(&source).is_some_and(|own| own.known + own.strangers.len() >= MOST_FROM_ONE_SOURCE);
        if is_over_share || hall.strangers >= self.room / 2 || hall.strangers + hall.known >= self.room {
            let giver = if is_over_share { Some(source) } else { hall.heaviest() };
            let made = giver.and_then(|giver| hall.end_oldest_stranger(giver));
            self.metrics.count_dropped(if made.is_some() { "pushed_out" } else { "no_room" });
            made?;
        }
        (hall.last_number, hall.strangers) = (hall.last_number + 1, hall.strangers + 1);
        let (number, lost) = (hall.last_number, CancellationToken::new());
        hall.sources.entry(source).or_default().strangers.insert(number, lost.clone());
        Some(Seat { seats: self.clone(), source, number, lost })
    }

    pub fn report(&self) {
        let hall = self.hall();
        self.metrics.set_connections(hall.strangers, hall.known);
    }
}

impl Seat {
    /// Nothing pushes it out from now on.
    pub fn keep(&self) {
        let hall = &mut *self.seats.hall();
        let Some(own) = hall.sources.get_mut(&self.source) else { return };
        if own.strangers.remove(&self.number).is_some() {
            (own.known, hall.known, hall.strangers) = (own.known + 1, hall.known + 1, hall.strangers - 1);
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let hall = &mut *self.seats.hall();
        let Some(own) = hall.sources.get_mut(&self.source) else { return };
        if own.strangers.remove(&self.number).is_some() {
            hall.strangers -= 1;
        } else if !self.lost.is_cancelled() {
            (own.known, hall.known) = (own.known - 1, hall.known - 1);
        }
        if own.known == 0 && own.strangers.is_empty() {
            hall.sources.remove(&self.source);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn address(text: impl AsRef<str>) -> IpAddr {
        text.as_ref().parse().unwrap()
    }

    fn held(seats: &[Seat]) -> usize {
        seats.iter().filter(|seat| !seat.lost.is_cancelled()).count()
    }

    #[test]
    fn one_network_can_not_take_every_seat() {
        let seats = Seats::new(4096, &Arc::default());
        let taken = Vec::from_iter((0..600).filter_map(|host| seats.take(address(format!("fd00::{host}")))));
        assert_eq!(held(&taken), MOST_FROM_ONE_SOURCE);
        taken.iter().for_each(Seat::keep);
        assert!(seats.take(address("fd00::1")).is_none() && seats.take(address("fd00:1::1")).is_some());
    }

    #[test]
    fn a_flood_pushes_out_only_itself() {
        let seats = Seats::new(4096, &Arc::default());
        let [stranger, known] = ["10.0.1.1", "10.0.0.0"].map(|from| seats.take(address(from)).unwrap());
        known.keep();
        let flood =
            Vec::from_iter((0..20_000).filter_map(|number| seats.take(address(format!("10.0.0.{}", number % 64)))));
        assert_eq!((held(&flood), held(&[stranger, known])), (2047, 2));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn the_counts_stay_true(moves in prop::collection::vec((0..3, 0..5usize), 0..200)) {
            let (seats, mut taken) = (Seats::new(8, &Arc::default()), Vec::new());
            for (kind, which) in moves {
                match kind {
                    0 => taken.extend(seats.take(address(format!("10.0.0.{which}")))),
                    1 => taken.get(which).into_iter().for_each(Seat::keep),
                    _ if which < taken.len() => drop(taken.remove(which)),
                    _ => {}
                }
                let hall = seats.hall();
                prop_assert!(hall.strangers <= 4 && hall.strangers + hall.known == held(&taken) && held(&taken) <= 8);
            }
            drop(taken);
            prop_assert!(seats.hall().sources.is_empty());
        }
    }
}
