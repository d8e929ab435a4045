//! Whether minions can be enrolled into these masters.

use crate::config::Plan;
use crate::error::{Code, Error, Result};
use crate::machine::MasterLink;
use crate::master::{Facts, Link, Master};
use crate::model::PublicPem;

/// A minion has one trust anchor and one set of ports, so several masters must agree on those. Returns warnings.
/// `expected` is the content of `master_sign_pub_file`, with its name.
pub fn check(links: &[Link], expected: Option<(&PublicPem, &str)>) -> Result<Vec<String>> {
    let (first, mut warnings) = (&links[0], Vec::new());
    let reach = |facts: &Facts| (facts.publish_port, facts.return_port, facts.transport.clone());
    for Link { name, facts, .. } in links {
        let both = format!("the masters at {} and {name}", first.name);
        if let Some(file) = &facts.bad_signature {
            return Err(Error::new(Code::MasterNotTrusted, format!("the master's stored signature, {file}, does not verify, so every minion would refuse it"))
                .hint("make it again with `salt-key --gen-signature`, or turn master_use_pubkey_signature off, and restart the master"));
        } else if facts.trust_anchor() != first.facts.trust_anchor() {
            return Err(Error::new(Code::MasterNotTrusted, format!("{both} share no key by which a minion could know both"))
                .hint("have all sign, with copies of one master_sign.pem and .pub; or none, with copies of one master.pem and .pub"));
        } else if reach(facts) != reach(&first.facts) {
            return Err(Error::new(Code::Settings, format!("{both} differ in their ports or transport"))
                .hint("give them the same publish_port, ret_port and transport"));
        } else if !facts.accepts_strangers.is_empty() {
            let options = facts.accepts_strangers.join(" and ");
            warnings
                .push(format!("the master has {options} set, so others can claim an id; provision does not need it"));
        }
    }
    match (expected, &first.facts.signing_key) {
        (Some(_), None) => warnings.push("master_sign_pub_file is not used, since the master does not sign".into()),
        (Some((expected, file)), Some(key)) if key != expected => {
            return Err(Error::new(
                Code::MasterNotTrusted,
                format!("the master's signing key is not the one in {file}"),
            )
            .hint("check that this is the right master, or remove master_sign_pub_file"));
        }
        _ => {}
    }
    Ok(warnings)
}

pub fn link(links: &[Link]) -> MasterLink<'_> {
    let first = &links[0].facts;
    MasterLink {
        trust: first.trust(),
        anchor: first.trust_anchor(),
        addresses: links.iter().map(Link::address).collect(),
        shares_one_key: links.iter().all(|link| link.facts.public_key == first.public_key),
        publish_port: first.publish_port,
        return_port: first.return_port,
        transport: &first.transport,
        wants_signed_returns: links.iter().any(|link| link.facts.wants_signed_returns),
    }
}

/// Any module may read an option of its own, so only one that is very like a known one is suspect.
pub fn misspelt_options<'a>(plan: &'a Plan, master: &'a Master) -> impl Iterator<Item = String> + 'a {
    /// Salt reads these, but does not list them.
    const UNLISTED: [&str; 6] = ["mine_functions", "grains", "schedule", "beacons", "engines", "providers"];
    let known = || master.facts.known_options.iter().map(String::as_str).chain(UNLISTED);
    plan.minion.keys().filter(move |name| known().all(|known| known != *name)).filter_map(move |name| {
        let (slips, meant) =
            known().map(|known| (strsim::damerau_levenshtein(&name.to_lowercase(), known), known)).min()?;
        (slips <= 2 && slips * 5 <= name.len())
            .then(|| format!("Salt {} has no minion option `{name}`; did you mean `{meant}`?", master.facts.version))
    })
}
