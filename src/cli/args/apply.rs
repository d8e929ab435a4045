use clap::Args;

#[derive(Debug, Args)]
pub struct ApplyArgs {
    /// Once it is enrolled, apply the highstate, or these SLS files
    #[arg(long, value_name = "SLS,…", num_args = 0..=1, require_equals = true, default_missing_value = "highstate")]
    pub apply: Option<String>,
}
