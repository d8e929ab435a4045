//! A project for the real `vagrant`, with the lab's provider.

use std::path::Path;

use super::admin::PROVISION;
use super::{Admin, output, repository};

/// It has a space in it on purpose.
pub const PROJECT: &str = "my project";

pub struct Project {
    pub admin: Admin,
}

impl Project {
    pub fn empty(admin: &Admin) -> Self {
        admin.write("vagrant-home/Vagrantfile", &format!("require {:?}", repository("tests/lab/vagrant/provider.rb")));
        let path = format!("{}:{}", Path::new(PROVISION).parent().unwrap().display(), admin.sh("echo $PATH"));
        let admin = (admin.in_the_lab().with("PATH", &path).with("VAGRANT_HOME", &admin.path("vagrant-home")))
            .with("VAGRANT_DEFAULT_PROVIDER", "lab")
            .with("VAGRANT_CHECKPOINT_DISABLE", "1");
        Self { admin }
    }

    /// The profile `cloud` makes these machines.
    pub fn of(admin: &Admin, machines: &[&str]) -> Self {
        let defined = format!("{machines:?}.each {{ |name| config.vm.define name }}");
        let vagrantfile = format!(
            "puts 'a stray, line'\nVagrant.configure('2') do |config|\nconfig.vm.synced_folder '.', '/vagrant', disabled: true\n{defined}\nend"
        );
        admin.write(&format!("{PROJECT}/Vagrantfile"), &vagrantfile);
        admin.write("settings/providers/vagrant.toml", "[vagrant]\ndriver = 'vagrant'");
        admin.write("settings/profiles/cloud.toml", &format!("[cloud]\nprovider = 'vagrant'\ncwd = '../{PROJECT}'"));
        Self::empty(admin)
    }

    #[track_caller]
    pub fn vagrant(&self, words: &[&str]) -> String {
        output(self.admin.program("vagrant").args(words).current_dir(self.admin.path(PROJECT)))
    }

    /// Vagrant's id for the machine, if it exists.
    pub fn id(&self, machine: &str) -> Option<String> {
        let folder = self.admin.path(&format!("{PROJECT}/.vagrant/machines/{machine}/lab"));
        std::fs::read_to_string(format!("{folder}/id"))
            .and(std::fs::read_to_string(format!("{folder}/index_uuid")))
            .ok()
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        if self.admin.sh("find . -name index_uuid").contains("index_uuid") {
            let mut destroy = self.admin.with("PROVISION_RUNS_VAGRANT", "1").program("vagrant");
            destroy.args(["destroy", "-f"]).current_dir(self.admin.path(PROJECT)).output().unwrap();
        }
    }
}
