//! Images, types, subnets and groups: what there is, and what the settings mean by their names.

use serde_json::{Map, Value, json};

use super::api::{Api, filter};
use crate::config::Ec2Settings;
use crate::error::{Code, Error, Result};
use crate::provider::Catalogue;
use crate::provider::kit::{self, Listing, items, required, text};

/// A word in an image's name, and the user that such images have.
#[rustfmt::skip]
const USERS: [(&str, &str); 11] = [
    ("debian", "admin"), ("ubuntu", "ubuntu"), ("rocky", "rocky"), ("centos", "centos"), ("fedora", "fedora"), ("amzn", "ec2-user"),
    ("al20", "ec2-user"), ("rhel", "ec2-user"), ("suse", "ec2-user"), ("sles", "ec2-user"), ("almalinux", "ec2-user"),
];

fn unfit(why: String, hint: &str) -> Error {
    Error::new(Code::Settings, why).hint(hint)
}

pub fn user_of(image: &Value) -> Option<String> {
    let name = text(&image["name"]).to_lowercase();
    USERS.into_iter().find(|(word, _)| name.contains(word)).map(|(_, user)| user.into())
}

/// A list that is read once for the whole run.
async fn described(api: &Api, action: &str, set: &str, parameters: Value) -> Result<Vec<Value>> {
    let key = format!("{action} {parameters}");
    kit::read(&api.shared.once(&key, async { api.describe(action, set, parameters).await.map(Value::from) }).await?)
}

pub async fn image_by_id(api: &Api, id: &str) -> Result<Option<Value>> {
    let parameters = json!({"Filter": filter(&[("image-id", &[id])]), "IncludeDeprecated": true});
    Ok(described(api, "DescribeImages", "imagesSet", parameters)
        .await?
        .into_iter()
        .find(|image| image["imageId"] == id))
}

async fn image(api: &Api, settings: &Ec2Settings) -> Result<Value> {
    let wanted = required(&settings.image, "image", "an id, a name with image_owner, or ssm:/PARAMETER")?;
    let found = match (wanted.trim_start_matches("resolve:").strip_prefix("ssm:"), &settings.image_owner) {
        (Some(name), _) => {
            let id = api.shared.once(wanted, async { api.parameter(name).await.map(Value::from) }).await?;
            image_by_id(api, text(&id)).await?
        }
        _ if wanted.starts_with("ami-") => image_by_id(api, wanted).await?,
        (_, Some(owner)) => {
            let parameters =
                json!({"Owner": [owner], "Filter": filter(&[("name", &[wanted]), ("state", &["available"])])});
            let named = described(api, "DescribeImages", "imagesSet", parameters).await?;
            named.into_iter().max_by_key(|image| text(&image["creationDate"]).to_owned())
        }
        (_, None) => {
            return Err(unfit(
                "anyone can publish an image of that name".into(),
                "set image_owner to an account's id, or to self",
            ));
        }
    };
    found.ok_or_else(|| {
        unfit(
            format!("{} has no image `{wanted}`", api.region),
            "an image belongs to one region; --list-images shows your own",
        )
    })
}

pub fn tag<'a>(resource: &'a Value, key: &str) -> Option<&'a str> {
    items(&resource["tagSet"]).iter().find(|tag| tag["key"] == key).map(|tag| text(&tag["value"]))
}

/// The parameters of the first network interface.
async fn network(api: &Api, settings: &Ec2Settings) -> Result<Value> {
    let listing = |kind| Listing { cloud: "EC2", kind, listed_by: "its console" };
    let (mut subnet, mut groups) = (Value::Null, Vec::new());
    if let Some(wanted) = &settings.subnet {
        let names =
            |it: &Value| [tag(it, "Name"), it["subnetId"].as_str()].into_iter().flatten().map(Into::into).collect();
        subnet = listing("subnet")
            .choose(&described(api, "DescribeSubnets", "subnetSet", json!({})).await?, wanted, names)?
            .clone();
    }
    for wanted in &settings.security_groups {
        let mut all = described(api, "DescribeSecurityGroups", "securityGroupInfo", json!({})).await?;
        let usual =
            described(api, "DescribeVpcs", "vpcSet", json!({"Filter": filter(&[("is-default", &["true"])])})).await?;
        let home = if subnet.is_null() { usual.first() } else { Some(&subnet) };
        all.retain(|group| home.is_none_or(|home| group["vpcId"] == home["vpcId"]));
        groups.push(listing("security group").pick(&all, wanted, &["groupName", "groupId"])?["groupId"].clone());
    }
    Ok(json!({"SubnetId": subnet["subnetId"], "SecurityGroupId": groups}))
}

