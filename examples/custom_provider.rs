//! Enrols a machine from Rust, with a provider that lends spare machines out of a folder.
//!
//! Each file in `POOL/free/` is one spare: its `[USER@]HOST[:PORT]` on the first line, and its public host key on the
//! second. On the Salt master:
//!
//! ```sh
//! cargo run --example custom_provider -- POOL enrol build-1
//! cargo run --example custom_provider -- POOL remove build-1
//! ```

use std::path::PathBuf;
use std::process::ExitCode;
use std::{fs, io};

use provision::{Error, Login, Provider, Provisioner};

/// A spare's file moves from `free/` to `lent/NAME@ATTEMPT`, which is its id, and then to `used/`.
struct Spares(PathBuf);

fn failed(error: io::Error) -> Error {
    Error::provider(format!("can't use the pool: {error}"))
}

impl Spares {
    fn files(&self, folder: &str) -> Result<Vec<String>, Error> {
        let entries = fs::read_dir(self.0.join(folder)).map_err(failed)?;
        entries.map(|entry| Ok(entry.map_err(failed)?.file_name().to_string_lossy().into_owned())).collect()
    }

    /// False if the file has gone: a rename lets only one caller win.
    fn shift(&self, from: &str, to: &str) -> Result<bool, Error> {
        match fs::rename(self.0.join(from), self.0.join(to)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            moved => moved.map(|()| true).map_err(failed),
        }
    }
}

impl Provider for Spares {
    async fn find(&self, name: &str) -> Result<Option<String>, Error> {
        Ok(self.files("lent")?.into_iter().find(|id| id.starts_with(&format!("{name}@"))))
    }

    async fn create(&self, name: &str, attempt: &str) -> Result<String, Error> {
        let id = format!("{name}@{attempt}");
        for spare in self.files("free")? {
            if self.shift(&format!("free/{spare}"), &format!("lent/{id}"))? {
                return Ok(id);
            }
        }
        Err(Error::provider_unavailable("the pool has no spare machine"))
    }

    async fn abandon(&self, attempt: &str) -> Result<(), Error> {
        match self.files("lent")?.into_iter().find(|id| id.ends_with(attempt)) {
            Some(id) => self.destroy(&id).await,
            None => Ok(()),
        }
    }

    async fn reach(&self, id: &str) -> Result<Option<Login>, Error> {
        let text = match fs::read_to_string(self.0.join("lent").join(id)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.map_err(failed)?,
        };
        let (host, key) = text.split_once('\n').ok_or_else(|| Error::provider("a spare's file needs two lines"))?;
        Ok(Some(Login::new(host).host_key(key)))
    }

    /// A real provider would wipe the machine here.
    async fn destroy(&self, id: &str) -> Result<(), Error> {
        self.shift(&format!("lent/{id}"), &format!("used/{id}")).map(drop)
    }
}

async fn run(pool: PathBuf, verb: &str, name: &str) -> Result<(), Error> {
    ["lent", "used"].iter().try_for_each(|folder| fs::create_dir_all(pool.join(folder))).map_err(failed)?;
    let provisioner = Provisioner::new().provider("spares", Spares(pool)).progress(|line| eprintln!("{line}"));
    if verb == "remove" {
        return provisioner.remove(name).await;
    }
    // Each call can be a task of its own.
    let name = name.to_owned();
    let minion = tokio::spawn(async move { provisioner.enrol("spares", &name).await }).await.expect("no panic")?;
    println!("{} {} {}", minion.id, if minion.changed { "enrolled" } else { "unchanged" }, minion.fingerprint);
    Ok(())
}

#[tokio::main]
async fn main() -> ExitCode {
    let words = Vec::from_iter(std::env::args().skip(1));
    let [pool, verb @ ("enrol" | "remove"), name] = Vec::from_iter(words.iter().map(String::as_str))[..] else {
        eprintln!("usage: custom_provider POOL enrol|remove NAME");
        return ExitCode::from(2);
    };
    let Err(error) = run(pool.into(), verb, name).await else { return ExitCode::SUCCESS };
    eprintln!("error ({}): {error}", error.code());
    ExitCode::from(if error.is_temporary() { 75 } else { 1 })
}
