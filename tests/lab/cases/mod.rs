mod agents;
mod enrolment;
mod masters;
mod trust;
mod undo;