/// Some images ask for their root disk to be kept, and billed.
fn disks(settings: &Ec2Settings, image: &Value) -> Vec<Value> {
    let (mut disks, root) = (Vec::from_iter(settings.disks.iter().cloned().map(Value::from)), &image["rootDeviceName"]);
    if image["rootDeviceType"] == "ebs" && disks.iter().all(|disk| disk["DeviceName"] != *root) {
        disks.push(json!({"DeviceName": root}));
    }
    for disk in disks.iter_mut().filter(|disk| disk["DeviceName"] == *root) {
        // salt-cloud's users write these names with the dot.
        for (name, usual) in [("VolumeSize", json!(settings.disk_size)), ("DeleteOnTermination", json!(true))] {
            if disk["Ebs"][name].is_null() && disk[format!("Ebs.{name}")].is_null() {
                disk[format!("Ebs.{name}")] = usual;
            }
        }
    }
    disks
}

/// The part of `RunInstances` that the settings decide, and the image.
pub async fn order(api: &Api, settings: &Ec2Settings) -> Result<(Value, Value)> {
    let (image, size) = (image(api, settings).await?, &settings.size);
    let types = described(
        api,
        "DescribeInstanceTypes",
        "instanceTypeSet",
        json!({"Filter": filter(&[("instance-type", &[size])])}),
    )
    .await?;
    let known = types.iter().find(|it| it["instanceType"] == **size);
    let known =
        known.ok_or_else(|| unfit(format!("{} has no type `{size}`", api.region), "--list-sizes shows them all"))?;
    if !items(&known["processorInfo"]["supportedArchitectures"]).contains(&image["architecture"]) {
        return Err(unfit(
            format!("{size} can't run an image for {}", text(&image["architecture"])),
            "change `size` or `image`",
        ));
    }
    if let Some(name) = &settings.key_name {
        let keys = described(api, "DescribeKeyPairs", "keySet", json!({})).await?;
        Listing { cloud: "EC2", kind: "key pair", listed_by: "its console" }.pick(&keys, name, &["keyName"])?;
    }

    let mut request = network(api, settings).await?;
    if !settings.interfaces.is_empty() {
        if settings.subnet.is_some() || !settings.security_groups.is_empty() || settings.public_ip.is_some() {
            return Err(unfit(
                "EC2 takes no subnet, groups or public_ip beside network_interfaces".into(),
                "move them into the first interface",
            ));
        }
        request = json!({"NetworkInterface": settings.interfaces});
    } else if let Some(public) = settings.public_ip {
        (request["DeviceIndex"], request["AssociatePublicIpAddress"]) = (0.into(), public.into());
        request = json!({"NetworkInterface": [request]});
    }
    let disks = disks(settings, &image);
    let profile = settings
        .iam_profile
        .as_ref()
        .map(|it| if it.starts_with("arn:") { json!({"Arn": it}) } else { json!({"Name": it}) });
    // A request that persists would launch again by itself.
    let spot =
        json!({"MarketType": "spot", "SpotOptions": {"SpotInstanceType": "one-time", "MaxPrice": settings.spot_price}});
    let rest = json!({
        "ImageId": image["imageId"], "InstanceType": size, "MinCount": 1, "MaxCount": 1, "KeyName": settings.key_name,
        "Placement": {"AvailabilityZone": settings.zone}, "BlockDeviceMapping": disks, "IamInstanceProfile": profile,
        "EbsOptimized": settings.ebs_optimized.then_some(true), "InstanceMarketOptions": settings.spot.then_some(spot),
        "MetadataOptions": {"HttpTokens": "required", "HttpEndpoint": "enabled"},
    });
    Ok((kit::rows([request, rest]).into_iter().flatten().collect(), image))
}

pub async fn rows(api: &Api, settings: &Ec2Settings, catalogue: Catalogue) -> Result<Vec<Map<String, Value>>> {
    let owners = json!({"Owner": [settings.image_owner.as_deref().unwrap_or("self")], "MaxResults": 1000});
    let (listed, row): (_, fn(&Value) -> Value) = match catalogue {
        Catalogue::Images => (
            api.describe("DescribeImages", "imagesSet", owners).await?,
            |it| json!({"id": it["imageId"], "name": it["name"], "architecture": it["architecture"], "created": it["creationDate"]}),
        ),
        Catalogue::Sizes => (api.describe("DescribeInstanceTypes", "instanceTypeSet", json!({})).await?, |it| {
            let number = |value: &Value| text(value).parse::<u64>().ok();
            json!({
                "name": it["instanceType"], "vcpus": number(&it["vCpuInfo"]["defaultVCpus"]),
                "memory_mb": number(&it["memoryInfo"]["sizeInMiB"]), "architectures": it["processorInfo"]["supportedArchitectures"],
            })
        }),
        Catalogue::Locations => {
            (api.describe("DescribeRegions", "regionInfo", json!({})).await?, |it| json!({"name": it["regionName"]}))
        }
    };
    Ok(kit::rows(listed.iter().map(row)))
}
