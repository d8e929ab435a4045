//! EC2, with what provision needs of STS, SSM and Auto Scaling. It has what moto lacks: idempotency, stale reads and hooks.

use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::fake::{Kind, Request, SECRET, WAITS, answer};
use super::world::{Machine, NOWHERE, World};
use crate::kit::ocean::light_setup;
use crate::kit::{LAB, read};

pub const KIND: Kind = Kind {
    provider: |cloud, _| {
        let key = "access_key_id = 'AKIALAB'\nsecret_access_key.env = 'CLOUD_SECRET'";
        format!(
            "driver = 'ec2'\n{key}\nregion = 'eu-west-1'\napi_root = '{}'\nimage = 'ssm:/debian'\n{WAITS}",
            cloud.url()
        )
    },
    create_request: "RunInstances",
    name_of: |request| request.fields.get("Action").map_or("GetParameter", String::as_str).into(),
    handle,
    throttled: || refusal(503, "RequestLimitExceeded", "Request limit exceeded."),
    add_stranger: |world, name| {
        launch(world, name, json!({"Name": name}), "", &read(format!("{LAB}/home/.ssh/id_ed25519.pub")));
    },
};

type Refusal = (u16, &'static str, &'static str);

pub const GROUP_TAG: &str = "aws:autoscaling:groupName";

fn xml(value: &Value, item: &str) -> String {
    let element = |name: &str, value: &Value| {
        if value.is_null() { String::new() } else { format!("<{name}>{}</{name}>\n", xml(value, item)) }
    };
    match value {
        Value::Object(entries) => entries.iter().map(|(name, value)| element(name, value)).collect(),
        Value::Array(items) => items.iter().map(|value| element(item, value)).collect(),
        Value::String(text) => text.replace('&', "&amp;").replace('<', "&lt;"),
        other => other.to_string(),
    }
}

fn refusal(status: u16, code: &str, message: &str) -> Response {
    answer(status, xml(&json!({"Response": {"Errors": {"Error": {"Code": code, "Message": message}}}}), ""))
}

/// As on Debian's image, the key is `admin`'s.
pub fn launch(world: &mut World, name: &str, tags: Value, user_data: &str, key: &str) -> usize {
    let setup = light_setup(user_data, &[key.into()]) + "mv /root/.ssh /home/admin/; chown -R admin: /home/admin";
    let (id, now) =
        (format!("i-{:017x}", world.next_id()), humantime::format_rfc3339_millis(std::time::SystemTime::now()));
    world.make(id, name, json!({"tags": tags, "launched": now.to_string()}), setup)
}

fn shown(machine: &Machine) -> Value {
    let state = if machine.looks < 3 {
        "pending"
    } else if machine.is_on {
        "running"
    } else {
        "stopped"
    };
    let tags = machine.data["tags"].as_object().unwrap().iter().map(|(key, value)| json!({"key": key, "value": value}));
    json!({
        "instanceId": machine.id, "imageId": "ami-0deb1a40", "instanceState": {"name": state}, "instanceType": "t3.micro",
        "launchTime": machine.data["launched"], "privateIpAddress": NOWHERE, "ipAddress": machine.address,
        "clientToken": machine.data["request"]["ClientToken"], "tagSet": Vec::from_iter(tags),
    })
}

fn passes(request: &Request, instance: &Value) -> bool {
    (1..).map_while(|place| Some((place, request.fields.get(&format!("Filter.{place}.Name"))?))).all(|(place, name)| {
        let own = match name.as_str() {
            "instance-id" => Some(&instance["instanceId"]),
            "instance-state-name" => Some(&instance["instanceState"]["name"]),
            _ => instance["tagSet"]
                .as_array()
                .unwrap()
                .iter()
                .find(|tag| tag["key"] == name.strip_prefix("tag:").unwrap())
                .map(|tag| &tag["value"]),
        };
        (1..)
            .map_while(|value| request.fields.get(&format!("Filter.{place}.Value.{value}")))
            .any(|value| own.is_some_and(|own| own == value))
    })
}

/// Twenty to a page. A new instance is left out at first, and a terminated one stays.
fn describe(world: &mut World, request: &Request) -> Value {
    world.machines.iter_mut().for_each(|machine| machine.looks += 1);
    let ended = world.all("terminated").clone();
    let all = world.machines.iter().filter(|machine| machine.looks > 1).map(shown).chain(ended);
    let all = Vec::from_iter(all.filter(|it| passes(request, it)).map(|it| json!({"instancesSet": [it]})));
    let page: usize = request.field("NextToken").parse().unwrap_or(0);
    json!({"reservationSet": all.chunks(20).nth(page).unwrap_or_default(), "nextToken": (all.len() > (page + 1) * 20).then_some(page + 1)})
}

