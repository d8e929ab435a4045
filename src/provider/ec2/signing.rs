//! Signs requests to AWS with the settings' key or the standard chain's, and reads its replies.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use reqsign_aws_v4::{
    AssumeRoleCredentialProvider, Credential, DefaultCredentialProvider, RequestSigner, SharedConfig,
    StaticCredentialProvider,
};
use reqsign_command_execute_tokio::TokioCommandExecute;
use reqsign_core::{Context, OsEnv, SignRequest, Signer};
use reqsign_crypto_rustcrypto::RustCryptoProvider;
use reqsign_file_read_tokio::TokioFileRead;
use reqsign_http_send_reqwest::ReqwestHttpSend;
use reqwest::Request;
use reqwest::header::HeaderValue;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use crate::config::Ec2Settings;
use crate::error::{Code, Error, Result};
use crate::model::Sha256Digest;
use crate::provider::kit::{self, Call, Cause, Dialect, Response, Verdict, text};

const CREDENTIAL_MEMORY: Duration = Duration::from_secs(300);

pub struct Aws {
    context: Context,
    /// It keeps a credential until that expires, which one from a file never does. So it is renewed at times.
    chain: Mutex<(Instant, Signer<Credential>)>,
    region: String,
}

fn files_and_variables() -> Context {
    Context::new().with_env(OsEnv).with_file_read(TokioFileRead)
}

fn no_credential(why: impl std::fmt::Display) -> Error {
    Error::new(Code::Provider, format!("there is no usable credential for AWS: {why}"))
        .hint("set access_key_id and secret_access_key, or see that the `aws` command finds one")
}

pub async fn region(settings: &Ec2Settings) -> Result<String> {
    let shared = settings.aws_profile.iter().fold(SharedConfig::new(), SharedConfig::with_profile);
    let region = match settings.region.clone() {
        None => shared.resolve_region(&files_and_variables()).await.map_err(no_credential)?,
        set => set,
    };
    // It becomes part of a host name.
    let is_plain =
        |region: &String| !region.is_empty() && region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    Some(region.unwrap_or_else(|| "us-east-1".into())).filter(is_plain).ok_or_else(|| {
        Error::new(Code::Settings, "the region is no name of one").hint("set `region` to one such as eu-west-1")
    })
}

impl Aws {
    pub fn new(settings: &Ec2Settings, secret: Option<&SecretString>, region: &str) -> Result<Self> {
        // Outside EC2, nothing answers at the metadata address.
        let client = kit::client(|it| it.connect_timeout(Duration::from_secs(3)))?;
        let context = files_and_variables()
            .with_http_send(ReqwestHttpSend::new(client))
            .with_command_execute(TokioCommandExecute)
            .with_crypto(RustCryptoProvider);
        let sts = || RequestSigner::new("sts", region);
        let mut chain = match (settings.access_key.as_ref().zip(secret), &settings.aws_profile) {
            (Some(((id, _), secret)), _) => Signer::new(
                context.clone(),
                StaticCredentialProvider::new(id.trim(), secret.expose_secret().trim()),
                sts(),
            ),
            // Any other source might be another account's.
            (None, Some(profile)) => {
                let sources = DefaultCredentialProvider::builder().no_env().no_web_identity().no_ecs().no_imds();
                Signer::new(context.clone(), sources.with_profile(profile).build(), sts())
            }
            (None, None) => Signer::new(context.clone(), DefaultCredentialProvider::new(), sts()),
        };
        if let Some(role) = &settings.role {
            let assumed =
                AssumeRoleCredentialProvider::new(role.clone(), chain).with_role_session_name("provision".into());
            let assumed = assumed.with_region(region.into()).with_regional_sts_endpoint();
            chain = Signer::new(
                context.clone(),
                settings.api_root.iter().fold(assumed, |it, root| it.with_sts_endpoint(root.as_str())),
                sts(),
            );
        }
        Ok(Self { context, chain: Mutex::new((Instant::now(), chain)), region: region.into() })
    }

    fn chain(&self) -> Signer<Credential> {
        let mut chain = self.chain.lock().expect("no holder panics");
        if chain.0.elapsed() > CREDENTIAL_MEMORY {
            *chain = (Instant::now(), chain.1.clone().with_context(self.context.clone()));
        }
        chain.1.clone()
    }
}

