//! The files of salt-cloud and salt-ssh, read as Salt reads them.

mod chain;
mod cloud;
mod drivers;
mod includes;
mod jinja;
pub(super) mod options;
mod pythonic;
mod remark;
mod scalar;
pub(super) mod script_args;
mod template;
#[cfg(test)]
mod tests;
mod yaml;

pub use cloud::CloudFiles;
pub use includes::{Includes, read_config};
pub use remark::{Remark, Remarks, Rule, Rules, Translation};
pub use template::{Rendered, Renderer, Template, read_template};
pub use yaml::read_table;
