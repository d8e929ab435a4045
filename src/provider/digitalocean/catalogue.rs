//! Images, sizes, regions, VPCs and keys: what there is, and what the settings mean by their names.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::api::Api;
use crate::config::DigitalOceanSettings;
use crate::error::{Code, Error, Result};
use crate::provider::Catalogue;
use crate::provider::kit::{self, Listing};

#[derive(Deserialize)]
struct Image {
    id: u64,
    slug: Option<String>,
    #[serde(default)]
    name: String,
    #[serde(default)]
    distribution: String,
    #[serde(default)]
    regions: Vec<String>,
    min_disk_size: Option<u64>,
}

#[derive(Deserialize)]
struct Size {
    slug: String,
    vcpus: u64,
    memory: u64,
    disk: u64,
    price_monthly: f64,
    regions: Vec<String>,
    available: bool,
}

#[derive(Deserialize)]
struct Region {
    slug: String,
    name: String,
    available: bool,
}

#[derive(Deserialize)]
struct Vpc {
    id: String,
    name: String,
    region: String,
}

#[derive(Deserialize)]
struct AccountKey {
    id: u64,
    name: String,
    fingerprint: String,
}

trait Named {
    const KIND: &str;
    const LISTED_BY: &str;
    /// The first is the one to suggest, and is unique if any is.
    fn names(&self) -> Vec<String>;
}

macro_rules! named {
    ($($type:ty, $kind:literal, $listed_by:literal, |$it:ident| $names:expr;)*) => {$(
        impl Named for $type {
            const KIND: &str = $kind;
            const LISTED_BY: &str = $listed_by;
            fn names(&self) -> Vec<String> {
                let $it = self;
                $names.into()
            }
        }
    )*};
}

named! {
    Image, "image", "--list-images", |it| [
        it.slug.clone().unwrap_or(it.name.clone()), it.id.to_string(), it.name.clone(), format!("{} {}", it.distribution, it.name)
    ];
    Size, "size", "--list-sizes", |it| [it.slug.clone()];
    Region, "region", "--list-locations", |it| [it.slug.clone(), it.name.clone()];
    Vpc, "VPC", "the control panel", |it| [it.name.clone(), it.id.clone()];
    AccountKey, "SSH key", "the control panel", |it| [it.name.clone(), it.id.to_string(), it.fingerprint.clone()];
}

fn choose<'a, T: Named>(all: &'a [T], wanted: &str) -> Result<&'a T> {
    Listing { cloud: "DigitalOcean", kind: T::KIND, listed_by: T::LISTED_BY }.choose(all, wanted, T::names)
}

/// An image goes when its release is no longer supported. Its successors' slugs differ only in their numbers.
fn choose_image<'a>(all: &'a [Image], wanted: &str) -> Result<&'a Image> {
    let split = |slug: &str| {
        let (numbers, words): (Vec<_>, Vec<_>) = slug.split('-').partition(|part| part.parse::<u32>().is_ok());
        (words.join("-"), Vec::from_iter(numbers.iter().filter_map(|number| number.parse::<u32>().ok())))
    };
    let (family, release) = split(wanted);
    let slugs = all.iter().filter_map(|image| image.slug.as_deref());
    let newest = slugs.filter(|slug| split(slug).0 == family).max_by_key(|slug| split(slug).1);
    choose(all, wanted).map_err(|error| match newest.filter(|slug| split(slug).1 > release) {
        Some(slug) => {
            error.hint(format!("set `image` to {slug}, the newest of its kind; --list-images shows them all"))
        }
        None => error,
    })
}

/// The part of a create request that the settings decide, checked against the catalogue.
pub struct Order {
    pub request: Value,
    pub account_keys: Vec<Value>,
    pub summary: String,
}

pub async fn order(api: &Api, settings: &DigitalOceanSettings) -> Result<Order> {
    let (images, sizes) = (api.catalogue(&["images"], "images").await?, api.catalogue(&["sizes"], "sizes").await?);
    let (image, size): (&Image, &Size) = (choose_image(&images, &settings.image)?, choose(&sizes, &settings.size)?);
    let image_name = image.names().swap_remove(0);
    let mut request = json!({
        "image": image.slug.as_ref().map_or(json!(image.id), |slug| json!(slug)),
        "size": size.slug,
        "ipv6": settings.ipv6,
        "backups": settings.backups,
        "monitoring": settings.monitoring,
    });
    if settings.private_networking {
        request["private_networking"] = true.into();
    }
    let unfit = |why: String, hint: String| Err(Error::new(Code::Settings, why).hint(hint));
    if !size.available {
        return unfit(format!("the size {} is not available", size.slug), "--list-sizes shows those that are".into());
    }
    if let Some(needed) = image.min_disk_size.filter(|needed| *needed > size.disk) {
        return unfit(format!("the image {image_name} needs a disk of {needed} GB"), "choose a larger size".into());
    }

    let mut region = None;
    if let Some(wanted) = &settings.region {
        let regions: Vec<Region> = api.catalogue(&["regions"], "regions").await?;
        let Region { slug, available, .. } = choose(&regions, wanted)?;
        if !available {
            return unfit(
                format!("the region {slug} takes no new droplets"),
                "--list-locations shows those that do".into(),
            );
        }
        region = Some(slug.clone());
    }
    if let Some(wanted) = &settings.vpc {
        let vpcs: Vec<Vpc> = api.catalogue(&["vpcs"], "vpcs").await?;
        let vpc = choose(&vpcs, wanted)?;
        if *region.get_or_insert(vpc.region.clone()) != vpc.region {
            return unfit(format!("the VPC {} is in {}", vpc.name, vpc.region), "change `region` or `vpc`".into());
        }
        request["vpc_uuid"] = json!(vpc.id);
    }
    if let Some(region) = &region {
        for (what, regions) in [(&size.slug, &size.regions), (&image_name, &image.regions)] {
            if !regions.is_empty() && !regions.contains(region) {
                return unfit(format!("{what} is not offered in {region}"), format!("it is in {}", regions.join(", ")));
            }
        }
        request["region"] = json!(region);
    }

    let mut account_keys = Vec::new();
    for wanted in &settings.account_keys {
        account_keys
            .push(choose::<AccountKey>(&api.catalogue(&["account", "keys"], "ssh_keys").await?, wanted)?.id.into());
    }
    let summary = format!(
        "a droplet: {image_name}, {}, in {}, for ${:.2} a month{}",
        size.slug,
        region.as_deref().unwrap_or("any region"),
        size.price_monthly,
        if settings.backups { ", plus backups" } else { "" }
    );
    Ok(Order { request, account_keys, summary })
}

pub async fn rows(api: &Api, catalogue: Catalogue) -> Result<Vec<Map<String, Value>>> {
    let rows: Vec<Value> = match catalogue {
        Catalogue::Images => (api.catalogue::<Image>(&["images"], "images").await?.iter())
            .map(|it| json!({"slug": it.slug, "id": it.id, "distribution": it.distribution, "name": it.name}))
            .collect(),
        Catalogue::Sizes => (api.catalogue::<Size>(&["sizes"], "sizes").await?.iter().filter(|it| it.available))
            .map(|it| json!({"slug": it.slug, "vcpus": it.vcpus, "memory_mb": it.memory, "disk_gb": it.disk, "price_monthly": it.price_monthly, "regions": it.regions}))
            .collect(),
        Catalogue::Locations => (api.catalogue::<Region>(&["regions"], "regions").await?.iter().filter(|it| it.available))
            .map(|it| json!({"slug": it.slug, "name": it.name}))
            .collect(),
    };
    Ok(kit::rows(rows))
}
