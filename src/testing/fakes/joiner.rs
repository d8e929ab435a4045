//! What `bootstrap/join.sh` does, on a fake host.

use std::sync::Mutex;

use aws_lc_rs::rsa::{KeyPair, KeySize};
use aws_lc_rs::signature::{KeyPair as _, RSA_PKCS1_SHA256};
use rsa::pkcs1::{DecodeRsaPublicKey, LineEnding};
use rsa::pkcs8::EncodePublicKey;

use super::network::FakeShell;
use super::world::Shared;
use crate::error::{Class, Code, Error, Result};
use crate::lifecycle::join::Request;
use crate::model::{PublicPem, random_token};
use crate::ssh::{Reply, quote};

/// A joined machine signs, so its key is real. That is slow to make, so all worlds have the same ones.
static KEYS: Mutex<Vec<(PublicPem, KeyPair)>> = Mutex::new(Vec::new());

fn next_key(world: &Shared) -> PublicPem {
    let (mut keys, mut world) = (KEYS.lock().unwrap(), world.get());
    if keys.len() == world.joiners_keys {
        let pair = KeyPair::generate(KeySize::Rsa2048).unwrap();
        let public = rsa::PublicKey::from_pkcs1_der(pair.public_key().as_ref()).unwrap();
        keys.push((public.to_public_key_pem(LineEnding::LF).unwrap().into(), pair));
    }
    world.joiners_keys += 1;
    keys[world.joiners_keys - 1].0.clone()
}

/// What `say_who` says.
fn say_who(world: &Shared, address: &str, errand: &str, run: &str) -> String {
    let (held, mut signature) = (world.get().hosts[address].disk.key.clone(), [0; 256]);
    if let Some((_, pair)) = KEYS.lock().unwrap().iter().find(|(public, _)| Some(public) == held.as_ref()) {
        let text = format!("provision {errand} {run}");
        pair.sign(&RSA_PKCS1_SHA256, &aws_lc_rs::rand::SystemRandom::new(), text.as_bytes(), &mut signature).unwrap();
    }
    format!("@provision run {run}\n@provision signature {}\n", hex::encode(signature))
}

/// `ask` makes one request of the service. The machine dies, with nothing undone, rather than ask `dies_at`.
pub async fn join(
    world: &Shared,
    address: &str,
    dies_at: Option<Request>,
    mut ask: impl AsyncFnMut(Request, &Reply) -> Result<String>,
) -> Result<()> {
    let (shell, run) = (FakeShell::on(world, address), random_token());
    let (mut earlier, mut orders, mut has_claimed) = (String::new(), "introduce\n".to_owned(), false);
    let mut ask_patiently = async |request, report: String| {
        for _ in 0..2 {
            match ask(request, &Reply::of(&report)).await {
                Err(error) if error.class() == Class::Temporary => {}
                answer => return answer,
            }
        }
        ask(request, &Reply::of(&report)).await
    };
    let mut rounds = 0..9;
    let error = loop {
        if orders.contains("\nmint_waiting_key ") {
            orders = orders.replace("mint_waiting_key", &format!("mint_this_key {}", quote(next_key(world).as_str())));
        }
        let (status, latest) = shell.execute(&orders.replace("$RUN", &run))?;
        let said = Reply::of(&latest);
        // A run that died has been settled, which may have changed the key.
        earlier.extend(orders.contains("introduce").then(|| say_who(world, address, "join", &run)));
        let request = match said.get("next") {
            _ if said.has("joined") => return Ok(()),
            Some(step) if status == 0 && rounds.next().is_some() => serde_json::from_value(step.into()).unwrap(),
            _ => break Error::new(Code::Machine, "the machine gave up"),
        };
        if dies_at == Some(request) {
            return Err(Error::interrupted());
        }
        has_claimed |= request == Request::Claim;
        let answer = ask_patiently(request, format!("{earlier}{latest}")).await;
        earlier.extend((request != Request::Proof).then_some(latest));
        match answer {
            Ok(next) => orders = next,
            Err(error) => break error,
        }
    };
    shell.execute(&format!("halt_run {run}"))?;
    if has_claimed {
        let _ = ask_patiently(Request::Abandon, earlier).await;
    }
    shell.execute(&format!("undo_run {run}")).and(Err(error))
}