fn run(world: &mut World, request: &Request) -> Result<Value, Refusal> {
    let (asked, token) =
        (json!(request.fields.iter().collect::<std::collections::BTreeMap<_, _>>()), request.field("ClientToken"));
    let key = world.all("keys").iter().find(|key| key["name"] == request.field("KeyName")).cloned();
    let place = match (world.machines.iter().position(|it| it.data["request"]["ClientToken"] == token), key) {
        (Some(place), _) if world.machines[place].data["request"] == asked => place,
        (Some(_), _) => return Err((400, "IdempotentParameterMismatch", "The arguments differ.")),
        _ if world.quirk == "sold_out" => return Err((500, "InsufficientInstanceCapacity", "There is no capacity.")),
        (_, None) => return Err((400, "InvalidKeyPair.NotFound", "The key pair does not exist")),
        (_, Some(key)) => {
            let tag = |place, part| request.fields.get(&format!("TagSpecification.1.Tag.{place}.{part}")).cloned();
            let tags: Value = (1..).map_while(|place| tag(place, "Key").zip(tag(place, "Value"))).collect();
            let user_data = String::from_utf8(BASE64_STANDARD.decode(request.field("UserData")).unwrap()).unwrap();
            let place = launch(
                world,
                tags["Name"].as_str().unwrap(),
                tags.clone(),
                &user_data,
                key["public"].as_str().unwrap(),
            );
            world.machines[place].data["request"] = asked;
            world.start(place);
            place
        }
    };
    Ok(json!({"instancesSet": [shown(&world.machines[place])]}))
}

fn terminate(world: &mut World, place: usize) {
    let mut ended = shown(&world.machines.remove(place));
    ended["instanceState"]["name"] = "terminated".into();
    world.all("terminated").push(ended);
}

fn instance(world: &mut World, action: &str, place: usize) -> Result<Value, Refusal> {
    let machine = &mut world.machines[place];
    match action {
        "TerminateInstances" if machine.is_protected => {
            return Err((400, "OperationNotPermitted", "It may not be terminated."));
        }
        "TerminateInstances" => terminate(world, place),
        "StartInstances" => world.start(place),
        "StopInstances" => world.shut_down(place),
        "RebootInstances" => world.reboot(place),
        // The keys come late.
        "GetConsoleOutput" if machine.data["console"].is_null() => machine.data["console"] = true.into(),
        "GetConsoleOutput" => {
            let key = machine.data["false_key"]
                .as_str()
                .map(Into::into)
                .or(machine.host.as_ref().map(|host| host.host_key()))
                .unwrap_or_default();
            let output =
                format!("-----BEGIN SSH HOST KEY KEYS-----\r\n{key} root@a\r\n-----END SSH HOST KEY KEYS-----\r\n");
            return Ok(json!({"output": BASE64_STANDARD.encode(output)}));
        }
        _ => panic!("{action}"),
    }
    Ok(json!({"return": true}))
}

fn complete(world: &mut World, request: &Request) -> Result<Value, Refusal> {
    let place = world.place(request.field("InstanceId")).unwrap();
    assert_eq!(request.field("LifecycleActionResult"), "CONTINUE");
    match (world.machines[place].data["lifecycle"].as_str().unwrap(), request.field("LifecycleHookName")) {
        ("Pending:Wait", "up") => world.machines[place].data["lifecycle"] = "InService".into(),
        ("Terminating:Wait", "down") => terminate(world, place),
        _ => return Err((400, "ValidationError", "No active Lifecycle Action found")),
    }
    Ok(json!({"CompleteLifecycleActionResult": ""}))
}

