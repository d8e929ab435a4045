//! Which machine is next. Machines are numbers here, and their requirements have no circle.

use std::collections::VecDeque;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Next {
    Start,
    /// It requires this machine, which did not succeed.
    Blocked(usize),
    /// Too many have failed.
    Stopped,
}

#[derive(Clone, Default)]
struct Machine {
    awaited: usize,
    blocked_by: Option<usize>,
    dependants: Vec<usize>,
}

pub struct Schedule {
    machines: Vec<Machine>,
    ready: VecDeque<usize>,
    failures_left: Option<usize>,
}

impl Schedule {
    pub fn new(count: usize, requirements: &[(usize, usize)], max_failures: Option<usize>) -> Self {
        let mut machines = vec![Machine::default(); count];
        for &(machine, required) in requirements {
            machines[machine].awaited += 1;
            machines[required].dependants.push(machine);
        }
        let ready = (0..count).filter(|index| machines[*index].awaited == 0).collect();
        Self { machines, ready, failures_left: max_failures }
    }

    /// `None` until another machine has ended.
    pub fn next(&mut self) -> Option<(usize, Next)> {
        let index = self.ready.pop_front()?;
        let unblocked = if self.failures_left == Some(0) { Next::Stopped } else { Next::Start };
        Some((index, self.machines[index].blocked_by.map_or(unblocked, Next::Blocked)))
    }

    /// Once no machine is at work.
    pub fn is_done(&self) -> bool {
        self.ready.is_empty()
    }

    pub fn is_stopped(&self) -> bool {
        self.failures_left == Some(0)
    }

    pub fn ended(&mut self, index: usize, succeeded: bool) {
        self.failures_left = self.failures_left.map(|left| left.saturating_sub(usize::from(!succeeded)));
        self.release(index, (!succeeded).then_some(index));
    }

    /// It is no failure of its own, so what requires it is held up by the same cause.
    pub fn skipped(&mut self, index: usize) {
        self.release(index, self.machines[index].blocked_by);
    }

    fn release(&mut self, index: usize, failure: Option<usize>) {
        for dependant in std::mem::take(&mut self.machines[index].dependants) {
            let machine = &mut self.machines[dependant];
            (machine.awaited, machine.blocked_by) = (machine.awaited - 1, machine.blocked_by.or(failure));
            self.ready.extend((machine.awaited == 0).then_some(dependant));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Next::*;
    use super::*;

    fn one_at_a_time(mut schedule: Schedule, failing: &[usize]) -> Vec<(usize, Next)> {
        let step = || {
            let (index, next) = schedule.next()?;
            if next == Start {
                schedule.ended(index, !failing.contains(&index))
            } else {
                schedule.skipped(index)
            }
            Some((index, next))
        };
        std::iter::from_fn(step).collect()
    }

    #[test]
    fn a_failure_holds_up_only_what_requires_it() {
        let order = one_at_a_time(Schedule::new(5, &[(0, 1), (1, 2), (3, 4)], Some(2)), &[2]);
        assert_eq!(order, [(2, Start), (4, Start), (1, Blocked(2)), (3, Start), (0, Blocked(2))]);
    }

    #[test]
    fn nothing_starts_after_too_many_failures() {
        let order = one_at_a_time(Schedule::new(5, &[(4, 3)], Some(2)), &[0, 2]);
        assert_eq!(order, [(0, Start), (1, Start), (2, Start), (3, Stopped), (4, Stopped)]);
    }
}
