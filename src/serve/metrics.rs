//! What the service counts, for Prometheus. No label comes from a machine, so their number is fixed.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::error::Code;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labelled<M, const N: usize> = Family<[(&'static str, &'static str); N], M>;

#[derive(Default)]
pub struct Metrics {
    decisions: Labelled<Counter, 2>,
    dropped: Labelled<Counter, 1>,
    connections: Labelled<Gauge, 1>,
    pub joins: Gauge,
    pub healthy: Gauge,
}

impl Metrics {
    pub fn count_decision(&self, decision: &'static str, code: Option<Code>) {
        self.decisions.get_or_create(&[("decision", decision), ("code", code.map_or("", Code::name))]).inc();
    }

    pub fn count_dropped(&self, reason: &'static str) {
        self.dropped.get_or_create(&[("reason", reason)]).inc();
    }

    pub fn set_connections(&self, strangers: usize, known: usize) {
        for (caller, count) in [("stranger", strangers), ("known", known)] {
            self.connections.get_or_create(&[("caller", caller)]).set(count as i64);
        }
    }

    pub fn text(&self) -> String {
        let (mut registry, mut text) = (Registry::with_prefix("provision"), String::new());
        registry.register("decisions", "Lines of the audit log", self.decisions.clone());
        registry.register("dropped", "Connections and requests that a limit has ended", self.dropped.clone());
        registry.register(
            "connections",
            "Open connections, by whether they have shown a token or a pass",
            self.connections.clone(),
        );
        registry.register("joins_under_way", "Keys that are accepted and not yet proved", self.joins.clone());
        registry.register("healthy", "1 if /health says ok", self.healthy.clone());
        prometheus_client::encoding::text::encode(&mut text, &registry).expect("a string grows");
        text
    }
}