#[async_trait]
impl Dialect for Aws {
    fn name(&self) -> &'static str {
        "AWS"
    }

    async fn authorize(&self, call: &Call, request: &mut Request) -> Result<()> {
        let credential = self.chain().credential_for(None).await.map_err(no_credential)?;
        let (mut parts, ()) = hyper::Request::post(call.url.as_str()).body(()).expect("a URL is a URI").into_parts();
        parts.headers = request.headers().clone();
        let header = |value: String| HeaderValue::try_from(value).expect("it is plain");
        let body = call.body.as_ref().map_or("", |(_, body)| body);
        parts.headers.insert("x-amz-content-sha256", header(Sha256Digest::of(body).to_string()));
        if call.service == "ssm" {
            parts.headers.insert("x-amz-target", header(format!("AmazonSSM.{}", call.about)));
        }
        let signer = RequestSigner::new(call.service, &self.region);
        signer.sign_request(&self.context, &mut parts, Some(&credential), None).await.map_err(no_credential)?;
        *request.headers_mut() = parts.headers;
        Ok(())
    }

    fn judge(&self, _: &Call, Response { status, body, .. }: &Response) -> Verdict {
        let xml = || roxmltree::Document::parse(body).ok().map(|document| tree(document.root_element(), 0));
        let Some(reply) = serde_json::from_str(body).ok().or_else(xml).filter(Value::is_object) else {
            return Verdict::Lost(format!("{status}, with a reply that can't be read"));
        };
        if status.is_success() {
            return Verdict::Done(reply);
        }
        let fault =
            [&reply["Errors"]["Error"], &reply["Error"]].into_iter().find(|it| it.is_object()).unwrap_or(&reply);
        let code = fault["Code"].as_str().or(fault["__type"].as_str()).unwrap_or(status.as_str());
        let said = format!("{} ({code})", fault["Message"].as_str().unwrap_or(text(&fault["message"])));
        let (cause, hint) = match code {
            "RequestLimitExceeded" | "Throttling" | "ThrottlingException" => return Verdict::Throttled,
            // These may quote the whole request, with the session's token.
            _ if code.contains("Signature")
                || code.contains("Token")
                || ["AuthFailure", "UnrecognizedClientException"].contains(&code) =>
            {
                return Verdict::Refused(Cause::Other, code.into(), "check the credential, and this machine's clock");
            }
            "UnauthorizedOperation" | "AccessDenied" | "AccessDeniedException" => {
                (Cause::Other, "allow the actions that docs/ec2.md lists")
            }
            "OperationNotPermitted" => (Cause::Other, "lift the protection in the console, or add --keep-machine"),
            "InsufficientInstanceCapacity" | "SpotMaxPriceTooLow" => {
                (Cause::SoldOut, "try again, perhaps in another zone")
            }
            // One that was just imported.
            "InvalidKeyPair.NotFound" => (Cause::Busy(Duration::from_secs(30)), "check key_name"),
            "InvalidKeyPair.Duplicate" => (Cause::Taken, "try again"),
            _ if code.ends_with("NotFound") || said.contains("No active Lifecycle Action") => {
                (Cause::Missing, "check the name in the settings, and the region")
            }
            _ if status.is_server_error() || code == "RequestTimeout" => {
                return Verdict::Lost(format!("{status}, {code:.80}"));
            }
            _ => (Cause::Other, "mend that, then try again"),
        };
        Verdict::Refused(cause, said, hint)
    }
}

/// AWS's XML as JSON. An empty list comes out as empty text.
fn tree(element: roxmltree::Node<'_, '_>, depth: usize) -> Value {
    let children = element.children().filter(|child| child.is_element() && depth < 32);
    match children.clone().next().map(|first| first.tag_name().name()) {
        None => element.text().unwrap_or_default().trim().into(),
        Some("item" | "member") => children.map(|child| tree(child, depth + 1)).collect(),
        Some(_) => children.map(|child| (child.tag_name().name(), tree(child, depth + 1))).collect(),
    }
}
