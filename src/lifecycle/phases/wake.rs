//! Wake-on-LAN.

use serde_json::Value;
use tokio::net::UdpSocket;

use crate::config::Wake;
use crate::error::{Code, Error, OrFail, Result};
use crate::lifecycle::tx::Tx;

const DISCARD_PORT: u16 = 9;

pub async fn wake(tx: &Tx<'_>, Wake { mac, sender, broadcast, .. }: &Wake) -> Result<()> {
    let Some(sender) = sender else {
        let sent = async {
            let socket = UdpSocket::bind(if broadcast.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).await?;
            socket.set_broadcast(true)?;
            socket.send_to(&[vec![0xff; 6], mac.repeat(16)].concat(), (*broadcast, DISCARD_PORT)).await
        };
        let sent = sent.await.or_fail(Code::Unreachable, || format!("can't send its wake-up packet to {broadcast}"));
        return sent
            .map(drop)
            .map_err(|error| error.hint("set wol_broadcast, or name a minion on its network with wol_sender_node"));
    };
    // With dashes, the minion can't take it for a number.
    let job = ["network.wol", &mac.map(|byte| format!("{byte:02x}")).join("-"), &broadcast.to_string()];
    match tx.cx.master().await?.ask(sender, &job, tx.plan.answer_timeout).await? {
        Some(Value::Bool(true)) => Ok(()),
        _ => Err(Error::new(Code::Unreachable, format!("{sender} has not sent its wake-up packet"))
            .hint(format!("`provision doctor {sender}` may say why"))),
    }
}