fn act(world: &mut World, action: &str, request: &Request) -> Result<Value, Refusal> {
    let image = json!({"imageId": "ami-0deb1a40", "name": "debian-13-amd64", "architecture": "x86_64", "rootDeviceType": "ebs", "rootDeviceName": "/dev/xvda"});
    let size =
        |name, architecture| json!({"instanceType": name, "processorInfo": {"supportedArchitectures": [architecture]}});
    let (id, key) = ([request.field("InstanceId.1"), request.field("InstanceId")].concat(), request.field("KeyName"));
    Ok(match action {
        "GetCallerIdentity" => {
            json!({"GetCallerIdentityResult": {"Account": if world.quirk == "other_account" { "2" } else { "1" }}})
        }
        "DescribeImages" => json!({"imagesSet": [image]}),
        "DescribeInstanceTypes" => json!({"instanceTypeSet": [size("t3.micro", "x86_64"), size("t4g.micro", "arm64")]}),
        "DescribeRegions" => json!({"regionInfo": [{"regionName": "eu-west-1"}]}),
        "ImportKeyPair" if world.all("keys").iter().any(|known| known["name"] == key) => {
            return Err((400, "InvalidKeyPair.Duplicate", "The keypair already exists"));
        }
        "ImportKeyPair" => {
            let public =
                String::from_utf8(BASE64_STANDARD.decode(request.field("PublicKeyMaterial")).unwrap()).unwrap();
            world.all("keys").push(json!({"name": key, "public": public}));
            json!({"keyName": key})
        }
        "DeleteKeyPair" => {
            world.all("keys").retain(|known| known["name"] != key);
            json!({"return": true})
        }
        "DescribeInstances" => describe(world, request),
        "RunInstances" => run(world, request)?,
        "DescribeAutoScalingGroups" => {
            let members = world.machines.iter().filter(|it| it.data["lifecycle"].is_string());
            let members =
                Vec::from_iter(members.map(|it| json!({"InstanceId": it.id, "LifecycleState": it.data["lifecycle"]})));
            let group = (request.field("AutoScalingGroupNames.member.1") == "web")
                .then(|| json!({"AutoScalingGroupName": "web", "Instances": members}));
            json!({"DescribeAutoScalingGroupsResult": {"AutoScalingGroups": Vec::from_iter(group)}})
        }
        "DescribeLifecycleHooks" => {
            json!({"DescribeLifecycleHooksResult": {"LifecycleHooks": [{"LifecycleHookName": "up"}, {"LifecycleHookName": "down"}]}})
        }
        "CompleteLifecycleAction" => complete(world, request)?,
        _ if let Some(place) = world.place(&id) => instance(world, action, place)?,
        "TerminateInstances" if world.all("terminated").iter().any(|it| it["instanceId"] == id) => {
            json!({"return": true})
        }
        _ => return Err((400, "InvalidInstanceID.NotFound", "The instance does not exist")),
    })
}

/// Signature version 4, for a request with no query.
fn is_signed(request: &Request) -> bool {
    use hmac::{KeyInit, Mac};
    use sha2::{Digest, Sha256};
    let part = |name: &str| {
        request.header("authorization").split([' ', ',']).find_map(|it| it.strip_prefix(name)).unwrap_or_default()
    };
    let (scope, names) = (part("Credential=").split_once('/').unwrap_or_default().1, part("SignedHeaders="));
    let headers = String::from_iter(names.split(';').map(|name| format!("{name}:{}\n", request.header(name))));
    let canonical = format!("POST\n/\n\n{headers}\n{names}\n{}", hex::encode(Sha256::digest(&request.body)));
    let text = format!(
        "AWS4-HMAC-SHA256\n{}\n{scope}\n{}",
        request.header("x-amz-date"),
        hex::encode(Sha256::digest(canonical))
    );
    let sign = |key: Vec<u8>, text: &str| {
        hmac::Hmac::<Sha256>::new_from_slice(&key).unwrap().chain_update(text).finalize().into_bytes().to_vec()
    };
    part("Signature=") == hex::encode(scope.split('/').chain([&*text]).fold(format!("AWS4{SECRET}").into_bytes(), sign))
}

fn handle(world: &mut World, request: &Request) -> Response {
    let action = request.field("Action");
    if !is_signed(request) {
        return refusal(
            403,
            "SignatureDoesNotMatch",
            &format!("The canonical string should have been {:?}", request.headers),
        );
    } else if request.header("x-amz-target") == "AmazonSSM.GetParameter" {
        return match request.json()["Name"] == "/debian" {
            true => answer(200, json!({"Parameter": {"Value": "ami-0deb1a40"}})),
            false => answer(400, json!({"__type": "ParameterNotFound"})),
        };
    }
    let item = if request.field("Version") == "2016-11-15" { "item" } else { "member" };
    act(world, action, request).map_or_else(
        |(status, code, message)| refusal(status, code, message),
        |reply| answer(200, xml(&json!({format!("{action}Response"): reply}), item)),
    )
}
